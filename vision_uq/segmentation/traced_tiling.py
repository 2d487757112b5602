"""`Tiling` without loops, so that one ONNX graph cuts and blends photos of any size.

Lengths are reckoned in tensors, since the tracer takes many seconds to reason about symbols.
"""

from typing import Any

import torch
from torch import Tensor

from vision_uq.segmentation.tiling import fading
from vision_uq.settings.commands import OVERLAP


def cut(photo: Tensor, tile: tuple[int, int]) -> Tensor:
    """From (H, W, 3) to (N, *tile, 3), row by row."""
    rows, columns = (_mirrored(*pair) for pair in zip(photo.shape, tile, strict=False))
    return photo[rows[:, None, :, None], columns[None, :, None, :]].flatten(0, 1)


def blend(tiles: Tensor, size: tuple[Any, ...]) -> Tensor:
    """From the maps (N, C, h, w) of the tiles that `cut` made of a photo of `size`, to (C, *size)."""
    down, across = (_weights(*pair) for pair in zip(size, tiles.shape[2:], strict=True))
    grid = tiles[torch.arange(down.shape[1])[:, None] * across.shape[1] + torch.arange(across.shape[1])]
    side_by_side = grid.permute(2, 0, 3, 1, 4).flatten(3, 4).flatten(1, 2)
    return down.flatten(1) @ side_by_side @ across.flatten(1).T


def _places(length: Any, side: int) -> Tensor:
    """Along one axis, where each pixel of each tile lies: (count, side)."""
    spare = (torch.full((), length).double() - side).clamp(min=0.0)
    gaps = (spare / (side * (1 - OVERLAP))).ceil()
    count = (gaps.long() + 1).item()
    torch._check(count > 0)
    return (torch.arange(count) * (spare / gaps.clamp(min=1.0))).round().long()[:, None] + torch.arange(side)


def _mirrored(length: Any, side: int) -> Tensor:
    period = 2 * torch.full((), length)
    places = _places(length, side) % period
    return torch.minimum(places, period - 1 - places)


def _weights(length: Any, side: int) -> Tensor:
    """(length, count, side): the share of each tile's pixel in each of the photo's."""
    fade = fading(torch.full((), length).float().clamp(max=float(side)), side, OVERLAP)
    weights = (_places(length, side) == torch.arange(length)[:, None, None]) * fade
    return weights / weights.sum(dim=(1, 2), keepdim=True)
