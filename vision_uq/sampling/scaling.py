"""Bilinear scaling of maps: whole, or a few rows at a time so that the large map never exists."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.runtime.devices import to_device


def scale_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    """From (..., h, w) to (..., *size)."""
    # In a trace, sizes may be symbols, which are equal only if that is plainly so.
    if all((old == new) is True for old, new in zip(maps.shape[-2:], size, strict=True)):
        return maps
    if maps.ndim == 4:
        return F.interpolate(maps, tuple(size), mode="bilinear")
    return F.interpolate(maps.flatten(0, -3)[:, None], tuple(size), mode="bilinear").reshape(*maps.shape[:-2], *size)


def scale_rows(maps: Tensor, size: Sequence[int], rows: slice) -> Tensor:
    """`scale_maps(maps, size)[..., rows, :]`, without the other rows."""
    if maps.shape[-2:] == tuple(size):
        return maps[..., rows, :]
    above, below, weights = (to_device(x[rows], maps.device) for x in neighbours(maps.shape[-2], size[0]))
    narrow = torch.lerp(maps.index_select(-2, above), maps.index_select(-2, below), weights[:, None].to(maps.dtype))
    return scale_maps(narrow, (len(weights), size[1]))


def neighbours(before: int, after: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each new pixel along an axis: the two old pixels around it, and the weight of the second."""
    places = (torch.arange(after, dtype=torch.float64, device="cpu") + 0.5) * before / after - 0.5
    places = places.clamp(0, before - 1)
    return places.floor().long(), places.ceil().long(), places.frac().float()
