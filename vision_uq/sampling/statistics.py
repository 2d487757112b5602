"""The statistics of a group of samples, in torch. On a CPU they are taken in bands that stay in the cache."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling.scaling import scale_maps, scale_rows

ACTIVATIONS = ("softmax", "sigmoid", "none")
BAND_ELEMENTS = 2**19
# Softmax works in bits, because torch's exp2 is up to twice as fast as its exp.
_NATS_A_BIT = math.log(2)
# Minus infinity is raised to this, which keeps 0 * log(0) at 0 and leaves every real logit alone.
LEAST_LOGIT = -1e30


@dataclass(frozen=True, eq=False)
class Statistics:
    """Of `count` samples: their `mean`, and the sum of their `squares` about it.

    For class probabilities (B, C, ...), `entropies` (B, 1, ...) is the sum of the samples' entropies in nats. For other
    outputs it is 0.
    """

    count: int
    mean: Tensor
    squares: Tensor
    entropies: Tensor

    @classmethod
    def of(cls, samples: Tensor, entropies: Tensor) -> "Statistics":
        """From samples (t, ...), which are overwritten."""
        mean = samples.sum(dim=0).div_(len(samples))
        return cls(len(samples), mean, samples.sub_(mean).square_().sum(dim=0), entropies)

    def merged(self, other: "Statistics") -> "Statistics":
        """Of both groups, by Chan's update. The result takes over the memory of `other`."""
        count = self.count + other.count
        shift = other.mean.sub_(self.mean)
        squares = other.squares.add_(self.squares).addcmul_(shift, shift, value=self.count * other.count / count)
        mean = shift.mul_(other.count / count).add_(self.mean)
        return Statistics(count, mean, squares, self.entropies + other.entropies)


def check_activation(activation: str) -> None:
    if activation not in ACTIVATIONS:
        raise SamplingError(f"Unknown activation '{activation}'. Choose from: {', '.join(ACTIVATIONS)}.")


def entropy(probabilities: Tensor, dim: int) -> Tensor:
    """Entropy in nats along `dim`."""
    bits = probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log2_()
    return -_NATS_A_BIT * bits.mul_(probabilities).sum(dim)


def class_entropy(probabilities: Tensor, dim: int, activation: str) -> Tensor:
    """Independent classes each mean "yes or no", and so does a single channel. Their entropies add up."""
    if activation == "sigmoid" or probabilities.shape[dim] == 1:
        return entropy(probabilities, dim) + entropy(1 - probabilities, dim)
    return entropy(probabilities, dim)


def scratch_copy(x: Tensor) -> Tensor:
    """In float32 or better, with the classes as a slow axis, since sums over a short last axis are slow."""
    return x.to(torch.promote_types(x.dtype, torch.float32), memory_format=torch.contiguous_format, copy=True)


def class_statistics(outputs: Tensor, activation: str, size: tuple[int, int] | None) -> Statistics:
    """From outputs (t, B, C, ...). With a `size`, they are maps that are first scaled to it."""
    if size is not None:
        outputs = scratch_copy(outputs).clamp_min_(LEAST_LOGIT)  # or minus infinity would be scaled to NaN
    shape = size or outputs.shape[3:]
    elements = math.prod((*outputs.shape[:3], *shape))
    if not (outputs.is_cpu and shape and elements > BAND_ELEMENTS):
        return _of_outputs(scale_maps(outputs, size) if size else scratch_copy(outputs), activation)
    step = max(1, BAND_ELEMENTS * shape[0] // elements)
    wholes: list[Tensor] = []
    for rows in (slice(top, top + step) for top in range(0, shape[0], step)):
        band = _of_outputs(
            scale_rows(outputs, size, rows) if size else scratch_copy(outputs[:, :, :, rows]), activation
        )
        parts = (band.mean, band.squares, band.entropies)
        wholes = wholes or [x.new_empty(*x.shape[:2], *shape) for x in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[:, :, rows] = part
    return Statistics(len(outputs), *wholes)


def _of_outputs(outputs: Tensor, activation: str) -> Statistics:
    """From outputs (t, B, C, ...), which are overwritten."""
    if activation != "softmax":
        probabilities = outputs.sigmoid_() if activation == "sigmoid" else outputs
        return Statistics.of(probabilities, class_entropy(probabilities, 2, activation).sum(dim=0).unsqueeze(1))
    bits = outputs.sub_(outputs.amax(dim=2, keepdim=True)).div_(_NATS_A_BIT).clamp_min_(LEAST_LOGIT)
    probabilities = bits.exp2()
    total = probabilities.sum(dim=2, keepdim=True)
    probabilities.mul_(total.reciprocal())
    entropies = total.log2_().sub_(bits.mul_(probabilities).sum(dim=2, keepdim=True))
    return Statistics.of(probabilities, entropies.sum(dim=0).mul_(_NATS_A_BIT))
