"""Overlapping tiles of the size that a model was trained at, and how their results are blended."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import to_device
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.progress import track
from vision_uq.segmentation.inference.estimates import HeldEstimate, Tensors, Window, assemble
from vision_uq.settings.commands import OVERLAP


class Tiling:
    """Evenly spaced tiles over photos of one `size` (height, width). A tile's weight fades towards its edges."""

    def __init__(self, size: Sequence[int], tile: tuple[int, int], overlap: float = OVERLAP) -> None:
        if not 0 <= overlap <= 0.75:
            raise ConfigError(f"overlap is a share of a tile's side, from 0 to 0.75, not {overlap}.")
        self._tile = tile
        self._tiles = list(product(*(_spans(length, side, overlap) for length, side in zip(size, tile, strict=True))))

    def __len__(self) -> int:
        return len(self._tiles)

    def cut(self, images: Tensor) -> Iterator[Tensor]:
        """From (B, 3, H, W). A photo that is narrower than a tile is mirrored out to it, which keeps its scale."""
        for down, across in self._tiles:
            tile = images[..., down.pixels, across.pixels]
            for axis, side in enumerate(self._tile, start=2):
                if (length := tile.shape[axis]) < side:
                    mirrored = np.pad(np.arange(length), (0, side - length), "symmetric")
                    tile = tile.index_select(axis, to_device(torch.from_numpy(mirrored), tile.device))
            yield tile

    def blend(self, tiles: Iterable[Mapping[str, Tensor]]) -> Iterator[tuple[Window, Tensors]]:
        """From each tile's named tensors (..., *tile), the blend of each part as soon as its last tile is in."""
        unfinished: dict[tuple[int, int], Tensors] = {}
        for (down, across), tensors in zip(self._tiles, tiles, strict=True):
            device = next(iter(tensors.values())).device
            weights = to_device(torch.from_numpy(np.outer(down.weights, across.weights)), device)
            for rows, columns in product(down.pieces, across.pieces):
                within = (..., rows.in_tile, columns.in_tile)
                sums = {name: x[within] * weights[within] for name, x in tensors.items()}
                corner = (rows.in_photo.start, columns.in_photo.start)
                for name, earlier in unfinished.pop(corner, {}).items():
                    sums[name] += earlier
                if rows.is_last and columns.is_last:
                    yield (rows.in_photo, columns.in_photo), sums
                else:
                    unfinished[corner] = sums


class TiledEstimate:
    """An `Estimate` that holds nothing. Each reading of its `windows` blends the estimates that `tiles` gives.

    `samples` and `figures` are known after the first reading.
    """

    def __init__(
        self, tiling: Tiling, size: tuple[int, int], classes: int, tiles: Callable[..., Iterable[HeldEstimate]]
    ) -> None:
        self.size = size
        self.classes = classes
        self.samples = 0
        self.figures: Tensors = {}
        self._tiling = tiling
        self._tiles = tiles

    def windows(self) -> Iterator[tuple[Window, Tensors]]:
        counts: list[int] = []
        figures: list[Tensors] = []

        def scaled(tile: HeldEstimate) -> Tensors:
            counts.append(tile.samples)
            figures.append(tile.figures)
            return tile.scaled()

        yield from self._tiling.blend(map(scaled, track(self._tiles(), "Segmenting tiles", len(self._tiling))))
        self.samples = min(counts)
        self.figures = {name: median_of_tiles(torch.stack([x[name] for x in figures]), dim=0) for name in figures[0]}

    def held(self) -> HeldEstimate:
        tensors = assemble(self.windows(), self.size)
        return HeldEstimate(tensors, self.size, self.samples, self.figures)

    def only_mean(self) -> "TiledEstimate":
        return TiledEstimate(self._tiling, self.size, self.classes, partial(self._tiles, with_maps=False))

    def on_host(self) -> "TiledEstimate":
        return self


def fading(tile: Tensor, side: int, overlap: float) -> Tensor:
    """The weights (side,) of a tile's pixels along one axis, of which the first `tile` lie in the photo."""
    places = torch.arange(side, dtype=torch.float32, device="cpu")
    from_edge = torch.minimum(places, tile - 1 - places) + 0.5
    ramp = (tile * overlap).clamp(min=0.5)
    return (from_edge / ramp).clamp(0.0, 1.0).mul(math.pi / 2).sin().square()


def median_of_tiles(of_tiles: Tensor, dim: int) -> Tensor:
    """A photo's figure. A mean would count a tile of sky as a blank frame. ONNX has no median, so this sorts."""
    return of_tiles.sort(dim=dim).values.select(dim, (of_tiles.shape[dim] - 1) // 2)


@dataclass(frozen=True)
class _Piece:
    """A stretch of one axis in which no tile starts or ends. `is_last` says that no later tile covers it."""

    in_photo: slice
    in_tile: slice
    is_last: bool


@dataclass(frozen=True, eq=False)
class _Span:
    """A tile along one axis."""

    pixels: slice
    weights: np.ndarray
    pieces: list[_Piece]


def _spans(length: int, side: int, overlap: float) -> list[_Span]:
    """Evenly spaced tiles along one axis. At every pixel, their weights add up to 1."""
    side = min(side, length)
    count = 1 + math.ceil((length - side) / max(1, side * (1 - overlap)))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    fade = fading(torch.tensor(float(side), device="cpu"), side, overlap).numpy()
    total = np.zeros(length)
    for start in starts:
        total[start : start + side] += fade
    edges = sorted({*starts, *(start + side for start in starts)})
    spans = []
    for start, next_start in pairwise([*starts, length]):
        pixels = slice(start, start + side)
        pieces = [
            _Piece(slice(low, high), slice(low - start, high - start), is_last=high <= next_start)
            for low, high in pairwise(edge for edge in edges if start <= edge <= pixels.stop)
        ]
        spans.append(_Span(pixels, (fade / total[pixels]).astype(np.float32), pieces))
    return spans
