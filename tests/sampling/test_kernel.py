"""The fused kernels. That for a GPU is run by Triton's interpreter, and compiled for two generations of cards."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from scipy import special, stats

from vision_uq.sampling import fused, statistics

triton = pytest.importorskip("triton", reason="Triton comes with torch's CUDA builds")

# Activation, classes, the outputs' size, and the size to scale them to.
CASES = [
    ("sigmoid", 1, (7, 9), (27, 37)),
    ("none", 1, (5, 3), None),
    ("softmax", 2, (1, 1), (5, 3)),
    ("sigmoid", 2, (9, 11), (5, 7)),
    ("softmax", 11, (6, 7), (23, 29)),
    ("softmax", 11, (13, 11), None),
    ("none", 11, (3, 5), (7, 9)),
    ("softmax", 150, (3, 2), (7, 5)),
]


def outputs_for(activation, classes, coarse):
    """(T, B, C, h, w) with the classes as the fastest axis, as a channels-last network gives them."""
    noise = 4 * torch.randn(3, 2, *coarse, classes, generator=torch.Generator().manual_seed(classes)).movedim(-1, 2)
    if activation == "none":
        return noise.softmax(dim=2) if classes > 1 else noise.sigmoid()
    if classes == 11:
        noise[:, :, 3] = -torch.inf
    return noise


def interpret(path):
    """Triton chooses its interpreter when it is imported, so this runs in a process of its own."""
    sys.modules["vision_uq.sampling.cpu_kernel"] = import_module("vision_uq.sampling.gpu_kernel")
    found = [vars(fused.class_statistics(outputs_for(*case[:3]), case[0], case[3])) for case in CASES]
    half = outputs_for("softmax", 2, (4, 5)).half()
    torch.save({"found": found, "passes": fused.passes_check(half, "softmax", (8, 10))}, path)


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernel") / "found.pt"
    program = f"from tests.sampling.test_kernel import interpret; interpret({str(path)!r})"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=Path(__file__).parents[2], check=True)
    return torch.load(path)


@pytest.mark.parametrize("index", range(len(CASES)), ids=map(str, CASES))
def test_the_interpreted_kernel_agrees_with_torch_and_scipy(interpreted, index):
    activation, classes, coarse, size = CASES[index]
    outputs, found = outputs_for(activation, classes, coarse), interpreted["found"][index]
    torch.testing.assert_close(found, vars(statistics.class_statistics(outputs, activation, size)), rtol=0, atol=2e-5)
    if activation == "softmax":
        large = torch.stack([F.interpolate(x.clamp_min(-1e4), size or coarse, mode="bilinear") for x in outputs])
        p = special.softmax(large.double().numpy(), axis=2)
        assert abs(found["mean"].numpy() - p.mean(0)).max() < 1e-5
        assert abs(found["squares"].numpy() - len(p) * p.var(0)).max() < 1e-5
        assert abs(found["entropies"][:, 0].numpy() - stats.entropy(p, axis=2).sum(0)).max() < 1e-4


def test_a_working_kernel_passes_its_own_check(interpreted):
    assert interpreted["passes"]


@pytest.mark.parametrize(
    ("launch", "logged"),
    [(lambda _, __, *results: [x.fill_(0.5) for x in results], "other results"), (None, "does not run here")],
)
def test_a_faulty_kernel_gives_way_and_says_so_once(launch, logged, monkeypatch, caplog):
    monkeypatch.setattr("vision_uq.sampling.cpu_kernel.launch", launch)
    monkeypatch.setattr(fused, "_passed", {})
    assert [fused.passes_check(torch.ones(2, 1, 3, 4, 4), "softmax", (8, 8)) for _ in range(2)] == [False, False]
    assert caplog.text.count(logged) == 1


@pytest.mark.parametrize(
    ("capability", "activation", "classes", "scaled", "dtype"),
    [
        (80, "softmax", 11, True, "fp32"),
        (80, "sigmoid", 1, True, "fp16"),
        (90, "softmax", 11, False, "bf16"),
        (90, "softmax", 150, True, "fp32"),
        (90, "none", 2, True, "fp32"),
    ],
)
def test_it_compiles_for_ampere_and_hopper(capability, activation, classes, scaled, dtype, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from vision_uq.sampling import gpu_kernel as kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants = kernel.constants(activation, classes, scaled)
    signature = dict.fromkeys(kernel.fold_samples.arg_names, "i32") | dict.fromkeys(constants, "constexpr")
    signature |= {"outputs": f"*{dtype}", "means": "*fp32", "squares": "*fp32", "entropies": "*fp32"}
    # At a launch, Triton makes a constant of every stride that is 1.
    ones = {"column_stride" if scaled else "class_stride": 1}
    source = triton.compiler.ASTSource(
        kernel.fold_samples, signature | dict.fromkeys(ones, "constexpr"), constants | ones
    )
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": kernel.WARPS})
    assert f".target sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
