import copy
import logging

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.plain_loop import assert_close, plain_loop
from vision_uq import MCDropout, SamplingError


class Net(nn.Module):
    """Three convolutions and a batch norm, wired by `wiring(net, *inputs)`."""

    def __init__(self, wiring):
        super().__init__()
        self.a, self.b, self.c = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1)
        self.norm, self.drop, self.wiring = nn.BatchNorm2d(4), nn.Dropout(0.3), wiring

    def forward(self, *inputs, **named):
        return self.wiring(self, *inputs, **named)


def skip(n, x):
    early = F.relu(n.norm(n.a(x)))
    return n.c(n.drop(n.b(early)) + early)


def in_place(n, x):
    early = n.a(x)
    late = F.dropout(n.b(early), 0.4, n.training, inplace=True)
    early += late
    return n.c(early.relu_())


def through_a_view(n, x):
    y = n.a(x)
    y[:, :2] = n.drop(y[:, 2:])
    return n.c(y)


def written_after_the_dropout_read_it(n, x):
    y = n.a(x)
    dropped = n.drop(y)
    return dropped + y.mul_(2)


def unused_site_first(n, x):
    y = n.a(x)
    n.drop(n.b(y))
    return n.c(n.drop(y))


def branching(n, x):
    y = n.drop(n.a(x))
    return n.b(y) if y[:, 0, 0, 0].sum() > 0 else F.dropout(n.c(y), 0.5)


def pyramid(n, x):
    """Its batch norm is folded, and its 1x1 convolution is moved before the scaling and the sum."""
    early = n.a(x)
    late = n.norm(n.b(n.drop(F.avg_pool2d(early.repeat(1, 1, 3, 3), 2))))
    return n.c(early.repeat(1, 1, 3, 3) + F.interpolate(late.relu(), (18, 15), mode="bilinear")).relu()


@torch.compiler.disable
def opaque(n, x):
    if torch.compiler.is_exporting():
        raise RuntimeError("not for export")
    return skip(n, x)


# name: the wiring, whether it is traced, and whether samples share a pass
WIRINGS = {
    "skip": (skip, True, True),
    "functional": (lambda n, x: n.b(F.dropout(n.a(x), 0.2, training=n.training)), True, True),
    "on the input": (lambda n, x: n.a(n.drop(x)), True, True),
    "1d 2d 3d": (
        lambda n, x: F.dropout1d(F.dropout3d(F.dropout2d(n.a(x), 0.2)[:, :, None], 0.2).flatten(2), 0.2),
        True,
        True,
    ),
    "in place": (in_place, True, True),
    "through a view": (through_a_view, True, True),
    "late write": (written_after_the_dropout_read_it, True, True),
    "unused site": (unused_site_first, True, True),
    "views by batch size": (lambda n, x: n.drop(n.a(x).view(x.size(0), -1)).view(x.shape[0], 4, -1), True, True),
    "batch second": (lambda n, x: n.drop(n.a(x).transpose(0, 1)).transpose(0, 1), True, False),
    "batch folded away": (lambda n, x: n.drop(n.a(x).flatten(0, 1)).unflatten(0, (-1, 4)), True, False),
    "batch of one only": (lambda n, x: n.drop(n.a(x).view(1, 4 * 6 * 5)), True, False),
    "normalised as a whole": (lambda n, x: (y := n.drop(n.a(x))) / y.std(), True, False),
    "batch statistics": (lambda n, x: F.batch_norm(n.drop(n.a(x)), None, None, training=True), True, False),
    "instance statistics": (lambda n, x: F.instance_norm(n.drop(n.a(x))), True, True),
    "scaled up": (lambda n, x: F.interpolate(n.drop(n.a(x)), scale_factor=2, mode="bilinear"), True, True),
    "pyramid": (pyramid, True, True),
    "classified last": (lambda n, x: n.c(F.interpolate(n.drop(n.a(x)), (9, 9), mode="bilinear")), True, True),
    "branching": (branching, False, False),
    "opaque": (opaque, False, True),
}


def images(count=3, size=(6, 5)):
    return torch.randn(count, 3, *size)


