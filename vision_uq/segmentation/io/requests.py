"""The decisions that `predict` and `export` are asked for, checked against a model's calibration."""

from dataclasses import dataclass

from torch import Tensor

from vision_uq.runtime.errors import warn
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.calibration.levels import USUAL_LEVEL
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration, not_calibrated, not_calibrated_for
from vision_uq.segmentation.quality.scoring import foreground
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.settings.commands import DecisionSettings


@dataclass(frozen=True, eq=False)
class Requests:
    """`sets` and `recall` are levels. Only the `recall_classes` had calibration frames enough for theirs."""

    classes: tuple[str, ...]
    sets: float | None = None
    recall: float | None = None
    recall_classes: tuple[int, ...] = ()
    error_rate: float | None = None
    quality: bool = False
    area_level: float | None = None

    @classmethod
    def of(cls, model: Segmenter, settings: DecisionSettings, samples: int) -> "Requests":
        """What the calibration cannot give for this many samples is an error now, before the long part."""
        classes = model.classes
        calibration = model.calibration and model.calibration.for_samples(samples)
        if calibration is None:
            if settings.decisions():
                raise not_calibrated_for(samples) if model.calibration else not_calibrated()
            return cls(classes)
        if settings.sets is not None:
            calibration.set_thresholds(settings.sets, classes)
        if settings.abstain is not None:
            calibration.keep_thresholds(settings.abstain)
        supported: tuple[int, ...] = ()
        if settings.recall is not None:
            supported = recall_classes(calibration, classes, settings.recall)
            lacking = [index for index in foreground(classes) if index not in supported]
            if not supported:
                calibration.require_examples(settings.recall, lacking, classes, "Recall masks")
            if names := ", ".join(classes[index] for index in lacking):
                warn(f"Too few calibration frames hold {names} for a recall mask at level {settings.recall}.")
        if (level := settings.area_level) is not None:
            if not calibration.quality:
                raise not_calibrated("for expected Dice and areas")
            calibration.quality.areas.require(level)
        elif calibration.quality and calibration.quality.areas.supports(USUAL_LEVEL):
            level = USUAL_LEVEL
        return cls(
            classes, settings.sets, settings.recall, supported, settings.abstain, bool(calibration.quality), level
        )

    def figures(self, result: SegmentationBatch) -> dict[str, Tensor]:
        """`expected_quality` (B,), `expected_dice` (B, C) and `area_intervals` (B, C, 2), as far as there are any."""
        if not self.quality:
            return {}
        found = result.assessment
        areas = {"area_intervals": found.area_intervals(self.area_level)} if self.area_level else {}
        return {"expected_quality": found.quality, "expected_dice": found.dice, **areas}

    def masks(self, result: SegmentationBatch) -> dict[str, Tensor]:
        """Boolean `prediction_set` and `recall_mask` (B, C, H, W) and `abstain` (B, H, W), if they were asked for."""
        masks = {}
        if self.sets is not None:
            masks["prediction_set"] = result.classes_from(result.promises.set_thresholds(self.sets, self.classes))
        if self.recall is not None:
            masks["recall_mask"] = result.classes_from(result.promises.recall_thresholds(self.recall, self.classes))
        if self.error_rate is not None:
            masks["abstain"] = result.abstain(self.error_rate)
        return masks


def recall_classes(calibration: SegmentationCalibration, classes: tuple[str, ...], level: float) -> tuple[int, ...]:
    """The classes, background aside, that enough calibration frames hold for a recall mask at this level."""
    return tuple(index for index in calibration.supported_classes(level) if index in foreground(classes))
