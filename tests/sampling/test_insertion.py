import copy
import pickle

import pytest
import torch
from torch import nn

from vision_uq import SamplingError, add_dropout


def network():
    return nn.Sequential(nn.Sequential(nn.Linear(4, 50), nn.Tanh()), nn.Identity())


@pytest.mark.parametrize("clone", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_the_copy_drops_once_in_training_and_not_in_evaluation(clone):
    model, x = network(), torch.randn(100, 4)
    added = clone(add_dropout(model, after=["0"], p=0.25))
    assert added.state_dict().keys() == model.state_dict().keys()
    plain, dropped = model(x), added(x)
    assert (plain != 0).all()
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    torch.testing.assert_close(dropped[dropped != 0], plain[dropped != 0] / 0.75)
    assert torch.equal(added.eval()(x), plain)


def test_of_several_outputs_the_first_is_dropped():
    outputs, state = add_dropout(nn.GRU(3, 40), after=[""], p=0.5)(torch.randn(5, 2, 3))
    assert (outputs == 0).any()
    assert (state != 0).all()


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (nn.ModuleDict({"layer3": nn.ReLU()}), {"after": ["layer_3"]}, "layer3"),
        (nn.ModuleDict({"all": nn.ModuleList([nn.ReLU()])}), {"after": ["all"]}, "never called"),
        (network(), {"after": ["0"], "p": 1.5}, "rate"),
        (network(), {"after": []}, "at least one"),
    ],
)
def test_mistakes_are_named(model, options, cause):
    with pytest.raises(SamplingError, match=cause):
        add_dropout(model, **options)
