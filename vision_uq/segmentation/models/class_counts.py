"""What the training masks say about how to train: how common each class is, and how thin."""

from dataclasses import dataclass

import numpy as np

from vision_uq.data.dataset import Dataset
from vision_uq.runtime.background import read_ahead

# What is thinner than this many pixels loses much of its Dice to any further shrinking.
THIN = 6.0


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """Of each frame: each class's `pixels` and the length of its `outlines` (N, C), and the `short_sides` (N,)."""

    pixels: np.ndarray
    outlines: np.ndarray
    short_sides: np.ndarray

    @classmethod
    def of(cls, frames: Dataset) -> "ClassCounts":
        rows = []
        for sample in read_ahead(frames, "Counting the classes"):
            mask = sample.mask
            assert mask is not None
            pairs = ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1]))
            on_edges = np.concatenate([side[pair[0] != pair[1]] for pair in pairs for side in pair])
            rows.append((frames.pixel_counts(mask)[:-1], frames.pixel_counts(on_edges)[:-1], min(mask.shape)))
        return cls(*map(np.array, zip(*rows, strict=True)))

    def too_thin_for(self, short_side: int) -> bool:
        """Whether scaling to this short side would shrink the photos, and leave some class `THIN` in most of them."""
        scales = short_side / self.short_sides
        widths = 2 * self.pixels / self.outlines.clip(min=1) * scales[:, None]
        usual = [np.median(own[own > 0]) for own in widths.T if own.any()]
        return bool(np.median(scales) < 1 and min(usual, default=THIN) < THIN)
