"""Nothing that one call or thread does reaches another."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.plain_loop import assert_close, plain_loop
from tests.sampling.test_mc_dropout import Net, images, opaque, skip
from vision_uq import MCDropout
from vision_uq.sampling import planning


@pytest.fixture
def traces(monkeypatch):
    made, trace = [], planning.trace
    monkeypatch.setattr(planning, "trace", lambda *arguments: made.append(1) or trace(*arguments))
    return made


def test_an_autocast_holds_for_its_own_call_alone():
    model, x = Net(skip), images()
    mc = MCDropout(model)
    with torch.autocast("cpu", torch.bfloat16):
        assert mc.sample(x, 2).dtype == torch.bfloat16
    assert_close(mc.sample(x, 4), plain_loop(model, x, samples=4))


def test_a_model_s_own_float32_region_survives_reduced_precision():
    def wiring(n, x):
        y = n.drop(n.a(x))
        with torch.autocast("cpu", enabled=False):
            return n.c(y.float())

    assert MCDropout(Net(wiring), precision="bf16").sample(images(), 2).dtype == torch.float32


def test_inference_mode_comes_and_goes():
    model, x = Net(skip), images()
    mc = MCDropout(model)
    with torch.inference_mode():
        inside, explanation = mc.sample(x.clone(), 3), mc.explain(x.clone())
    assert explanation == MCDropout(model).explain(x)
    assert torch.equal(mc.sample(x, 3), inside)


def test_any_change_to_the_model_is_followed_and_no_change_needs_no_trace(traces):
    class Changing(nn.Module):
        power = 1

        def __init__(self):
            super().__init__()
            self.layer, self.activation, self.calls = nn.Linear(3, 4), nn.ReLU(), 0
            self.rate, self.config, self.offset = 0.5, SimpleNamespace(gains=[1.0]), torch.zeros(4)

        def forward(self, x):
            self.calls += 1
            y = F.dropout(self.activation(self.layer(x)), self.rate)
            return y**self.power * self.config.gains[0] + self.offset

    model, x = Changing(), torch.randn(2, 3)
    mc = MCDropout(model)
    changes = [
        lambda: None,
        lambda: setattr(model, "activation", nn.Tanh()),
        lambda: setattr(model, "rate", 0.2),
        lambda: model.config.gains.insert(0, 3.0),
        lambda: model.offset.add_(1),
        lambda: setattr(Changing, "power", 2),
        lambda: setattr(model, "layer", nn.Linear(3, 4, bias=False)),
        lambda: model.layer.register_forward_hook(lambda _, __, y: -y),
    ]
    for number, change in enumerate(changes, start=1):
        change()
        assert_close(mc.sample(x, 3), plain_loop(model, x, samples=3))
        model.train(not model.training).layer.weight.data.mul_(2)
        assert_close(mc.sample(x, 3), plain_loop(model, x, samples=3))
        assert len(traces) == number


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda mc: pickle.loads(pickle.dumps(mc))])
def test_a_used_sampler_is_copied_with_weights_of_its_own(duplicate):
    mc, x = MCDropout(Net(skip)), images()
    expected, other = mc.sample(x, 3), duplicate(mc)
    mc.model.c.weight.data.zero_()
    assert torch.equal(other.sample(x, 3), expected)


def test_the_newer_cudnn_precision_flag_neither_stops_a_trace_nor_is_changed():
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        assert MCDropout(Net(skip)).explain(images()).traced
        assert convolutions.fp32_precision == "ieee"
    finally:
        convolutions.fp32_precision = before


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("wiring", [skip, opaque])
def test_eight_threads_get_what_each_would_get_alone_from_the_first_call_on(wiring, shared):
    model, x, start = Net(wiring), images(), threading.Barrier(8)
    alone, weights = MCDropout(copy.deepcopy(model), chunk_size=2), [*model.parameters()]
    samplers = [MCDropout(model, chunk_size=2) for _ in range(1 if shared else 2)]

    def work(seed):
        start.wait()
        return [samplers[seed % len(samplers)].sample(x, 6, seed) for _ in range(10)]

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(work, range(8)))
    for seed, results in enumerate(found):
        expected = alone.sample(x, 6, seed)
        assert all(torch.equal(result, expected) for result in results)
    assert all(now is before for now, before in zip(model.parameters(), weights, strict=True))
    assert all(module.training for module in model.modules())
