"""The samples of a model that predicts in tiles, for photos that stay on the device."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from vision_uq.segmentation.calibration import temper
from vision_uq.segmentation.results import SegmentationBatch, map_fields
from vision_uq.segmentation.running import RunningSegmentation
from vision_uq.segmentation.tiling import RAW, Tiling, blended_parts, probability_maps


class RunningTiles:
    """As `RunningSegmentation`, from one of those for each tile. `content` is that of the whole photos."""

    def __init__(self, tiling: Tiling, tiles: Sequence[RunningSegmentation], content: Tensor | None) -> None:
        self._tiling, self._tiles, self._content = tiling, tiles, content

    def check(self, wanted: int) -> int:
        return self._tiles[0].check(wanted)

    def advance(self, count: int, tolerance: float | None = None) -> Self:
        for tile in self._tiles:
            tile.advance(count, tolerance).raw_probabilities()  # which folds the samples that wait, and frees them
        return self

    def sample(self, wanted: int, tolerance: float | None = None) -> Self:
        return self.advance(self.check(wanted), tolerance)

    def single_pass(self) -> "RunningTiles":
        return RunningTiles(self._tiling, [tile.single_pass() for tile in self._tiles], self._content)

    def raw_probabilities(self) -> Tensor:
        return self._tiling.blend({RAW: tile.raw_probabilities()} for tile in self._tiles)[RAW]

    def result(self) -> SegmentationBatch:
        results = [tile.result() for tile in self._tiles]
        first, blended = results[0], self._tiling.blend(map(blended_parts, results))
        novelty = median(torch.stack([x.novelty for x in results]) if first.limits else None)
        facts = {"samples": min(x.samples for x in results), "limits": first.limits, "calibration": first.calibration}
        return whole_result(blended, self._tiles[0].temperature, photo_novelty=novelty, content=self._content, **facts)


def median(novelty: Tensor | None) -> Tensor | None:
    """Over the tiles (N, B), in operators that ONNX has."""
    return None if novelty is None else novelty.sort(dim=0).values[(novelty.shape[0] - 1) // 2]


def whole_result(blended: dict[str, Tensor], temperature: float | None, **fields: Any) -> SegmentationBatch:
    """From the blend of `blended_parts`, and the result's `fields` that are no maps."""
    raw, maps = blended[RAW], {name: x for name, x in blended.items() if name != RAW}
    probabilities = temper(raw, temperature) if temperature else raw
    fields |= map_fields(maps | probability_maps(raw))
    return SegmentationBatch(raw.max(dim=1).indices, probabilities, raw, **fields)
