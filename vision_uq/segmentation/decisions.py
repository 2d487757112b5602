"""How prediction sets and abstention fare on labelled frames."""

import warnings
from typing import Any

import numpy as np

from vision_uq.core.tally import Tally
from vision_uq.runtime.errors import VisionUQWarning
from vision_uq.segmentation.metrics import ratio
from vision_uq.segmentation.results import Segmentation

LEVELS = (0.9, 0.95, 0.99)
ERROR_RATES = (0.01, 0.02, 0.05)


class SetCoverage(Tally):
    """Coverage and size of the sets at one level. Each image counts once, as in the guarantee."""

    SUMS = ("_covered", "_frames", "_size", "_short")

    def __init__(self, classes: tuple[str, ...], level: float, by_class: bool = False) -> None:
        self._classes, self._level, self._by_class = classes, level, by_class
        # For all pixels, and then for each class: the sum of the images' coverage, and the images that had any.
        self._covered, self._frames = np.zeros(1 + len(classes)), np.zeros(1 + len(classes))
        self._size, self._short = 0.0, 0

    def add(self, result: Segmentation, truth: np.ndarray, ignore_index: int) -> None:
        known = np.flatnonzero(truth != ignore_index)
        if not known.size:
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", VisionUQWarning)  # the figures show a class that is not covered
            sets = result.prediction_set(self._level, self._by_class).reshape(len(self._classes), -1)
        truth = truth.ravel()[known]
        covered, pixels = (np.bincount(truth, weights, len(sets)) for weights in (sets[truth, known], None))
        covered, pixels = np.r_[covered.sum(), covered], np.r_[pixels.sum(), pixels]
        self._covered += covered / pixels.clip(min=1)
        self._frames += pixels > 0
        self._size += float(sets.sum(axis=0, dtype=np.uint8)[known].mean())
        self._short += int(covered[0] < self._level * pixels[0])

    def figures(self) -> dict[str, Any]:
        overall, *by_class = ratio(self._covered, self._frames).tolist()
        return {
            "level": self._level,
            "by_class": self._by_class,
            "coverage": overall,
            "classes_a_pixel": float(ratio(self._size, self._frames[0])),
            "frames_under_level": float(ratio(self._short, self._frames[0])),
            "class_coverage": dict(zip(self._classes, by_class, strict=True)),
        }


class Abstention(Tally):
    """What is left, over all labelled pixels, after abstaining for one error rate."""

    SUMS = ("_counts",)

    def __init__(self, error_rate: float) -> None:
        self._error_rate, self._counts = error_rate, np.zeros(3, np.int64)

    def add(self, result: Segmentation, truth: np.ndarray, ignore_index: int) -> None:
        known = truth != ignore_index
        kept = known & ~result.abstain(self._error_rate)
        self._counts += [np.count_nonzero(x) for x in (known, kept, kept & (result.labels != truth))]

    def figures(self) -> dict[str, Any]:
        kept, error_rate = ratio(self._counts[1:], self._counts[:-1]).tolist()
        return {"asked": self._error_rate, "error_rate": error_rate, "kept": kept}
