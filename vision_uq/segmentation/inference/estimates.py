"""What sampling has found in a batch of photos, as named tensors that are not yet calibrated or at the photos' size."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor

from vision_uq.runtime.devices import fetch
from vision_uq.sampling.scaling import scale_maps, scale_rows

Tensors = dict[str, Tensor]
# The rows and columns of a part of the photos.
Window = tuple[slice, slice]
WHOLE: Window = (slice(0, None), slice(0, None))
# The name of the samples' mean probabilities (B, C, h, w). Every other tensor is a map (B, h, w).
MEAN = "mean"
# The names of the figures (B,) of whole photos: their distance from what was taught, and from the calibration frames.
NOVELTY, DISTANCE = "novelty", "distance"
# The name of their `looks_of` (B, 8).
LOOKS = "looks"
# A window holds at most about this many probabilities.
WINDOW_VALUES = 2**24


class Estimate(Protocol):
    """Of `samples` samples of photos of `size` (H, W). `figures` holds those (B, ...) that the model can give."""

    @property
    def size(self) -> tuple[int, int]: ...

    @property
    def classes(self) -> int: ...

    @property
    def samples(self) -> int: ...

    @property
    def figures(self) -> Tensors: ...

    def windows(self) -> Iterator[tuple[Window, Tensors]]:
        """The tensors at the photos' scale, a part at a time, so that memory does not grow with classes and pixels."""

    def only_mean(self) -> "Estimate":
        """Without the maps."""

    def on_host(self) -> "Estimate":
        """With whatever tensors it holds copied to the host."""


@dataclass(frozen=True, eq=False)
class HeldEstimate:
    """An `Estimate` whose `tensors` are in memory, each at a size of its own."""

    tensors: Tensors
    size: tuple[int, int]
    samples: int
    figures: Tensors = field(default_factory=dict)

    @property
    def classes(self) -> int:
        return self.tensors[MEAN].shape[1]

    def scaled(self) -> Tensors:
        """Every tensor at the photos' size."""
        return {name: scale_maps(x, self.size) for name, x in self.tensors.items()}

    def windows(self) -> Iterator[tuple[Window, Tensors]]:
        height, width = self.size
        row_values = self.tensors[MEAN].shape[0] * self.classes * width
        if torch.compiler.is_exporting() or row_values * height <= WINDOW_VALUES:
            yield WHOLE, self.scaled()
            return
        step = max(1, WINDOW_VALUES // row_values)
        for rows in (slice(top, top + step) for top in range(0, height, step)):
            yield (rows, WHOLE[1]), {name: scale_rows(x, self.size, rows) for name, x in self.tensors.items()}

    def only_mean(self) -> "HeldEstimate":
        return replace(self, tensors={MEAN: self.tensors[MEAN]}, figures={})

    def on_host(self) -> "HeldEstimate":
        return replace(self, tensors=fetch(self.tensors)())


def assemble(parts: Iterable[tuple[Window, Mapping[str, Tensor]]], size: tuple[int, int]) -> Tensors:
    """Named tensors (..., *size), from their parts in windows that cover the photos."""
    wholes: Tensors = {}
    for window, tensors in parts:
        for name, part in tensors.items():
            if window == WHOLE:
                wholes[name] = part
                continue
            if name not in wholes:
                wholes[name] = part.new_empty(*part.shape[:-2], *size)
            wholes[name][..., *window] = part
    return wholes
