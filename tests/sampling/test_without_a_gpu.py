"""`MCDropout` off the CPU, on meta tensors and fake CUDA ones."""

import copy

import pytest
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch._subclasses import FakeTensorMode

import vision_uq
from tests.fake_gpu import META, Traffic
from tests.sampling.test_mc_dropout import Net, skip
from tests.test_networks import build
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.moments import Moments
from vision_uq.sampling.sampler import Sampler
from vision_uq.sampling.samples import DropoutSamples


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x * float(x.sum()), "meta"),
        (lambda x: x + torch.ones(3).to(META), "waits"),
        (lambda x: x + torch.ones(3), "mixes"),
        (lambda x: x.double(), "float64"),
    ],
)
def test_the_check_itself_catches_faults(fault, message):
    class Faulty:
        def head(self, features):
            return fault(Dropout(0.5)(features["x"]))

    with pytest.raises((AssertionError, RuntimeError), match=message), Traffic(float64=False):
        DropoutSamples(Sampler(Faulty()), {"x": torch.ones(1, 3, device=META)}).fold([Moments()], 4, seed=0)


def test_a_foreign_model_stays_on_its_device():
    model = Net(lambda n, x: F.interpolate(skip(n, x), scale_factor=2, mode="bilinear")).to(META)
    mc, x = vision_uq.MCDropout(model, chunk_size=3), torch.ones(2, 3, 8, 8, device=META)
    mc.sample(x, 1)  # tracing is not part of the loop
    with Traffic(float64=False) as traffic:
        results = mc.classify(x, 7).entropy, mc.regress(x, 7, noise_precision=2.0).variance, mc.sample(x, 7)
    assert ({result.device for result in results}, traffic.to_host) == ({META}, [])


def batch_norms():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 2, 1)
    )


MODELS = {
    "batch norms": batch_norms,
    "resnet": lambda: vision_uq.add_dropout(
        torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4), "layer3"
    ),
    "u-net": lambda: vision_uq.add_dropout(
        smp.Unet("resnet18", 3, None, decoder_channels=(16, 8, 8)), "decoder.blocks.0"
    ),
    "own decoder": lambda: build("small_decoder", size=(32, 32)),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_plan_is_the_same_off_the_cpu(name):
    model, x = MODELS[name](), torch.ones(2, 3, 32, 32)
    cpu, other = (
        vision_uq.MCDropout(copy.deepcopy(model).to(device), memory_budget=2**27).explain(x.to(device))
        for device in ("cpu", META)
    )
    assert other == cpu
    assert (cpu.traced, cpu.note) == (True, "")
    assert cpu.chunk_size >= 40


@pytest.mark.parametrize("name", ["dinov2_decoder", "dinov2_votes"])
def test_the_default_models_get_the_same_chunks_off_the_cpu(name):
    network, x = build(name, size=(56, 56)).eval(), torch.ones(1, 3, 56, 56)
    chunks = []
    for device in ("cpu", META):
        sampler = Sampler(network.to(device), memory_budget=2**27)
        chunks.append(sampler.chunk_size(sampler.trunk(x.to(device))))
    assert chunks[0] == chunks[1] > 20


def test_on_cuda_forty_samples_of_a_batch_are_one_pass_of_the_head(monkeypatch):
    pinned = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: pinned.append(x.shape) or x)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.device("cuda"):
        model, x = batch_norms().requires_grad_(False), torch.ones(4, 3, 32, 32)
    with x.fake_mode:
        (chunk,) = vision_uq.MCDropout(model).stream(x, 40)
    assert (chunk.shape, chunk.device.type) == ((40, 4, 2, 28, 28), "cuda")
    assert pinned[-1] == (40, 30, 30, 4)
