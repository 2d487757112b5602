"""From noisy values of patches to a map that follows the objects' outlines."""

import math
from collections.abc import Sequence
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_SOURCES, _ROUNDS = 1024, 3
# How fast a patch's say falls: with its distance in patches, and with the difference of its guide from the pixel's.
_REACH, _GUIDE_WIDTH = 1.0, 0.3


class Affinity:
    """How alike the patches of each photo are, from their embeddings (B, h, w, D). The parts of one object are."""

    def __init__(self, embeddings: Tensor, bandwidth: float) -> None:
        height, width = embeddings.shape[1:3]
        # Taking off half a patch keeps a whole root from being rounded up.
        step = math.ceil(((height * width - 0.5) / _MOST_SOURCES) ** 0.5)
        self._rows, self._columns = (torch.arange(0, side, step, device=embeddings.device) for side in (height, width))
        self._weights = ((embeddings.flatten(1, 2) @ self._sources(embeddings).mT - 1) / bandwidth).exp()

    def spread(self, values: Tensor) -> Tensor:
        """Average each patch's values (B, h, w, V) with those of the patches that are like it."""
        total = 1 + self._weights.sum(dim=2, keepdim=True)
        for _ in range(_ROUNDS):
            values = ((values.flatten(1, 2) + self._weights @ self._sources(values)) / total).reshape(values.shape)
        return values

    def _sources(self, x: Tensor) -> Tensor:
        return x.index_select(1, self._rows).index_select(2, self._columns).flatten(1, 2)


def by_patch(maps: Tensor, grid: Sequence[int]) -> Tensor:
    """From (B, C, f h, f w) to (B, C, f f, h, w): the pixels of each patch of a `grid` (h, w), row by row."""
    factor = maps.shape[2] // grid[0]
    pixels = maps.reshape(-1, grid[0], factor, grid[1], factor).permute(0, 2, 4, 1, 3)
    return pixels.reshape(*maps.shape[:2], factor * factor, *grid)


def sharpen(values: Tensor, guide: Tensor) -> Tensor:
    """Joint bilateral upsampling of values (B, h, w) to the size of a guide (B, G, f h, f w), for a whole number f.

    A pixel takes its value from those of the nine patches around it whose guide is like its own.
    """
    height, width = values.shape[1:]
    factor = guide.shape[2] // height
    pixels = by_patch(guide, (height, width))
    patches = F.pad(torch.cat([values[:, None], pixels.mean(dim=2)], dim=1), [1] * 4, "replicate")
    places = (torch.arange(factor, device=guide.device) + 0.5) / factor + 0.5
    sums = totals = torch.zeros_like(pixels[:, 0])
    for row, column in product(range(3), repeat=2):
        patch = patches[:, :, None, row : row + height, column : column + width]
        apart = ((places[:, None] - row) ** 2 + (places - column) ** 2).view(-1, 1, 1)
        unlike = (pixels - patch[:, 1:]).square().sum(dim=1) / _GUIDE_WIDTH**2
        weights = (apart / (-2 * _REACH**2)).exp() / (1 + unlike).square()
        sums, totals = sums + weights * patch[:, 0], totals + weights
    sharpened = (sums / totals).reshape(-1, factor, factor, height, width)
    return sharpened.permute(0, 3, 1, 4, 2).reshape(-1, *guide.shape[2:])
