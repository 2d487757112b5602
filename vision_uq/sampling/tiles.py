"""Cutting sampled maps (t, B, C, ...) into tiles that stay in a CPU's cache while all their statistics are taken.

A tile is new float32 memory, which its taker may overwrite. It comes with its index into one sample (B, C, ...).
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TILE_ELEMENTS = 2**19
Tiles = Iterator[tuple[Any, Tensor]]


def scratch_copy(x: Tensor) -> Tensor:
    """In float32 or better, with the classes as a slow axis, since sums over a short last axis are slow."""
    return x.to(torch.promote_types(x.dtype, torch.float32), memory_format=torch.contiguous_format, copy=True)


def scale_maps(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinearly, from (..., C, h, w) to (..., C, *size)."""
    if maps.shape[-2:] == size:
        return maps
    if maps.ndim == 4:
        return F.interpolate(maps, size, mode="bilinear")
    return F.interpolate(maps.flatten(0, -4), size, mode="bilinear").unflatten(0, maps.shape[:-3])


def tiles(samples: Tensor) -> Tiles:
    """Bands along the first axis after the classes. A GPU gets the whole."""
    if not samples.is_cpu or samples.ndim == 3:
        yield ..., scratch_copy(samples)
        return
    step = max(1, TILE_ELEMENTS * samples.shape[3] // max(1, samples.numel()))
    for start in range(0, samples.shape[3], step):
        rows = slice(start, start + step)
        yield (slice(None), slice(None), rows), scratch_copy(samples[:, :, :, rows])


def scaled_tiles(samples: Tensor, size: tuple[int, int]) -> Tiles:
    """The tiles of `scale_maps(samples, size)`, which on a CPU never exists whole.

    A tile holds the rows that lie between two rows of `samples` (t, B, C, h, w), so it is one multiply-add of those.
    """
    *leading, height, width = samples.shape
    if not samples.is_cpu or size[0] < height or samples[..., 0, 0].numel() * size[0] * size[1] <= TILE_ELEMENTS:
        yield ..., scale_maps(samples, size)
        return

    @lru_cache(maxsize=2)
    def widened(row: int) -> Tensor:
        line = samples[..., min(row, height - 1), :].reshape(1, -1, width)
        return F.interpolate(line, size[1], mode="linear").view(*leading, 1, size[1])

    for row, rows, weights in _bands(height, size[0]):
        above = widened(row)
        yield (..., rows, slice(None)), torch.addcmul(above, widened(row + 1) - above, weights)


@lru_cache(maxsize=16)
def _bands(before: int, after: int) -> list[tuple[int, slice, Tensor]]:
    """For each row of the small map, the rows of the large one that follow it, and the next row's weights (R, 1)."""
    places = [max(0.0, (row + 0.5) * before / after - 0.5) for row in range(after)]
    bands, start = [], 0
    for row, members in groupby(places, int):
        weights = torch.tensor([[place - row] for place in members], dtype=torch.float32, device="cpu")
        bands.append((row, slice(start, start + len(weights)), weights))
        start += len(weights)
    return bands
