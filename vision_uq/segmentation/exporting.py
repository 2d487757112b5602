"""The stages of a segmentation model's ONNX file."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vision_uq.core.maps import ProbabilityMap
from vision_uq.exporting.stages import Stages, photo_as_batch
from vision_uq.sampling.statistics import entropy
from vision_uq.sampling.results import Classification
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.scaling import scale_maps
from vision_uq.segmentation import traced_tiling
from vision_uq.segmentation.calibration import SegmentationCalibration
from vision_uq.segmentation.decisions import ERROR_RATES, LEVELS
from vision_uq.segmentation.maps import MAPS
from vision_uq.segmentation.requests import Requests, recall_thresholds
from vision_uq.segmentation.running import temperature_of
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.segmentation.tiled import median, whole_result
from vision_uq.segmentation.tiling import RAW
from vision_uq.segmentation.unknown.content import content_of
from vision_uq.segmentation.unknown.limits import USUAL_RATES
from vision_uq.settings.commands import DecisionSettings


class SegmenterStages(Stages):
    model: Segmenter

    def __init__(self, model: Segmenter, samples: int) -> None:
        super().__init__(model, samples, embed=bool(model.limits))
        maps = (entry.name for entry in MAPS if entry.name != "unknown")
        self.outputs = ("labels", "probabilities", "raw_probabilities", *maps, "score")
        self._size = model.description.preprocessing.input_size
        self.facts = {"classes": model.classes, "colours": model.description.colours}
        if model.limits:
            self.outputs += ("unknown", "novelty", "familiar")
            self.facts["unknown_thresholds"] = {str(rate): model.limits.threshold(rate) for rate in USUAL_RATES}
        if model.tiled:
            self.tile_outputs = (
                "raw_probabilities",
                *(x.name for x in model.maps if not isinstance(x, ProbabilityMap)),
            )
            self.tile_outputs += ("novelty",) if model.limits else ()
        self._own_outputs, self._requests = self.outputs, Requests()
        if model.calibration:
            self.facts |= _thresholds(model.calibration, model.classes)

    def request(self, settings: DecisionSettings) -> None:
        """The quality figures come unasked, except for the intervals."""
        self._requests = replace(Requests.of(self.model, settings), area_level=settings.area_level)
        self.outputs = (*self._own_outputs, *self._requests.names)
        self.facts |= settings.decisions()

    def read(self, result: Any) -> dict[str, Tensor]:
        own = {name: getattr(result, name) for name in self._own_outputs}
        return own | self._requests.figures(result) | self._requests.masks(result)

    def cut(self, photo: Tensor) -> Tensor:
        return traced_tiling.cut(photo, self._size)

    def join(self, photo: Tensor, tiles: dict[str, Tensor]) -> Any:
        novelty, raw = tiles.pop("novelty")[:, None] if self.model.limits else None, tiles.pop("raw_probabilities")
        blended = traced_tiling.blend(torch.cat([*(x[:, None] for x in tiles.values()), raw], dim=1), photo.shape[:2])
        maps = {name: blended[None, index] for index, name in enumerate(tiles)} | {RAW: blended[None, len(tiles) :]}
        calibration, content = self.model.calibration, content_of(photo_as_batch(photo))
        facts = {"samples": self.samples, "limits": self.model.limits, "calibration": calibration, "content": content}
        return whole_result(maps, temperature_of(calibration, False), photo_novelty=median(novelty), **facts)

    def start(self, output: Tensor) -> list[Tensor]:
        return [torch.zeros(*leading, *self._size) for leading in (output.shape[:2], (1,), (1,))]

    def fold(self, statistics: list[Tensor], output: Tensor, count: Tensor) -> list[Tensor]:
        """Welford's update. The softmax is spelt out, since onnxruntime's would transpose every sample twice."""
        output = scale_maps(output.float(), self._size)
        (mean, squares, entropies), logits = statistics, output - output.amax(dim=1, keepdim=True)
        weights = logits.exp()
        total = weights.sum(dim=1, keepdim=True)
        p = weights / total
        shift = p - mean
        return [
            mean + shift / count,
            squares + (shift * shift).mean(dim=1) * (1 - 1 / count),
            entropies + total[:, 0].log() - (p * logits).sum(dim=1),
        ]

    def after(self, photo: Tensor, features: Features, statistics: list[Tensor]) -> Any:
        mean, squares, entropies = statistics
        total = entropy(mean, dim=1)
        information = (total - entropies / self.samples).clamp_min(0) * (self.samples > 1)
        found = Classification(mean.clamp(0, 1), total, information, squares / self.samples, (self.samples,))
        return self.model.summarise(found, photo_as_batch(photo), features=features)


def _thresholds(calibration: SegmentationCalibration, classes: tuple[str, ...]) -> dict[str, Any]:
    """For `raw_probabilities`, by level and then by class, so that a program can decide at several levels."""
    levels = [level for level in LEVELS if calibration.supports(level)]
    found = {
        "set_thresholds": {level: calibration.set_thresholds(level, classes) for level in levels},
        "recall_thresholds": {level: recall_thresholds(calibration, classes, level) for level in levels},
        "abstain_thresholds": {rate: calibration.keep_thresholds(rate) for rate in ERROR_RATES},
    }
    # JSON has no infinity, and no probability reaches 2.
    return {name: {str(key): x.clip(max=2).tolist() for key, x in own.items()} for name, own in found.items()}
