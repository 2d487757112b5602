"""What a network means by its dropout calls and its last layer."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import vision_uq
from tests.plain_loop import assert_close, plain_loop
from tests.sampling.test_mc_dropout import Net, images, opaque, skip
from vision_uq import MCDropout, SamplingError


def helper(x, training):
    return F.dropout(x, 0.3, training)


class Told(nn.Module):
    def forward(self, x, training):
        return F.dropout(x, 0.3, training=training)


def with_targets_only(n, x):
    y = F.dropout(F.dropout(n.a(x), 0.5, False), 0.3, n.training)
    assert not n.training, "training needs targets"
    return y


def counting(n, x):
    if n.training:
        n.steps = getattr(n, "steps", 0) + 1
        n.a.weight.data += torch.rand(())
    return F.dropout(F.dropout(n.a(x), 0.5, False), 0.3, n.training)


def in_a_loop(n, x):
    y = n.a(x)
    for layer in range(2):
        y = F.dropout(y, 0.3, n.training and layer == 1)
    return y


def untraced(n, x):
    assert not torch.compiler.is_exporting()
    return helper(helper(n.a(x), False), n.training)


# Each drops once, at a rate of 0.3, after its first convolution.
WIRINGS = {
    "by name": lambda n, x: F.dropout(F.dropout(n.a(x), 0.5, training=False), 0.3, training=n.training),
    "beside a layer": lambda n, x: n.drop(torch.dropout(F.dropout2d(n.a(x), 0.5, False), 0.5, False)),
    "through a helper": lambda n, x: helper(helper(n.a(x), False), n.training),
    "handed down": lambda n, x: n.told(n.told(n.a(x), False), n.training),
    "with targets only": with_targets_only,
    "counting": counting,
    "in a loop": in_a_loop,
    "untraced": untraced,
}


@pytest.mark.parametrize("name", WIRINGS)
def test_dropout_that_is_off_in_training_stays_off(name):
    model, x = Net(lambda n, x: n.drop(n.a(x))), images()
    model.told, model.steps = Told(), 0
    expected, random = plain_loop(model, x, samples=3), torch.get_rng_state()
    model.wiring = WIRINGS[name]
    assert_close(MCDropout(model).sample(x, 3), expected)
    assert model.steps == 0
    assert torch.equal(torch.get_rng_state(), random)


def test_a_network_with_no_other_dropout_is_deterministic():
    net, x = Net(lambda n, x: n.c(F.dropout(n.a(x), 0.5, training=False))), torch.rand(2, 3, 8, 8)
    with pytest.raises(SamplingError, match="add_dropout"):
        MCDropout(net).classify(x)
    result = vision_uq.wrap_segmenter(net, list("abcd"), mean=[0] * 3, std=[1] * 3).predict_batch(x)
    assert result.samples == 1
    assert_close(result.raw_probabilities, net(x).softmax(1).detach())


def test_a_call_that_training_mode_cannot_reach_is_refused():
    def wiring(n, x):
        assert not n.training
        return F.dropout(n.a(x), 0.3, n.training)

    with pytest.raises(SamplingError, match=r"test_probing\.py:\d+ has training=False"):
        MCDropout(Net(wiring)).sample(images())


@pytest.mark.parametrize(
    "ending",
    [
        lambda y: y.softmax(1),
        lambda y: F.interpolate(y.sigmoid(), scale_factor=2, mode="bilinear"),
        lambda y: y.log_softmax(1).exp(),
        lambda y: (y.softmax(1) + y.flip(3).softmax(1).flip(3)) / 2,
        lambda y: 1 / (1 + torch.exp(-y)),
    ],
)
@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_a_second_activation_is_refused(ending, activation):
    with pytest.raises(SamplingError, match="activation='none'"):
        MCDropout(Net(lambda n, x: ending(opaque(n, x)))).classify(images(), activation=activation)


@pytest.mark.parametrize(
    "ending", [lambda y: y.log_softmax(1), lambda y: y * y.sigmoid() / 100 + 0.5, lambda y: 10 * y.sigmoid() - 5]
)
def test_logits_are_not_taken_for_probabilities(ending):
    model, x = Net(lambda n, x: ending(opaque(n, x))), images()
    assert_close(MCDropout(model).classify(x, 2).probabilities, plain_loop(model, x, samples=2).softmax(2).mean(0))


def test_logits_do_not_pass_for_probabilities():
    with pytest.raises(SamplingError, match="outside 0 to 1"):
        MCDropout(Net(skip)).classify(images(), activation="none")