@pytest.mark.parametrize("name", WIRINGS)
def test_samples_equal_a_plain_loop_whatever_the_batch_and_chunk(name, caplog):
    wiring, traced, together = WIRINGS[name]
    model, x = Net(wiring), images()
    expected, mc = plain_loop(model, x, samples=5, seed=3), MCDropout(model, chunk_size=2)
    with caplog.at_level(logging.INFO, "vision_uq"):
        assert_close(mc.sample(x, 5, seed=3), expected)
        assert_close(mc.sample(x[1:2], 3, seed=3), expected[:3, 1:2])
    assert expected.std(0).max() > 0
    explanation = mc.explain(x)
    assert (explanation.traced, explanation.chunk_size) == (traced, 2 if together else 1)
    lines = [record.getMessage() for record in caplog.records]
    assert len(lines) == (0 if traced and together else 1)
    assert all("\n" not in line for line in lines)


def test_a_bare_squeeze_keeps_the_batch_axis():
    mc = MCDropout(Net(lambda n, x: n.drop(n.a(x)).mean((2, 3), keepdim=True).squeeze()))
    assert mc.sample(images(1), samples=1).shape == (1, 1, 4)


def test_several_inputs_by_position_or_name_and_a_change_of_size():
    def wiring(n, x, extra, gain=1.0):
        return n.drop(n.a(x)) * gain + extra

    model = Net(wiring)
    mc = MCDropout(model)
    for size in [(6, 5), (9, 4)]:
        x, extra = images(2, size), torch.randn(2, 4, *size)
        expected = plain_loop(model, x, extra, samples=3)
        assert_close(mc.sample((x, extra), 3), expected)
    assert_close(mc.sample({"extra": extra, "x": x, "gain": 2.0}, 3), 2 * expected - extra)


@pytest.mark.parametrize(
    ("pack", "choice"),
    [(lambda y: (-y, y), 1), (lambda y: {"aux": -y, "own": y}, "own"), (lambda y: {"a": [y]}, lambda out: out["a"][0])],
)
def test_output_picks_from_a_tuple_or_dict(pack, choice):
    model, x = Net(lambda n, x: pack(skip(n, x))), images()
    picked = MCDropout(model, output=choice).sample(x, 2)
    with pytest.raises(SamplingError, match="output="):
        MCDropout(model).sample(x, 2)
    model.wiring = skip
    assert_close(picked, plain_loop(model, x, samples=2))


@pytest.mark.parametrize(
    "scaling", [{"size": (150, 131)}, {"scale_factor": 2.3}, {"scale_factor": 4, "align_corners": True}]
)
def test_classify_gives_the_statistics_of_a_model_that_ends_by_scaling_up(scaling):
    model, x = Net(lambda n, x: F.interpolate(skip(n, x), mode="bilinear", **scaling)), images(2, (31, 25))
    result, p = MCDropout(model).classify(x, 6), plain_loop(model, x, samples=6).softmax(2)
    assert_close(result.probabilities, p.mean(0))
    assert_close(result.variance, p.var(0, correction=0).mean(1))


def test_classify_and_regress_summarise_the_samples():
    model, x = Net(skip), images()
    mc, samples = MCDropout(model, chunk_size=3), plain_loop(model, x, samples=8)
    assert_close(mc.classify(x, 8).probabilities, samples.softmax(2).mean(0))
    assert_close(mc.classify(x, 8, activation="sigmoid").probabilities, samples.sigmoid().mean(0))
    regression = mc.regress(x, 8, noise_precision=4.0)
    assert_close(regression.mean, samples.mean(0))
    assert_close(regression.variance, samples.var(0, correction=0) + 0.25)
    assert (regression.samples, mc.regress(x, 1).variance.max()) == (8, 0)


def test_a_pointwise_convolution_runs_at_the_coarse_size_and_once_on_the_skip():
    model, x = Net(pyramid), images(1)
    model.norm.running_mean.normal_(), model.norm.running_var.uniform_(0.5, 2), model.norm.bias.data.normal_()
    mc = MCDropout(model)
    assert_close(mc.sample(x, 2), plain_loop(model, x, samples=2))
    assert mc.explain(x).sampled_flops == 2 * 9 * 7 * (9 + 1) * 4 * 4


@pytest.mark.parametrize("layer", [nn.Dropout(0.3), nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3)])
def test_a_dropout_layer_has_the_moments_that_torch_gives_it(layer):
    x = torch.tensor([[[-1.0], [0.5], [2.0]]])
    ours, theirs = MCDropout(layer).regress(x, 3000), layer.train()(x.expand(50_000, -1, -1))
    torch.testing.assert_close(ours.mean[0], theirs.mean(0), atol=0.08, rtol=0)
    torch.testing.assert_close(ours.variance[0], theirs.var(0), atol=0, rtol=0.08)


