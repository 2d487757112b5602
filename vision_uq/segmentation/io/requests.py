"""The decisions that `predict` and `export` are asked for, checked against a model's calibration."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from vision_uq.runtime.errors import warn
from vision_uq.segmentation.calibration.levels import USUAL_LEVEL, frames_needed
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration, not_calibrated, not_calibrated_for
from vision_uq.segmentation.quality.scoring import foreground
from vision_uq.segmentation.results import SegmentationBatch
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.settings.commands import DecisionSettings


@dataclass(frozen=True, eq=False)
class Requests:
    """`sets` and `recall` are thresholds (C,). Only the `recall_classes` had calibration frames enough for theirs."""

    sets: np.ndarray | None = None
    recall: np.ndarray | None = None
    recall_classes: tuple[int, ...] = ()
    error_rate: float | None = None
    quality: bool = False
    area_level: float | None = None

    @classmethod
    def of(cls, model: Segmenter, settings: DecisionSettings, samples: int) -> "Requests":
        """What the calibration cannot give for this many samples is an error now, before the long part."""
        calibration = model.calibration and model.calibration.for_samples(samples)
        if calibration is None:
            if settings.decisions():
                raise not_calibrated_for(samples) if model.calibration else not_calibrated()
            return cls()
        sets = None if settings.sets is None else calibration.set_thresholds(settings.sets, model.classes)
        if settings.abstain is not None:
            calibration.keep_thresholds(settings.abstain)
        recall, supported = None, tuple[int, ...]()
        if settings.recall is not None:
            recall = recall_thresholds(calibration, model.classes, settings.recall)
            supported = recall_classes(calibration, model.classes, settings.recall)
            lacking = [index for index in foreground(model.classes) if index not in supported]
            if not supported:
                calibration.recall_threshold(settings.recall, lacking[0], model.classes[lacking[0]])
            if names := ", ".join(model.classes[index] for index in lacking):
                warn(f"Too few calibration frames hold {names} for a recall mask at level {settings.recall}.")
        if (level := settings.area_level) is not None:
            if not calibration.quality:
                raise not_calibrated("for expected Dice and areas")
            calibration.quality.areas.margins(level)
        elif calibration.quality and calibration.quality.areas.supports(USUAL_LEVEL):
            level = USUAL_LEVEL
        return cls(sets, recall, supported, settings.abstain, bool(calibration.quality), level)

    def figures(self, result: SegmentationBatch) -> dict[str, Tensor]:
        """`expected_quality` (B,), `expected_dice` (B, C) and `area_intervals` (B, C, 2), as far as there are any."""
        if not self.quality:
            return {}
        found = result.assessment
        areas = {"area_intervals": found.area_intervals(self.area_level)} if self.area_level else {}
        return {"expected_quality": found.quality, "expected_dice": found.dice, **areas}

    def masks(self, result: SegmentationBatch) -> dict[str, Tensor]:
        """Boolean `prediction_set` and `recall_mask` (B, C, H, W) and `abstain` (B, H, W), if they were asked for."""
        wanted = {"prediction_set": self.sets, "recall_mask": self.recall}
        masks = {name: result.classes_from(x) for name, x in wanted.items() if x is not None}
        return masks | ({} if self.error_rate is None else {"abstain": result.abstain(self.error_rate)})


def recall_classes(calibration: SegmentationCalibration, classes: tuple[str, ...], level: float) -> tuple[int, ...]:
    """The classes, background aside, that enough calibration frames hold for a recall mask at this level."""
    return tuple(index for index in foreground(classes) if calibration.frames[1 + index] >= frames_needed(level))


def recall_thresholds(calibration: SegmentationCalibration, classes: tuple[str, ...], level: float) -> np.ndarray:
    """(C,). The background's is infinite. A class that too few calibration frames hold may be anywhere, so it has 0."""
    thresholds = np.full(len(classes), math.inf)
    thresholds[list(foreground(classes))] = 0
    for index in recall_classes(calibration, classes, level):
        thresholds[index] = calibration.recall_threshold(level, index, classes[index])
    return thresholds
