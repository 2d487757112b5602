"""All that an evaluation learns about a segmenter, in memory that does not grow with the frames."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vision_uq.core.tally import Tally
from vision_uq.data.dataset import Sample
from vision_uq.segmentation.decisions import ERROR_RATES, LEVELS, Abstention, SetCoverage
from vision_uq.segmentation.metrics import Ranking, SegmentationMetrics, ratio
from vision_uq.segmentation.results import MEASURES, Segmentation
from vision_uq.segmentation.segmenter import SegmenterDescription

SAMPLE_COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
# The curves against the number of samples read every third row and column, or they would cost more than sampling.
CURVE_STRIDE = 3
PERCENTILES = (0, 10, 25, 50, 75, 90)


class Estimator(Tally):
    """The metrics of one way to predict: as returned, without the temperature, and for classes hidden from training."""

    SUMS = ("metrics", "uncalibrated", "unknown")

    def __init__(self, classes: int, ignore_index: int, measures: tuple[str, ...]) -> None:
        self.metrics, self.uncalibrated = (SegmentationMetrics(classes, ignore_index) for _ in range(2))
        self.unknown: dict[str, Ranking] = {}
        self._measures, self._ignore_index = measures, ignore_index

    def add(self, result: Segmentation, sample: Sample) -> None:
        assert sample.mask is not None
        maps = {name: getattr(result, name) for name in self._measures}
        self.metrics.add(result.probabilities, sample.mask, maps)
        self.uncalibrated.add(result.raw_probabilities, sample.mask, {})
        if sample.unknown is not None:
            judged = sample.unknown | (sample.mask != self._ignore_index)
            if "mutual_information" in maps:
                maps["regional_information"] = result.regional_information
            for name, values in {"confidence": 1 - result.probabilities.max(axis=0), **maps}.items():
                self.unknown.setdefault(name, Ranking()).add(values[judged], sample.unknown[judged])

    def figures(self) -> dict[str, Any]:
        unknown = {name: ranking.detection() for name, ranking in self.unknown.items()}
        return {
            **self.metrics.figures(),
            "uncalibrated": self.uncalibrated.calibration_figures(),
            **({"unknown": unknown} if unknown else {}),
        }


class Overview(Tally):
    """Accuracy beside the model's own view of it, for one level of a stress test."""

    SUMS = ("_metrics", "_frames", "_sums")

    def __init__(self, classes: int, ignore_index: int) -> None:
        self._metrics, self._frames, self._sums = SegmentationMetrics(classes, ignore_index), 0, np.zeros(2)

    def add(self, result: Segmentation, sample: Sample) -> None:
        assert sample.mask is not None
        self._metrics.add(result.probabilities, sample.mask, {})
        self._frames += 1
        self._sums += [result.score, result.mutual_information.mean()]

    def figures(self) -> dict[str, float]:
        pixels, confidence, _ = self._metrics.reliability.sums.sum(axis=1)
        score, information = (self._sums / self._frames).tolist()
        own_view = {"confidence": float(ratio(confidence, pixels)), "score": score, "mutual_information": information}
        return {"frames": self._frames, **self._metrics.figures(), **own_view}


class SegmentationRecord(Tally):
    """Takes each frame's `Segmenter.progression` over `counts`."""

    SUMS = ("sampled", "single", "_by_samples", "_class_sums", "_sets", "_abstention")

    def __init__(self, model: SegmenterDescription, ignore_index: int, samples: int) -> None:
        self.classes, self.calibration, self._ignore_index = model.classes, model.calibration, ignore_index
        self.counts = [*(count for count in SAMPLE_COUNTS if count < samples), samples]
        classes = len(self.classes)
        self.sampled = Estimator(classes, ignore_index, tuple(MEASURES))
        self.single = Estimator(classes, ignore_index, ("entropy",))
        self._by_samples = {count: SegmentationMetrics(classes, ignore_index) for count in (0, *self.counts)}
        self._class_sums = {name: np.zeros(classes) for name in MEASURES}
        self._sets = [
            SetCoverage(self.classes, level, by_class)
            for by_class in (False, True)
            for level in LEVELS
            if model.calibration and model.calibration.supports(level, by_class)
        ]
        self._abstention = [Abstention(rate) for rate in ERROR_RATES if model.calibration]

    def add(self, progression: Iterator[Segmentation], sample: Sample) -> Segmentation:
        """Count one frame, and return its result with all the samples."""
        truth, sparse = sample.mask, np.s_[..., ::CURVE_STRIDE, ::CURVE_STRIDE]
        assert truth is not None
        for (count, metrics), result in zip(self._by_samples.items(), progression, strict=True):
            metrics.add(np.ascontiguousarray(result.raw_probabilities[sparse]), truth[sparse], {})
            if not count:
                self.single.add(result, sample)
        self.sampled.add(result, sample)
        known = truth != self._ignore_index
        for name, sums in self._class_sums.items():
            sums += np.bincount(truth[known], getattr(result, name)[known], len(sums))
        for sets in self._sets:
            sets.add(result, truth, self._ignore_index)
        for abstention in self._abstention:
            abstention.add(result, truth, self._ignore_index)
        return result

    def figures(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        confusion, calibration = self.sampled.metrics.confusion, self.calibration
        errors = self.sampled.metrics.rankings["confidence"].sparsification(1 - np.array(PERCENTILES) / 100)[0]
        return {
            **self.sampled.figures(),
            "iou": self._by_class(confusion.iou),
            "class_uncertainty": {
                name: self._by_class(ratio(sums, confusion.counts.sum(axis=1)))
                for name, sums in self._class_sums.items()
            },
            "confusion": confusion.counts.tolist(),
            "accuracy_above_percentile": dict(zip(map(str, PERCENTILES), (1 - errors).tolist(), strict=True)),
            "calibration": calibration and {"temperature": calibration.temperature, "frames": calibration.frames[0]},
            "prediction_sets": [sets.figures() for sets in self._sets],
            "abstention": [abstention.figures() for abstention in self._abstention],
            "by_samples": [{"samples": count, **metrics.figures()} for count, metrics in self._by_samples.items()],
            "single_pass": self.single.figures(),
            "baselines": {"commonest_class": confusion.of_commonest_class().figures()},
        }

    def _by_class(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.classes, values.tolist(), strict=True))
