"""Bilinear scaling of maps: whole, or a few rows at a time so that the large map never exists."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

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
    places = _places(maps.shape[-2], size[0])[rows].clamp(0, maps.shape[-2] - 1)
    above, below = (to_device(x.long(), maps.device) for x in (places.floor(), places.ceil()))
    weights = to_device(places.frac().float(), maps.device)
    narrow = torch.lerp(maps.index_select(-2, above), maps.index_select(-2, below), weights[:, None])
    return scale_maps(narrow, (len(weights), size[1]))


@dataclass(frozen=True)
class Enlargement:
    """How an axis of n pixels is enlarged, once its first and last pixel are repeated, which gives n + 1 gaps.

    `counts[i]` new pixels lie in gap i. `weights[k, i]` is the weight of the gap's far end in the kth of them.
    `order[j]` is the place of new pixel j in `weights.flatten()`.
    """

    counts: list[int]
    weights: Tensor
    order: Tensor


@lru_cache(maxsize=16)
def enlargement(before: int, after: int) -> Enlargement:
    places = _places(before, after) + 1
    gaps = places.long()
    counts = gaps.bincount(minlength=before + 1)
    ranks = torch.arange(after, device="cpu") - (counts.cumsum(0) - counts)[gaps]
    weights = torch.zeros(int(counts.max()), before + 1, dtype=torch.float32, device="cpu")
    weights[ranks, gaps] = places.frac().float()
    return Enlargement(counts.tolist(), weights, ranks * (before + 1) + gaps)


def _places(before: int, after: int) -> Tensor:
    """Where each new pixel lies along an axis, counted in old pixels."""
    return (torch.arange(after, dtype=torch.float64, device="cpu") + 0.5) * before / after - 0.5
