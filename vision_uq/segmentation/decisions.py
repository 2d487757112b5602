"""How prediction sets and abstention fare on labelled frames. `raw` is the samples' mean (B, C, H, W)."""

import warnings
from typing import Any

import torch
from torch import Tensor

from vision_uq.core.tally import Sum, Tally
from vision_uq.runtime.devices import to_device
from vision_uq.runtime.errors import VisionUQWarning
from vision_uq.segmentation.calibration import SegmentationCalibration
from vision_uq.segmentation.metrics import Truth, ratio

LEVELS = (0.9, 0.95, 0.99)
ERROR_RATES = (0.01, 0.02, 0.05)


class SetCoverage(Tally):
    """Coverage and size of the sets at one level. Each image counts once, as in the guarantee."""

    SUMS = ("_covered", "_frames", "_size", "_short")

    def __init__(
        self, calibration: SegmentationCalibration, classes: tuple[str, ...], level: float, by_class: bool = False
    ) -> None:
        self._classes, self._level, self._by_class = classes, level, by_class
        # The figures show a class that is not covered.
        with warnings.catch_warnings(action="ignore", category=VisionUQWarning):
            self._thresholds = torch.tensor(calibration.set_thresholds(level, classes, by_class), dtype=torch.float32)
        # For all pixels, and then for each class: the sum of the images' coverage, and the images that had any.
        self._covered, self._frames = Sum(1 + len(classes)), Sum(1 + len(classes))
        self._size, self._short = Sum(), Sum()

    def add(self, raw: Tensor, labels: Tensor, truth: Truth) -> None:
        sets = (raw >= to_device(self._thresholds, raw.device)[:, None, None]).scatter_(1, labels[:, None], True)
        covered, pixels = (
            torch.cat([sums.sum(dim=1, keepdim=True), sums], dim=1)
            for sums in (truth.class_sums(len(self._classes), x) for x in (truth.pick(sets), truth.known))
        )
        sizes = sets.view(torch.uint8).sum(dim=1, dtype=torch.uint8).mul_(truth.known).sum(dim=(1, 2))
        self._covered.add((covered / pixels.clamp_min(1)).sum(dim=0))
        self._frames.add((pixels > 0).sum(dim=0))
        self._size.add((sizes / pixels[:, 0].clamp_min(1)).sum())
        self._short.add((covered[:, 0] < self._level * pixels[:, 0]).sum())

    def figures(self) -> dict[str, Any]:
        overall, *by_class = ratio(self._covered.value, frames := self._frames.value).tolist()
        return {
            "level": self._level,
            "by_class": self._by_class,
            "coverage": overall,
            "classes_a_pixel": float(ratio(self._size.value, frames[0])),
            "frames_under_level": float(ratio(self._short.value, frames[0])),
            "class_coverage": dict(zip(self._classes, by_class, strict=True)),
        }


class Abstention(Tally):
    """What is left, over all labelled pixels, after abstaining for one error rate."""

    SUMS = ("_counts",)

    def __init__(self, calibration: SegmentationCalibration, error_rate: float) -> None:
        self._error_rate, self._counts = error_rate, Sum(3)
        self._thresholds = torch.from_numpy(calibration.keep_thresholds(error_rate))

    def add(self, raw: Tensor, labels: Tensor, truth: Truth) -> None:
        kept = truth.known & (raw.gather(1, labels[:, None])[:, 0] >= to_device(self._thresholds, raw.device)[labels])
        self._counts.add(torch.stack([truth.known, kept, kept & (labels != truth.labels)]).sum(dim=(1, 2, 3)))

    def figures(self) -> dict[str, Any]:
        kept, error_rate = ratio(self._counts.value[1:], self._counts.value[:-1]).tolist()
        return {"asked": self._error_rate, "error_rate": error_rate, "kept": kept}
