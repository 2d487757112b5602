"""A calibration as it holds for each photo of a batch: wider for a harder photo, and widest outside its range."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import fetch, to_device
from vision_uq.segmentation.calibration.premise import Measures
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration, not_calibrated, not_calibrated_for
from vision_uq.segmentation.quality.calibration import Assessment
from vision_uq.segmentation.quality.sums import ClassSums

# No probability reaches this threshold, and unlike infinity it can be interpolated and written as JSON.
UNREACHABLE = 2.0


@dataclass(frozen=True, eq=False)
class Promises:
    """For results of this many `samples`, where 0 is one pass with dropout off.

    `within` (B,) and `weights` (B, stages) are those of `Premise.place`. No stage may promise more than an easier one.
    So each photo's sets hold those of the calibration frames' own thresholds, and keep their guarantee.
    """

    fitted: SegmentationCalibration
    samples: int
    within: Tensor
    weights: Tensor

    @classmethod
    def of(cls, fitted: SegmentationCalibration, samples: int, photos: Measures) -> "Promises":
        if fitted.premise is None:
            ones = torch.ones_like(photos.doubt)
            return cls(fitted, samples, ones > 0, ones[:, None])
        return cls(fitted, samples, *fitted.premise.place(photos))

    @property
    def calibration(self) -> SegmentationCalibration:
        """That which holds for this number of samples."""
        if (calibration := self.fitted.for_samples(self.samples)) is None:
            raise not_calibrated_for(self.samples)
        return calibration

    @property
    def temperature(self) -> Tensor:
        """(B, 1, 1, 1)."""
        return self._interpolated(self.fitted.temperatures_for(self.samples)[:, None])[:, :, None, None]

    def set_thresholds(self, level: float, classes: Sequence[str], by_class: bool | None = None) -> Tensor:
        """(B, C): a class joins a pixel's set from this raw probability on."""
        return self._falling([stage.set_thresholds(level, classes, by_class) for stage in self.calibration.stages])

    def class_thresholds(self, level: float) -> Tensor:
        """(B, C): the thresholds that hold each class to the level, the background too."""
        return self._falling([stage.class_thresholds(level) for stage in self.calibration.stages])

    def recall_thresholds(self, level: float, classes: Sequence[str]) -> Tensor:
        """(B, C): a pixel joins a class's recall mask from this raw probability on."""
        return self._falling([stage.recall_thresholds(level, classes) for stage in self.calibration.stages])

    def keep_thresholds(self, error_rate: float, by_class: bool | None = None) -> Tensor:
        """(B, C): a pixel with this label is kept from this raw top probability on."""
        by_stage = [stage.keep_thresholds(error_rate, by_class) for stage in self.calibration.stages]
        own = self._interpolated(np.maximum.accumulate(by_stage).clip(max=UNREACHABLE))
        return own.masked_fill(~self.within[:, None], UNREACHABLE)

    def assess(self, sums: ClassSums) -> Assessment:
        if not (quality := self.calibration.quality):
            raise not_calibrated("for expected Dice and areas")
        dice_gain, area_gain = self._interpolated(np.array([quality.dice_gains, quality.area_gains]).T).unbind(dim=1)
        return quality.assess(sums.unbiased(max(1, self.samples)), self.within, dice_gain, area_gain)

    def on_host(self) -> "Promises":
        found = fetch({"within": self.within, "weights": self.weights})()
        return replace(self, within=found["within"], weights=found["weights"])

    def _falling(self, by_stage: list[np.ndarray]) -> Tensor:
        own = self._interpolated(np.minimum.accumulate(by_stage).clip(max=UNREACHABLE))
        return own.masked_fill(~self.within[:, None], 0.0)

    def _interpolated(self, by_stage: np.ndarray) -> Tensor:
        """From (stages, N) to (B, N). A matrix product would lose digits on a GPU that rounds it to TF32."""
        values = to_device(torch.tensor(by_stage.tolist()), self.weights.device)
        return (self.weights[:, :, None] * values).sum(dim=1)
