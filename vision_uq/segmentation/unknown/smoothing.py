"""From noisy values of patches to a map that follows the objects' outlines."""

import math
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
        self._step = math.ceil(math.sqrt(embeddings.shape[1] * embeddings.shape[2] / _MOST_SOURCES))
        self._weights = ((embeddings.flatten(1, 2) @ self._sources(embeddings).mT - 1) / bandwidth).exp()

    def spread(self, values: Tensor) -> Tensor:
        """Average each patch's values (B, h, w, V) with those of the patches that are like it."""
        total = 1 + self._weights.sum(dim=2, keepdim=True)
        for _ in range(_ROUNDS):
            values = ((values.flatten(1, 2) + self._weights @ self._sources(values)) / total).reshape(values.shape)
        return values

    def _sources(self, x: Tensor) -> Tensor:
        return x[:, :: self._step, :: self._step].flatten(1, 2)


def sharpen(values: Tensor, guide: Tensor) -> Tensor:
    """Joint bilateral upsampling of values (B, h, w) to the size of a guide (B, G, f h, f w), for a whole number f.

    A pixel takes its value from those of the nine patches around it whose guide is like its own.
    """
    (height, width), factor = values.shape[1:], guide.shape[2] // values.shape[1]
    patches = F.pad(torch.cat([values[:, None], F.avg_pool2d(guide, factor)], dim=1), [1] * 4, "replicate")
    pixels = F.pixel_unshuffle(guide, factor).unflatten(1, (-1, factor**2))
    places = (torch.arange(factor, device=guide.device) + 0.5) / factor + 0.5
    sums = totals = torch.zeros_like(pixels[:, 0])
    for row, column in product(range(3), repeat=2):
        patch = patches[:, :, None, row : row + height, column : column + width]
        apart = ((places[:, None] - row) ** 2 + (places - column) ** 2).view(-1, 1, 1)
        unlike = (pixels - patch[:, 1:]).square().sum(dim=1) / _GUIDE_WIDTH**2
        weights = (apart / (-2 * _REACH**2)).exp() / (1 + unlike).square()
        sums, totals = sums + weights * patch[:, 0], totals + weights
    return F.pixel_shuffle(sums / totals, factor)[:, 0]
