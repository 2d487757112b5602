"""The statistics of a group of samples, in torch. On a CPU they are taken in bands that stay in the cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling.scaling import enlargement, scale_maps

ACTIVATIONS = ("softmax", "sigmoid", "none")
BAND_ELEMENTS = 2**19
# Softmax works in bits, because torch's exp2 is up to twice as fast as its exp.
_NATS_A_BIT = math.log(2)
# Minus infinity is raised to this, which keeps 0 * log(0) at 0 and leaves every real logit alone.
LEAST_LOGIT = -1e30
# Powers of two above this exponent are far from underflow.
_SAFE_BITS = -100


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


def class_statistics(chunks: Sequence[Tensor], activation: str, size: tuple[int, int] | None) -> Statistics:
    """From chunks of outputs (t, B, C, ...). With a `size`, they are maps that are first scaled to it."""
    first = chunks[0]
    shape = first.shape[3:] if size is None else size
    elements = sum(map(len, chunks)) * math.prod(first.shape[1:3]) * math.prod(shape)
    in_bands = first.is_cpu and bool(shape) and elements > BAND_ELEMENTS
    if in_bands and size is None:
        step = max(1, BAND_ELEMENTS * shape[0] // elements)
        bands = (
            _prepared([x[:, :, :, top : top + step] for x in chunks], activation) for top in range(0, shape[0], step)
        )
        return _joined((_of_prepared(band, activation) for band in bands), shape[0])
    if in_bands and size and size[0] >= first.shape[3] and size[1] >= first.shape[4]:
        return _joined(_enlarged_bands(chunks, activation, size), size[0])
    outputs = _prepared(chunks, activation)
    if size is None:
        return _of_prepared(outputs, activation)
    return _of_prepared(scale_maps(outputs, size), activation, shift=True)


def _prepared(chunks: Sequence[Tensor], activation: str) -> Tensor:
    """One new tensor (t, B, C, ...). For softmax it holds logits in bits, of which each pixel's largest is 0."""
    outputs = scratch_copy(torch.cat(list(chunks)) if len(chunks) > 1 else chunks[0])
    if activation != "softmax":
        return outputs
    return outputs.sub_(outputs.amax(dim=2, keepdim=True)).div_(_NATS_A_BIT).clamp_min_(LEAST_LOGIT)


def _of_prepared(outputs: Tensor, activation: str, shift: bool = False) -> Statistics:
    """`outputs` are overwritten. Scaling mixes pixels whose largest logits differ, and `shift` makes up for that."""
    if activation != "softmax":
        probabilities = outputs.sigmoid_() if activation == "sigmoid" else outputs
        return Statistics.of(probabilities, class_entropy(probabilities, 2, activation).sum(dim=0).unsqueeze(1))
    if shift:
        outputs.sub_(outputs.amax(dim=2, keepdim=True))
    probabilities = outputs.exp2()
    total = probabilities.sum(dim=2, keepdim=True)
    probabilities.mul_(total.reciprocal())
    bits = total.log2_().sub_(outputs.mul_(probabilities).sum(dim=2, keepdim=True))
    return Statistics.of(probabilities, bits.sum(dim=0).mul_(_NATS_A_BIT))


def _enlarged_bands(chunks: Sequence[Tensor], activation: str, size: tuple[int, int]) -> Iterator[Statistics]:
    """A band holds the new rows between two old ones, so it is one multiply-add of those.

    Its columns are sorted by their place within their gap, which makes widening a row one multiply-add too. Only the
    statistics are put back in order.
    """
    height, width = chunks[0].shape[3:]
    down, across = enlargement(height, size[0]), enlargement(width, size[1])

    def widened(row: int) -> tuple[Tensor, bool]:
        """The row (t, B, C, 1, columns), and whether its logits are so far apart that a mix of them could underflow."""
        line = _prepared([x[:, :, :, row : row + 1] for x in chunks], activation)
        padded = F.pad(line, (1, 1, 0, 0, 0, 0), "replicate")
        left, right = padded[..., :-1], padded[..., 1:]
        wide = torch.addcmul(left, right - left, across.weights)
        return wide.flatten(3).unsqueeze(3), bool(line.amin() < _SAFE_BITS)

    rows = pairwise(widened(min(max(row, 0), height - 1)) for row in range(-1, height + 1))
    for gap, ((above, steep_above), (below, steep_below)) in enumerate(rows):
        if count := down.counts[gap]:
            band = torch.addcmul(above, below - above, down.weights[:count, gap, None])
            found = _of_prepared(band, activation, shift=steep_above or steep_below)
            order = across.order.expand(*found.mean.shape[:-1], -1)
            mean, squares = found.mean.gather(-1, order), found.squares.gather(-1, order)
            yield Statistics(found.count, mean, squares, found.entropies.gather(-1, order[:, :1]))


def _joined(bands: Iterator[Statistics], height: int) -> Statistics:
    """From consecutive bands along the first axis after the classes."""
    top, wholes = 0, list[Tensor]()
    for band in bands:
        parts = (band.mean, band.squares, band.entropies)
        wholes = wholes or [x.new_empty(*x.shape[:2], height, *x.shape[3:]) for x in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[:, :, top : top + part.shape[2]] = part
        top += band.mean.shape[2]
    return Statistics(band.count, *wholes)
