"""Running statistics, into which samples are folded and then dropped. All are float32 or better."""

import math
from typing import Any

import torch
from torch import Tensor

from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling.results import Classification
from vision_uq.sampling.tiles import Tiles, scaled_tiles, scratch_copy, tiles

ACTIVATIONS = ("softmax", "sigmoid", "none")
# Softmax works in bits, because torch's exp2 is up to twice as fast as its exp.
_NATS_A_BIT = math.log(2)
_LEAST_BITS = -1e30  # keeps 0 * log(0) at 0, and leaves alone any real logit, which scaling mixes with its neighbours
# Above this, powers of two stay far from underflow.
_SAFE_BITS = -100


class Moments:
    """Mean and variance over the first axis, by Welford's and Chan's updates."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = self._squares = torch.empty(0)

    def add(self, chunk: Tensor) -> None:
        """Fold in samples (t, ...)."""
        self.add_tiles(iter([(..., scratch_copy(chunk))]), chunk.shape)

    def add_tiles(self, parts: Tiles, shape: tuple[int, ...]) -> None:
        """Fold in samples of `shape` (t, ...), which come in tiles that are overwritten."""
        added, total = shape[0], self.count + shape[0]
        for where, tile in parts:
            if self.mean.shape != shape[1:]:
                self.mean, self._squares = tile.new_zeros(shape[1:]), tile.new_zeros(shape[1:])
            mean, squares = self.mean[where], self._squares[where]
            shift = tile[0] if added == 1 else tile.mean(dim=0)
            if added > 1:
                squares += tile.sub_(shift).square_().sum(dim=0)
            shift -= mean
            mean.add_(shift, alpha=added / total)
            squares.addcmul_(shift, shift, value=self.count * added / total)
        self.count = total

    @property
    def variance(self) -> Tensor:
        """Divided by the number of samples, so one sample gives 0."""
        return self._squares / self.count

    def largest_standard_error(self) -> float:
        """Of any element of the mean. On a GPU, this waits for the device."""
        return math.sqrt(float(self.variance.max()) / (self.count - 1)) if self.count > 1 else math.inf


def entropy(probabilities: Tensor, dim: int) -> Tensor:
    """Entropy in nats along `dim`."""
    return -_NATS_A_BIT * probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log2_().mul_(
        probabilities
    ).sum(dim)


class ClassMoments:
    """Statistics of class probabilities, taken in one sweep over the samples.

    Outputs are logits of exclusive classes (`softmax`), logits of independent ones (`sigmoid`, whose entropies add up
    over the classes), or probabilities of exclusive classes already (`none`). `class_dim` counts axes of (B, ...).
    With `size`, outputs are maps (B, C, h, w) that are first scaled to (B, C, *size). Those that wait for their turn,
    and those that a GPU scales at once, take about `scratch_bytes`.
    """

    def __init__(
        self,
        activation: str = "softmax",
        class_dim: int = 1,
        size: tuple[int, int] | None = None,
        scratch_bytes: int = 2**25,
    ) -> None:
        if activation not in ACTIVATIONS:
            raise SamplingError(f"Unknown activation '{activation}'. Choose from: {', '.join(ACTIVATIONS)}.")
        self._activation, self._class_dim, self._size, self._scratch_bytes = activation, class_dim, size, scratch_bytes
        self._moments, self._entropies = Moments(), torch.empty(0)
        self._waiting: list[Tensor] = []
        self.count = 0

    def add(self, chunk: Tensor) -> None:
        """Fold in outputs (t, B, ...)."""
        axes = chunk.ndim - 1
        if not -axes < self._class_dim < axes or self._class_dim == 0:
            raise SamplingError(f"class_dim={self._class_dim} is no class axis of outputs {tuple(chunk.shape[1:])}.")
        chunk = chunk.movedim(1 + self._class_dim % axes, 2)
        if self._activation == "softmax" and chunk.shape[2] == 1:
            raise SamplingError("Softmax over one channel is always 1. Use activation='sigmoid'.")
        self.count += len(chunk)
        if self._size is None or chunk.shape[3:] == self._size:
            self._fold(((where, self._prepared(tile)) for where, tile in tiles(chunk)), chunk.shape)
            return
        # Small maps wait for more, since a tile of many samples costs far less than a tile of each.
        if self._waiting and self._waiting[0].shape[1:] != chunk.shape[1:]:
            self._fold_waiting()
        self._waiting.append(self._prepared(scratch_copy(chunk)))
        if not chunk.is_cpu or sum(x.nbytes for x in self._waiting) >= self._scratch_bytes:
            self._fold_waiting()

    def mean(self) -> Tensor:
        """The mean probabilities (B, C, ...) so far. Later samples overwrite them."""
        self._fold_waiting()
        return self._moments.mean

    def largest_standard_error(self) -> float:
        """Of any mean probability."""
        self._fold_waiting()
        return self._moments.largest_standard_error()

    def result(self) -> Classification:
        mean = self.mean().clamp(0, 1)
        total = self._entropy(mean, dim=1)
        model_share = (total - self._entropies[:, 0] / self.count).clamp_min_(0)
        if self.count == 1:
            model_share.zero_()  # anything else is rounding
        variance, counts = self._moments.variance.mean(dim=1), (self.count,) * len(mean)
        return Classification(mean.movedim(1, self._class_dim), total, model_share, variance, counts)

    def _prepared(self, outputs: Tensor) -> Tensor:
        """For softmax, in place: logits (t, B, C, ...) in bits, of which the largest is 0."""
        if self._activation != "softmax":
            return outputs
        return outputs.sub_(outputs.amax(dim=2, keepdim=True)).div_(_NATS_A_BIT).clamp_min_(_LEAST_BITS)

    def _fold_waiting(self) -> None:
        if not (self._waiting and self._size):
            return
        maps, self._waiting = torch.cat(self._waiting), []
        # Between pixels whose largest logits differ, none is 0 any more. A GPU is not asked, since that would wait.
        shift_again = self._activation == "softmax" and not (maps.is_cpu and maps.amin() > _SAFE_BITS)
        shape = (*maps.shape[1:3], *self._size)
        for part in [maps] if maps.is_cpu else maps.split(max(1, self._scratch_bytes // (4 * math.prod(shape)))):
            parts = scaled_tiles(part, self._size)
            if shift_again:
                parts = ((where, tile.sub_(tile.amax(dim=2, keepdim=True))) for where, tile in parts)
            self._fold(parts, (len(part), *shape))

    def _fold(self, parts: Tiles, shape: tuple[int, ...]) -> None:
        self._moments.add_tiles(((where, self._probabilities(where, tile, shape)) for where, tile in parts), shape)

    def _probabilities(self, where: Any, tile: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Those of a tile, whose samples' entropies are added up on the way."""
        if self._entropies.ndim != len(shape) - 1:
            self._entropies = tile.new_zeros(shape[1], 1, *shape[3:])
        if self._activation != "softmax":
            p = tile.sigmoid_() if self._activation == "sigmoid" else tile
            self._entropies[where].add_(self._entropy(p, dim=2).sum(dim=0).unsqueeze(1))
            return p
        p = tile.exp2()
        total = p.sum(dim=2, keepdim=True)
        p /= total
        bits = total.log2_().sub_(tile.mul_(p).sum(dim=2, keepdim=True))
        self._entropies[where].add_(bits.sum(dim=0), alpha=_NATS_A_BIT)
        return p

    def _entropy(self, p: Tensor, dim: int) -> Tensor:
        # One channel of probabilities can only mean "yes or no".
        binary = self._activation == "sigmoid" or p.shape[dim] == 1
        return entropy(p, dim) + entropy(1 - p, dim) if binary else entropy(p, dim)