def test_early_stopping_is_for_each_image_and_reports_the_count():
    # The standard error of dropout 0.5 on a constant c is about c / sqrt(T).
    x = torch.tensor([[0.01], [1.0], [100.0]])
    results = [MCDropout(nn.Dropout(0.5), chunk_size=size).regress(x, 200, tolerance=0.1) for size in (3, 64)]
    assert results[0].samples_per_image == results[1].samples_per_image == (8, 104, 200)
    assert_close(results[0].mean[1], MCDropout(nn.Dropout(0.5)).regress(x, 104).mean[1])


def test_explain_counts_the_work_on_each_side():
    explanation = MCDropout(Net(skip)).explain(images(2))
    pixels = 2 * 6 * 5
    assert explanation.shared_flops == 2 * pixels * 9 * (3 * 4 + 4 * 4)
    assert explanation.sampled_flops == 2 * pixels * 4 * 4
    assert "94.0% of the work is shared" in str(explanation)


def test_later_changes_to_weights_and_rates_are_followed():
    model, x = Net(skip), images()
    mc = MCDropout(model)
    mc.sample(x, 2)
    model.b.weight.data *= 2
    model.norm.running_mean += 1
    assert_close(mc.sample(x, 2), plain_loop(model, x, samples=2))
    model.drop.p = 0.6
    assert_close(mc.sample(x, 2), plain_loop(model, x, samples=2))


def test_reduced_precision_keeps_float32_statistics():
    model, x = Net(skip), images()
    reduced = MCDropout(model, precision="bf16")
    assert reduced.sample(x, 2).dtype == torch.bfloat16
    assert_close(reduced.regress(x).mean, MCDropout(model).regress(x).mean, tolerance=0.03)


def test_the_compiled_halves_are_whole_graphs_with_the_same_result(monkeypatch):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function: compile(function, backend="eager", fullgraph=True))
    model, x = Net(skip), images()
    assert_close(MCDropout(model, compile=True, chunk_size=2).sample(x, 4), plain_loop(model, x, samples=4))


@pytest.mark.parametrize(
    "wiring",
    [
        lambda n, x: n.a(x),
        lambda n, x: F.dropout(n.a(x), 0.0),
        lambda n, x: (n.drop(x), n.a(x))[1],
        lambda n, x: n.a(x) if x.sum() > 0 else -n.a(x),
    ],
)
def test_no_active_dropout_is_an_error_not_zeros(wiring):
    with pytest.raises(SamplingError, match="add_dropout"):
        MCDropout(Net(wiring)).regress(images())


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("wiring", [skip, branching])
def test_the_model_the_input_and_the_random_state_are_left_alone(wiring, fails):
    def meddling(n, x):
        n.norm.running_var += 1
        y = wiring(n, x.mul_(2))
        if fails:
            raise KeyError("mine")
        return y

    model, x = Net(meddling), images()
    model.b.eval()
    state, given, random = copy.deepcopy(model.state_dict()), x.clone(), torch.get_rng_state()
    if fails:
        with pytest.raises(KeyError, match="mine"):
            MCDropout(model).classify(x, 3)
    else:
        MCDropout(model).classify(x, 3)
    assert [name for name, module in model.named_modules() if not module.training] == ["b"]
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert not any(module._forward_pre_hooks for module in model.modules())
    assert torch.equal(x, given)
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize("x", [[1.0, 2.0], torch.tensor(1.0), (torch.ones(2, 3), torch.ones(3, 3))])
def test_input_without_one_batch_axis_is_refused(x):
    with pytest.raises(SamplingError, match="batch"):
        MCDropout(nn.Dropout()).sample(x)


@pytest.mark.parametrize("wiring", [skip, branching])
def test_streamed_chunks_make_up_the_samples(wiring):
    model, x = Net(wiring), torch.randn(2, 3, 6, 6)
    chunks = list(MCDropout(model, chunk_size=2).stream(x, samples=5))
    assert max(map(len, chunks)) <= 2
    assert_close(torch.cat(chunks), plain_loop(model, x, samples=5))
