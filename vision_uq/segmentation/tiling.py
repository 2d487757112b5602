"""Segmenting a photo at its own scale, in overlapping tiles of the size that the model was trained at."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.maps import ProbabilityMap
from vision_uq.data.preprocessing import as_batch
from vision_uq.runtime.devices import fetch, to_device
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.progress import track
from vision_uq.segmentation.calibration import temper
from vision_uq.segmentation.maps import MAPS, map_named
from vision_uq.segmentation.results import Segmentation, SegmentationBatch, map_fields, strips
from vision_uq.settings.commands import OVERLAP

RAW = "raw"


@dataclass(frozen=True, eq=False)
class TiledSegmentation(Segmentation):
    """Its calibrated `probabilities` are as large as the raw ones, and so are computed only when first read."""

    def __post_init__(self) -> None:
        del vars(self)["probabilities"]

    @cached_property  # type: ignore[misc]
    def probabilities(self) -> np.ndarray:
        if self.calibration is None:
            return self.raw_probabilities
        result = np.empty_like(self.raw_probabilities)
        for rows in strips(result.shape[1]):
            result[:, rows] = temper(torch.from_numpy(self.raw_probabilities[:, rows]), self.calibration.temperature, 0)
        return result


class Tiling:
    """Evenly spaced tiles over photos of one `size` (height, width). A tile's weight fades towards its edges."""

    def __init__(self, size: Sequence[int], tile: tuple[int, int], overlap: float = OVERLAP) -> None:
        if not 0 <= overlap <= 0.75:
            raise ConfigError(f"overlap is a share of a tile's side, from 0 to 0.75, not {overlap}.")
        self._size, self._tile = size, tile
        self._windows = list(product(*(_windows(*pair, overlap) for pair in zip(size, tile, strict=True))))

    def __len__(self) -> int:
        return len(self._windows)

    def cut(self, images: Tensor) -> Iterator[Tensor]:
        """From (B, 3, H, W). A photo that is narrower than a tile is mirrored out to it, which keeps its scale."""
        for (rows, _), (columns, _) in self._windows:
            tile = images[..., rows, columns]
            for axis, side in enumerate(self._tile, start=2):
                if (length := tile.shape[axis]) < side:
                    mirrored = np.pad(np.arange(length), (0, side - length), "symmetric")
                    tile = tile.index_select(axis, to_device(torch.from_numpy(mirrored), tile.device))
            yield tile

    def blend(self, tiles: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
        """Named maps (..., H, W), from those of each tile in turn."""
        blended: dict[str, Tensor] = {}
        for ((rows, down), (columns, across)), maps in zip(self._windows, tiles, strict=True):
            weights = to_device(torch.from_numpy(np.outer(down, across)), next(iter(maps.values())).device)
            for name, part in maps.items():
                if name not in blended:
                    blended[name] = part.new_zeros(*part.shape[:-2], *self._size)
                blended[name][..., rows, columns] += part[..., : len(down), : len(across)] * weights
        return blended


def blended_parts(tile: SegmentationBatch) -> dict[str, Tensor]:
    """Those of a tile's maps that are blended. The others are `probability_maps` of the blend."""
    sampled = {name: x for name, x in tile.maps.items() if not isinstance(map_named(name), ProbabilityMap)}
    return sampled | {RAW: tile.raw_probabilities}


def probability_maps(raw: Tensor) -> dict[str, Tensor]:
    return {entry.name: entry.compute(raw) for entry in MAPS if isinstance(entry, ProbabilityMap)}


def blend_tiles(
    photo: np.ndarray,
    tile: tuple[int, int],
    overlap: float,
    segment: Callable[[Tensor], SegmentationBatch],
) -> dict[str, Any]:
    """The fields of a `Segmentation` for a photo (H, W, 3), from `segment` of each tile (1, 3, *tile).

    Tiles are blended on the host, and dropped. The novelty is their median, since a tile of sky may well be blank.
    """
    size, novelty, counts = photo.shape[:2], list[Tensor](), list[int]()
    tiling = Tiling(size, tile, overlap)

    def parts(images: Tensor) -> dict[str, Tensor]:
        found = segment(images)
        novelty.extend([found.novelty] if found.limits else [])
        counts.append(found.samples)
        return fetch(blended_parts(found))()

    tiles = track(tiling.cut(as_batch(photo)), "Segmenting tiles", len(tiling))
    blended = {name: x[0].numpy() for name, x in tiling.blend(map(parts, tiles)).items()}
    raw, labels = blended.pop(RAW), np.empty(size, np.int64)
    for rows in strips(size[0]):
        strip = torch.from_numpy(raw[None, :, rows])
        labels[rows] = strip.max(dim=1).indices[0]
        for name, values in probability_maps(strip).items():
            if name not in blended:
                blended[name] = np.empty(size, np.float32)
            blended[name][rows] = values[0]
    own = {"labels": labels, "probabilities": raw, "raw_probabilities": raw, "samples": min(counts)}
    return own | map_fields(blended) | {"photo_novelty": float(torch.cat(novelty).median()) if novelty else None}


def fading(tile: Tensor, side: int, overlap: float) -> Tensor:
    """The weights (side,) of a tile's pixels along one axis, of which the first `tile` lie in the photo."""
    places = torch.arange(side, dtype=torch.float32, device="cpu")
    from_edge, ramp = torch.minimum(places, tile - 1 - places) + 0.5, (tile * overlap).clamp(min=0.5)
    return (from_edge / ramp).clamp(0.0, 1.0).mul(math.pi / 2).sin().square()


def _windows(length: int, tile: int, overlap: float) -> list[tuple[slice, np.ndarray]]:
    """Evenly spaced tiles along one axis, each with its weights. At every pixel, the weights add up to 1."""
    tile = min(tile, length)
    count = 1 + int(np.ceil((length - tile) / max(1, tile * (1 - overlap))))
    places = [slice(start, start + tile) for start in np.linspace(0, length - tile, count).round().astype(int).tolist()]
    fade, total = fading(torch.tensor(float(tile), device="cpu"), tile, overlap).numpy(), np.zeros(length)
    for place in places:
        total[place] += fade
    return [(place, (fade / total[place]).astype(np.float32)) for place in places]
