"""How prediction sets and abstention fare on labelled frames. `raw` is the samples' mean (B, C, H, W)."""

from typing import Any

import torch
from torch import Tensor

from vision_uq.runtime.devices import to_device, with_float64
from vision_uq.segmentation.batch import SegmentationBatch, classes_reaching
from vision_uq.segmentation.calibration.promises import Promises
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration
from vision_uq.segmentation.evaluation.metrics import Truth, ratio
from vision_uq.segmentation.evaluation.tally import Sum, Tally
from vision_uq.segmentation.quality.scoring import foreground

LEVELS = (0.9, 0.95, 0.99)
ERROR_RATES = (0.01, 0.02, 0.05)
# Those that the calls take by default.
SET_LEVEL, ERROR_RATE = 0.95, 0.02


class SetCoverage(Tally):
    """Coverage and size of the sets at one level. Each image counts once, as in the guarantee.

    `by_class` is what `prediction_set` is given, and `default` says that these are the sets which it gives unasked.
    """

    SUMS = ("_covered", "_frames", "_size", "_short")

    def __init__(self, classes: tuple[str, ...], level: float, by_class: bool, default: bool) -> None:
        self._classes = classes
        self._level = level
        self._by_class = by_class
        self._default = default
        # For all pixels, for the foreground, and for each class: the sum of the images' coverage, and their number.
        self._covered = Sum(2 + len(classes))
        self._frames = Sum(2 + len(classes))
        self._size = Sum()
        self._short = Sum()

    def thresholds(self, promises: Promises) -> Tensor:
        """(B, C)."""
        return promises.set_thresholds(self._level, self._classes, None if self._default else self._by_class)

    def count(self, raw: Tensor, labels: Tensor, truth: Truth, thresholds: Tensor) -> Tensor:
        """(B, C + 1) for a part of each image: the covered pixels of each class, and the sum of the sets' sizes."""
        sets = classes_reaching(thresholds, raw, labels)
        sizes = sets.view(torch.uint8).sum(dim=1, dtype=torch.uint8).mul_(truth.known).sum(dim=(1, 2))
        return torch.cat([truth.class_sums(len(self._classes), truth.pick(sets)), sizes[:, None]], dim=1)

    def add(self, counts: Tensor, truth: Truth) -> None:
        """From the sum of `count` over all parts of the images."""
        sizes = counts[:, -1]
        counted = to_device(torch.tensor(foreground(self._classes)), counts.device)
        covered, pixels = (
            torch.cat([sums.sum(dim=1, keepdim=True), sums[:, counted].sum(dim=1, keepdim=True), sums], dim=1)
            for sums in (counts[:, :-1], truth.class_sums(len(self._classes)))
        )
        self._covered.add((covered / pixels.clamp_min(1)).sum(dim=0))
        self._frames.add((pixels > 0).sum(dim=0))
        self._size.add((sizes / pixels[:, 0].clamp_min(1)).sum())
        self._short.add((covered[:, 0] < self._level * pixels[:, 0]).sum())

    def figures(self) -> dict[str, Any]:
        overall, of_foreground, *by_class = ratio(self._covered.value, frames := self._frames.value).tolist()
        return {
            "level": self._level,
            "by_class": self._by_class,
            "default": self._default,
            "coverage": overall,
            "foreground_coverage": of_foreground,
            "classes_a_pixel": float(ratio(self._size.value, frames[0])),
            "frames_under_level": float(ratio(self._short.value, frames[0])),
            "class_coverage": dict(zip(self._classes, by_class, strict=True)),
            "class_frames": dict(zip(self._classes, frames[2:].astype(int).tolist(), strict=True)),
        }


def sets_to_score(calibration: SegmentationCalibration, classes: tuple[str, ...]) -> list[SetCoverage]:
    """Over all pixels and by class, at each of the `LEVELS` that the calibration supports."""
    return [
        SetCoverage(classes, level, by_class, default=by_class == calibration.sets_by_class)
        for by_class in (False, True)
        for level in LEVELS
        if calibration.supports(level, by_class and not calibration.sets_by_class)
    ]


class Abstention(Tally):
    """What is left, over all labelled pixels, after abstaining for one error rate."""

    SUMS = ("_counts",)

    def __init__(self, error_rate: float) -> None:
        self._error_rate = error_rate
        self._counts = Sum(3)

    def add(self, result: SegmentationBatch, truth: Truth) -> None:
        kept = truth.known & ~with_float64(result.abstain(self._error_rate))
        labels = with_float64(result.labels)
        self._counts.add(torch.stack([truth.known, kept, kept & (labels != truth.labels)]).sum(dim=(1, 2, 3)))

    def figures(self) -> dict[str, Any]:
        kept, error_rate = ratio(self._counts.value[1:], self._counts.value[:-1]).tolist()
        return {"asked": self._error_rate, "error_rate": error_rate, "kept": kept}
