"""Segmenting a photo at its own scale, in overlapping tiles of the size that the model was trained at."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch

from vision_uq.core.maps import ProbabilityMap
from vision_uq.data.preprocessing import as_batch
from vision_uq.runtime.devices import fetch
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.progress import track
from vision_uq.segmentation.calibration import temper
from vision_uq.segmentation.maps import MAPS, map_named
from vision_uq.segmentation.results import Segmentation, SegmentationBatch, map_fields

# Whole-image arithmetic goes through this many rows at a time, so that it makes no large copy.
STRIP = 64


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
        for rows in _strips(result.shape[1]):
            result[:, rows] = temper(torch.from_numpy(self.raw_probabilities[:, rows]), self.calibration.temperature, 0)
        return result


def blend_tiles(
    photo: np.ndarray,
    tile: tuple[int, int],
    overlap: float,
    segment: Callable[[torch.Tensor], SegmentationBatch],
) -> dict[str, Any]:
    """The fields of a `Segmentation` for a photo (H, W, 3), from `segment` of each tile (1, 3, *tile).

    A tile's weight fades towards its edges. Labels and each `ProbabilityMap` come from the blended probabilities.
    The novelty is the tiles' median, since a tile of sky may well be blank.
    """
    if not 0 <= overlap <= 0.75:
        raise ConfigError(f"overlap is a share of a tile's side, from 0 to 0.75, not {overlap}.")
    size, blended, novelty = photo.shape[:2], dict[str, np.ndarray](), list[torch.Tensor]()
    windows = list(product(*(_windows(*pair, overlap) for pair in zip(size, tile, strict=True))))
    for (rows, down), (columns, across) in track(windows, "Segmenting tiles"):
        # A photo that is narrower than a tile is mirrored out to it, which keeps its scale.
        margins = [(0, tile[0] - len(down)), (0, tile[1] - len(across)), (0, 0)]
        found = segment(as_batch(np.pad(photo[rows, columns], margins, "symmetric")))
        parts = {name: x for name, x in found.maps.items() if not isinstance(map_named(name), ProbabilityMap)}
        novelty += [found.novelty] if found.limits else []
        for name, part in fetch(parts | {"raw": found.raw_probabilities})().items():
            if name not in blended:
                blended[name] = np.zeros((*part.shape[1:-2], *size), np.float32)
            blended[name][..., rows, columns] += part[0, ..., : len(down), : len(across)].numpy() * np.outer(
                down, across
            )
    raw, labels = blended.pop("raw"), np.empty(size, np.int64)
    computed = [entry for entry in MAPS if isinstance(entry, ProbabilityMap)]
    blended |= {entry.name: np.empty(size, np.float32) for entry in computed}
    for rows in _strips(size[0]):
        strip = torch.from_numpy(raw[None, :, rows])
        labels[rows] = strip.max(dim=1).indices[0]
        for entry in computed:
            blended[entry.name][rows] = entry.compute(strip)[0]
    own = {"labels": labels, "probabilities": raw, "raw_probabilities": raw, "samples": found.samples}
    return own | map_fields(blended) | {"photo_novelty": float(torch.cat(novelty).median()) if novelty else None}


def _windows(length: int, tile: int, overlap: float) -> list[tuple[slice, np.ndarray]]:
    """Evenly spaced tiles along one axis, each with its weights. At every pixel, the weights add up to 1."""
    tile = min(tile, length)
    count = 1 + int(np.ceil((length - tile) / max(1, tile * (1 - overlap))))
    places = [slice(start, start + tile) for start in np.linspace(0, length - tile, count).round().astype(int).tolist()]
    from_edge = np.minimum(np.arange(tile), np.arange(tile)[::-1]) + 0.5
    fade = np.sin(np.pi / 2 * np.minimum(1, from_edge / max(0.5, overlap * tile))) ** 2
    total = np.zeros(length)
    for place in places:
        total[place] += fade
    return [(place, (fade / total[place]).astype(np.float32)) for place in places]


def _strips(height: int) -> list[slice]:
    return [slice(top, top + STRIP) for top in range(0, height, STRIP)]
