"""`Tiling` without loops, so that one ONNX graph cuts and blends photos of any size.

Lengths are reckoned in tensors, since the tracer takes many seconds to reason about symbols.
"""

import math

import torch
from torch import Tensor

from vision_uq.segmentation.inference.tiling import fading
from vision_uq.settings.commands import OVERLAP

# Evenly spaced tiles lie more than half a step apart, so no pixel is in more than this many along an axis.
_MOST_LAYERS = math.ceil(2 / (1 - OVERLAP))


class TracedTiling:
    """For photos of `size`, whose sides may be symbols."""

    def __init__(self, size: tuple[int, int], tile: tuple[int, int]) -> None:
        self._down, self._across = (_Axis(length, side) for length, side in zip(size, tile, strict=True))

    def cut(self, images: Tensor) -> Tensor:
        """From (B, 3, H, W) to (N B, 3, *tile): for each tile in turn, that of every photo."""
        rows = images[:, :, self._down.sources()]
        tiles = rows[..., self._across.sources()]
        return tiles.permute(2, 4, 0, 1, 3, 5).flatten(0, 2)

    def by_photo(self, tiles: Tensor, photos: int) -> Tensor:
        """From (N B, ...) to (B, tiles down, tiles across, ...)."""
        down, across = (torch.arange(axis.starts.shape[0]) for axis in (self._down, self._across))
        places = (down[:, None] * across.shape[0] + across) * photos
        return tiles[torch.arange(photos)[:, None, None] + places]

    def blend(self, tiles: Tensor, photos: int) -> Tensor:
        """From (N B, C, *tile) to (B, C, H, W)."""
        side_by_side = self.by_photo(tiles, photos).permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3)
        rows = sum(side_by_side[:, :, places] * weights[:, None] for places, weights in self._down.layers())
        return sum(rows[..., places] * weights for places, weights in self._across.layers())  # type: ignore


class _Axis:
    """The tiles of `side` pixels along an axis of `length`. Only whole numbers decide where they start."""

    def __init__(self, length: int, side: int) -> None:
        self._length = length
        self._side = side
        spare = (torch.full((), length, dtype=torch.int64) - side).clamp(min=0)
        step, divisor = (side * (1 - OVERLAP)).as_integer_ratio()
        gaps = (spare * divisor + step - 1) // step
        count = (gaps + 1).item() if not isinstance(length, int) else 1 - (-max(0, length - side) * divisor // step)
        torch._check(count > 0)
        self.starts = _rounded_ratio(torch.arange(count) * spare, gaps.clamp(min=1))

    def sources(self) -> Tensor:
        """(count, side): the photo's pixel for each pixel of each tile. Past the photo's end they are mirrored."""
        period = 2 * torch.full((), self._length, dtype=torch.int64)
        places = (self.starts[:, None] + torch.arange(self._side)) % period
        return torch.minimum(places, period - 1 - places)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """For each layer of tiles over the pixels: where each pixel is among all tiles, and that tile's share."""
        pixels = torch.arange(self._length)
        fade = fading(torch.full((), self._length).float().clamp(max=float(self._side)), self._side, OVERLAP)
        last = (self.starts <= pixels[:, None]).long().sum(dim=1) - 1
        tiles = last - torch.arange(_MOST_LAYERS)[:, None]
        offsets = pixels - self.starts[tiles.clamp(min=0)]
        covers = (tiles >= 0) & (offsets < self._side)
        offsets = offsets.clamp(max=self._side - 1)
        weights = fade[offsets] * covers
        places = tiles.clamp(min=0) * self._side + offsets
        return list(zip(places.unbind(), (weights / weights.sum(dim=0)).unbind(), strict=True))


def _rounded_ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """To the nearest whole number, and from a half to the even one, as NumPy rounds."""
    low = numerator // denominator
    return low + (2 * (numerator - low * denominator) + low % 2 > denominator)
