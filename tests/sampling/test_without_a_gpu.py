"""The sampling loop on meta tensors. They hold no values, so whatever would make a GPU's host wait fails on them."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import vision_uq
from tests.sampling.test_mc_dropout import Net, skip
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.moments import Moments
from vision_uq.sampling.sampler import Sampler

META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    """Fails on an operation across devices, and on a copy to the device that blocks."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = {x.device for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.ndim}
        assert len(devices) <= 1, f"{func} mixes devices"
        if func is torch.ops.aten._to_copy.default and kwargs.get("device", args[0].device) != args[0].device:
            assert kwargs["device"] == META, "a copy to the host waits"
            assert kwargs.get("non_blocking"), "a blocking copy waits"
        return func(*args, **kwargs)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x * float(x.sum()), "meta"),
        (lambda x: x.cpu(), "waits"),
        (lambda x: x + torch.ones(3).to(META), "waits"),
        (lambda x: x + torch.ones(3), "mixes"),
    ],
)
def test_the_check_itself_catches_faults(fault, message):
    class Faulty:
        def head(self, features):
            return fault(Dropout(0.5)(features["x"]))

    with pytest.raises((AssertionError, RuntimeError), match=message), OneDevice():
        Sampler(Faulty()).fold(Moments(), {"x": torch.ones(1, 3, device=META)}, 4, seed=0)


def test_a_foreign_model_stays_on_its_device():
    mc, x = vision_uq.MCDropout(Net(skip).to(META), chunk_size=3), torch.ones(2, 3, 8, 8, device=META)
    mc.sample(x, 1)  # tracing is not part of the loop
    with OneDevice():
        results = mc.classify(x, 7).entropy, mc.regress(x, 7, noise_precision=2.0).variance, mc.sample(x, 7)
    assert {result.device for result in results} == {META}


def test_the_own_models_stay_on_their_device(segmenter_file, relocaliser_file, monkeypatch):
    segmenter, relocaliser = (vision_uq.load(path, "cpu") for path in (segmenter_file, relocaliser_file))
    monkeypatch.setattr("vision_uq.core.predictor.choose_device", torch.device)
    x = torch.ones(2, 3, 50, 70, dtype=torch.uint8, device=META)
    segmenter.to(META), relocaliser.to(META)
    with OneDevice():
        assert segmenter.predict_batch(x, 7).entropy.device == META
        features = relocaliser.sampler.trunk(relocaliser.description.preprocessing(x))
        assert torch.cat(list(relocaliser.sampler.draws(features, 7, seed=0))).shape == (7, 2, 12)
