"""What the training masks say about how to train: how common each class is, and how thin."""

from dataclasses import dataclass

import numpy as np

from vision_uq.data.dataset import Dataset
from vision_uq.data.shapes import STRIP_RATIO
from vision_uq.runtime.background import read_ahead

# What is thinner than this many pixels loses much of its Dice to any further shrinking.
THIN = 6.0
# Sides that are multiples of this are cut evenly by DINOv2's patches of 14 pixels and by strides of up to 8.
_SIDE_STEP = 56
# Scaling by area leaves many photos a little smaller. That is no reason to pay for tiles.
_HARMLESS_SCALE = 0.8


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """Of each frame: each class's `pixels` and the length of its `outlines` (N, C), and its `shapes` (N, 2)."""

    pixels: np.ndarray
    outlines: np.ndarray
    shapes: np.ndarray

    @classmethod
    def of(cls, frames: Dataset) -> "ClassCounts":
        rows = []
        for sample in read_ahead(frames, "Counting the classes"):
            mask = sample.mask
            assert mask is not None
            pairs = ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1]))
            on_edges = np.concatenate([side[pair[0] != pair[1]] for pair in pairs for side in pair])
            rows.append((frames.pixel_counts(mask)[:-1], frames.pixel_counts(on_edges)[:-1], mask.shape))
        return cls(*map(np.array, zip(*rows, strict=True)))

    def too_thin_for(self, side: int, by_area: bool = False) -> bool:
        """Whether scaling would shrink the photos, and leave some class `THIN` in most of them.

        They are scaled to this short side or, `by_area`, to the area of a square of this side.
        """
        scales = side / (np.sqrt(self.shapes.prod(axis=1)) if by_area else self.shapes.min(axis=1))
        widths = 2 * self.pixels / self.outlines.clip(min=1) * scales[:, None]
        usual = [np.median(own[own > 0]) for own in widths.T if own.any()]
        return bool(np.median(scales) < (_HARMLESS_SCALE if by_area else 1) and min(usual, default=THIN) < THIN)


def mean_shape(shapes: np.ndarray, side: int) -> tuple[int, int]:
    """A (height, width) in the mean proportions of `shapes` (N, 2), with about the pixels of a square of this side."""
    ratio = np.exp(np.log(shapes[:, 0] / shapes[:, 1]).mean()).clip(1 / STRIP_RATIO, STRIP_RATIO)
    height, width = (_SIDE_STEP * max(1, round(side * ratio**power / _SIDE_STEP)) for power in (0.5, -0.5))
    return height, width
