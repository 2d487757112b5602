"""The fused kernels as one torch operator. Each is used only once it has given the same statistics as torch."""

import logging
import math
from importlib import import_module

import torch
from torch import Tensor

from vision_uq.sampling import statistics
from vision_uq.sampling.statistics import Statistics

logger = logging.getLogger(__name__)

# A pixel's classes must fit one program's registers.
MOST_CLASSES = 256
# On a CPU, fewer probabilities than this are not worth loading a compiler for.
LEAST_CPU_VALUES = 2**23
_TOLERANCE = 1e-3
# For each device and each variant of the kernel that has been checked, whether it passed.
_passed: dict[tuple[object, ...], bool] = {}


@torch.library.custom_op("vision_uq::fold_samples", mutates_args=())
def fold_samples(outputs: Tensor, activation: str, height: int, width: int) -> list[Tensor]:
    """The mean, squares and entropies of `Statistics`, from outputs (T, B, C, h, w) scaled to `height` and `width`."""
    # Both compilers are slow to import, and Triton comes only with torch's CUDA builds.
    kernel = import_module("vision_uq.sampling.cpu_kernel" if outputs.is_cpu else "vision_uq.sampling.gpu_kernel")
    results = _empty_results(outputs, activation, height, width)
    with torch.cuda.device_of(outputs):
        kernel.launch(outputs, activation, *results)
    return results


@fold_samples.register_fake
def _empty_results(outputs: Tensor, activation: str, height: int, width: int) -> list[Tensor]:
    images, classes = outputs.shape[1:3]
    return [outputs.new_empty(images, count, height, width, dtype=torch.float32) for count in (classes, classes, 1)]


def class_statistics(outputs: Tensor, activation: str, size: tuple[int, int] | None) -> Statistics:
    """As `statistics.class_statistics`, for maps (t, B, C, h, w)."""
    return Statistics(len(outputs), *fold_samples(outputs, activation, *(size or outputs.shape[3:])))


def is_usable(outputs: Tensor, activation: str, size: tuple[int, int] | None) -> bool:
    """Whether a kernel takes these outputs. Tensors without data stand in for a GPU's, in checks."""
    if outputs.ndim != 5 or outputs.shape[2] > MOST_CLASSES or outputs.dtype == torch.float64:
        return False
    values = math.prod((*outputs.shape[:3], *(size or outputs.shape[3:])))
    suits_a_cpu = outputs.is_cpu and activation == "softmax" and size is not None and values >= LEAST_CPU_VALUES
    return outputs.is_meta or ((outputs.is_cuda or suits_a_cpu) and passes_check(outputs, activation, size))


def passes_check(outputs: Tensor, activation: str, size: tuple[int, int] | None) -> bool:
    """Whether the kernel agrees with torch on random outputs of this kind. The first call for a kind waits for it."""
    kind = (outputs.device, outputs.dtype, outputs.shape[2], activation, size is None)
    if kind not in _passed:
        fault = _fault(outputs, activation, scaled=size is not None)
        if fault:
            logger.warning("The fused kernel %s, so torch takes the statistics instead, which is slower.", fault)
        _passed[kind] = not fault
    return _passed[kind]


def _fault(like: Tensor, activation: str, scaled: bool) -> str | None:
    noise = torch.randn(3, 2, like.shape[2], 13, 19, generator=torch.Generator().manual_seed(0), device="cpu")
    outputs = (noise.softmax(dim=2) if activation == "none" else 3 * noise).to(like.dtype)
    size = (47, 75) if scaled else None
    expected = statistics.class_statistics(outputs, activation, size)
    try:
        found = class_statistics(outputs.to(like.device), activation, size)
        pairs = [(getattr(found, name).cpu(), getattr(expected, name)) for name in ("mean", "squares", "entropies")]
    except Exception as error:  # the compiler may be missing, or not know the hardware
        return f"does not run here ({type(error).__name__}: {str(error).strip()[:120]})"
    agrees = all(torch.allclose(*pair, rtol=_TOLERANCE, atol=_TOLERANCE) for pair in pairs)
    return None if agrees else "gives other results than torch"
