"""The outputs of a segmenter's ONNX file."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vision_uq.core.sources import SampleSource
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.calibration.promises import UNREACHABLE
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration
from vision_uq.segmentation.evaluation.decisions import ERROR_RATES, LEVELS
from vision_uq.segmentation.inference.engine import Query
from vision_uq.segmentation.inference.estimates import MEAN, HeldEstimate
from vision_uq.segmentation.inference.finalising import finalise
from vision_uq.segmentation.inference.tiling import median_of_tiles
from vision_uq.segmentation.inference.traced_tiling import TracedTiling
from vision_uq.segmentation.inspection.inspector import Inspector
from vision_uq.segmentation.io.requests import Requests
from vision_uq.segmentation.segmenter import Segmenter, inference_of, takes_coarse_statistics
from vision_uq.segmentation.unknown.limits import USUAL_RATES
from vision_uq.settings.commands import ExportSettings


class SegmenterExport:
    """An `ExportPlan`. The quality figures come unasked, except for the intervals."""

    def __init__(self, model: Segmenter, settings: ExportSettings) -> None:
        self.model = model
        self._samples = settings.samples
        self._requests = replace(Requests.of(model, settings, settings.samples), area_level=settings.area_level)
        self._inspector = Inspector.of(model, settings.samples, settings.escapes, settings.false_rejects)
        inference = inference_of(model)
        self.embed = bool(inference.detector or inference.reference or inference.good_parts)
        self.metadata: dict[str, Any] = {"classes": model.classes, "colours": model.description.colours}
        self.metadata |= settings.decisions()
        if self._inspector:
            self.metadata |= self._inspector.metadata()
        if limits := model.description.limits:
            self.metadata["unknown_thresholds"] = {str(rate): limits.threshold(rate) for rate in USUAL_RATES}
        if calibration := model.calibration and model.calibration.for_samples(settings.samples):
            self.metadata |= _thresholds(calibration, model.classes)

    def cut(self, images: Tensor) -> Tensor | None:
        return self._tiling(images).cut(images) if self.model.tiled else None

    def traced_outputs(self, source: SampleSource, images: Tensor, tiles: Tensor | None) -> dict[str, Tensor]:
        model = self.model
        query = Query(self._samples, takes_coarse_statistics(model))
        inference = replace(inference_of(model), source=source)
        estimate = next(inference.whole_estimates(images if tiles is None else tiles, [query], seed=0))
        if tiles is not None:
            estimate = self._blended(estimate, images)
        return self._outputs(finalise(estimate, images, model.calibration, model.description.limits))

    def expected_outputs(self, images: Tensor, seed: int) -> dict[str, Tensor]:
        return self._outputs(self.model.predict_batch(images, self._samples, seed))

    def _outputs(self, result: SegmentationBatch) -> dict[str, Tensor]:
        maps = [name for name in result.maps if name != "unknown"]
        novelty = ["unknown", "novelty", "familiar"] if result.limits else []
        names = ["labels", "probabilities", "raw_probabilities", *maps, "score", *novelty]
        own = {name: getattr(result, name) for name in names}
        if result.calibration:
            own |= {"within_calibration": result.within_calibration, **self._photo_thresholds(result)}
        if self._inspector:
            own |= self._inspector.figures(result)
        return own | self._requests.figures(result) | self._requests.masks(result)

    def _photo_thresholds(self, result: SegmentationBatch) -> dict[str, Tensor]:
        """(B, levels, C): each photo's own, at the levels that the metadata list under the same names."""
        promises, classes = result.promises, self.model.classes
        levels = [level for level in LEVELS if promises.calibration.supports(level)]
        found = {
            "set_thresholds": [promises.set_thresholds(level, classes) for level in levels],
            "recall_thresholds": [promises.recall_thresholds(level, classes) for level in levels],
            "abstain_thresholds": [promises.keep_thresholds(rate) for rate in ERROR_RATES],
        }
        return {name: torch.stack(own, dim=1) for name, own in found.items() if own}

    def _tiling(self, images: Tensor) -> TracedTiling:
        return TracedTiling((images.shape[2], images.shape[3]), self.model.description.preprocessing.scaled_size)

    def _blended(self, of_tiles: HeldEstimate, images: Tensor) -> HeldEstimate:
        tiling, photos = self._tiling(images), images.shape[0]
        maps = of_tiles.scaled()
        channels = torch.cat([maps.pop(MEAN), *(x[:, None] for x in maps.values())], dim=1)
        mean, others = tiling.blend(channels, photos).split([of_tiles.classes, len(maps)], dim=1)
        tensors = {MEAN: mean} | {name: others[:, index] for index, name in enumerate(maps)}
        figures = {
            name: median_of_tiles(tiling.by_photo(x, photos).flatten(1, 2), dim=1)
            for name, x in of_tiles.figures.items()
        }
        return HeldEstimate(tensors, (images.shape[2], images.shape[3]), of_tiles.samples, figures)


def _thresholds(calibration: SegmentationCalibration, classes: tuple[str, ...]) -> dict[str, Any]:
    """Those of the calibration frames themselves, by level and then by class."""
    levels = [level for level in LEVELS if calibration.supports(level)]
    found = {
        "set_thresholds": {level: calibration.set_thresholds(level, classes) for level in levels},
        "recall_thresholds": {level: calibration.recall_thresholds(level, classes) for level in levels},
        "abstain_thresholds": {rate: calibration.keep_thresholds(rate) for rate in ERROR_RATES},
    }
    return {name: {str(key): x.clip(max=UNREACHABLE).tolist() for key, x in own.items()} for name, own in found.items()}
