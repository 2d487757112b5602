"""Running segmenters over labelled frames that they were not trained on, to fit the calibrations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vision_uq.core.pipeline import Batch, batches
from vision_uq.data.dataset import Dataset
from vision_uq.runtime.background import read_ahead
from vision_uq.segmentation.calibration.thresholds import ErrorCurves, SegmentationCalibration, is_too_few
from vision_uq.segmentation.evaluation.metrics import Truth
from vision_uq.segmentation.inference.engine import SINGLE_PASS, Inference, Query
from vision_uq.segmentation.inference.finalising import finalise
from vision_uq.segmentation.quality.calibration import QualityTally
from vision_uq.segmentation.results import SegmentationBatch
from vision_uq.segmentation.settings import SegmentationCalibrationSettings
from vision_uq.segmentation.unknown.limits import Limits, LimitsTally


@dataclass(frozen=True)
class Calibrations:
    """For the model's `own` statistics, for the coarse ones of `fast` if those are others, and for the unknown map."""

    own: SegmentationCalibration
    fast: SegmentationCalibration | None
    unknown: Limits | None


class _Errors:
    """What the frames say of the results for one query."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._curves: ErrorCurves | None = None
        self._quality = QualityTally(classes)
        self.samples = 0

    def add(self, result: SegmentationBatch, batch: Batch, truth: Truth, ignore_index: int) -> None:
        self.samples = result.samples
        self._quality.add(result.labels, result.class_sums(), result.class_sums(truth.known), truth, result._content)
        for sample, raw in zip(batch.samples, result.raw_probabilities, strict=True):
            assert sample.mask is not None
            curves = ErrorCurves.of_image(raw, sample.mask, ignore_index)
            self._curves = self._curves + curves if self._curves else curves

    def fit(self, abstain_by_class: bool) -> SegmentationCalibration:
        assert self._curves
        fitted = SegmentationCalibration.fit([self._curves], self.samples)
        return replace(fitted, abstain_by_class=abstain_by_class, quality=self._quality.fit(self.samples))


class Calibrator:
    """Gathers what frames say of the models that score them. All calibrations come from one series of samples.

    `coarse` says where the model takes its own statistics, as in `Query`.
    """

    def __init__(
        self, classes: Sequence[str], coarse: bool, settings: SegmentationCalibrationSettings, device: torch.device
    ) -> None:
        self._classes = classes
        self._coarse = coarse
        self._settings = settings
        self._device = device
        self._errors: dict[Query, _Errors] = {}
        self._unknown: LimitsTally | None = None

    def add(self, inference: Inference, frames: Dataset, title: str = "Calibrating") -> None:
        # The model says nothing finer than its own size, and a huge photo must not end a finished training.
        samples = map(inference.preprocessing.shrink_sample, read_ahead(frames, title))
        for batch in batches(samples, self._device):
            images = batch.images
            truth = Truth.of(batch.stacked("mask"), frames.ignore_index)
            self._errors = self._errors or {query: _Errors(self._classes) for query in self._queries(inference, images)}
            queries = list(self._errors)
            for query, estimate in zip(queries, inference.estimates(images, queries), strict=True):
                result = finalise(estimate, images)
                self._errors[query].add(result, batch, truth, frames.ignore_index)
                if "unknown" in result.maps:
                    self._unknown = self._unknown or LimitsTally()
                    self._unknown.add(result.maps["unknown"], truth.known, result.novelty)

    def fit(self) -> Calibrations:
        fitted = {coarse: self._fit(coarse) for coarse in {query.coarse for query in self._errors}}
        fast = None if self._coarse else fitted.get(True, fitted[False])
        return Calibrations(fitted[self._coarse], fast, self._unknown.limits() if self._unknown else None)

    def _queries(self, inference: Inference, images: Tensor) -> list[Query]:
        """The single pass, one sample and all samples, for each size of statistics that the model can be asked for."""
        inputs = inference.first_input(images)
        samples = inference.source.start(inputs)
        count = samples.count(self._settings.samples)
        has_fast = not self._coarse and samples.single_pass().shape[2:] != inputs.shape[2:]
        return [
            Query(number, coarse, with_detector=(number, coarse) == (count, self._coarse))
            for number in (SINGLE_PASS, *([1] if is_too_few(1, count) else []), count)
            for coarse in (self._coarse, *([True] if has_fast else []))
        ]

    def _fit(self, coarse: bool) -> SegmentationCalibration:
        by_class = self._settings.abstain_by_class
        single, *few, full = (errors.fit(by_class) for query, errors in self._errors.items() if query.coarse == coarse)
        return replace(
            full,
            single_pass_temperature=single.temperature,
            single_pass_quality=single.quality,
            one_sample=few[0] if few else None,
        )
