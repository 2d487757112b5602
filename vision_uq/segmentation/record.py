"""All that an evaluation learns about a segmenter, in memory that does not grow with the frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.maps import ProbabilityMap
from vision_uq.core.tally import Sum, Tally
from vision_uq.runtime.devices import with_float64
from vision_uq.segmentation.decisions import ERROR_RATES, LEVELS, Abstention, SetCoverage
from vision_uq.segmentation.metrics import Reliability, SegmentationMetrics, Truth, ratio
from vision_uq.segmentation.results import SegmentationBatch
from vision_uq.segmentation.running import RunningSegmentation
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.segmentation.tiled import RunningTiles
from vision_uq.segmentation.unknown.metrics import Detection, FalseAlarms

SAMPLE_COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
# The curves against the number of samples read every third row and column, or they would cost more than sampling.
CURVE_STRIDE = 3
PERCENTILES = (0, 10, 25, 50, 75, 90)


class Estimator(Tally):
    """The metrics of one way to predict: as returned, without the temperature, and for classes hidden from training."""

    SUMS = ("metrics", "uncalibrated", "unknown")

    def __init__(self, classes: int, ignore_index: int, measures: Sequence[str]) -> None:
        self.metrics, self.uncalibrated, self._measures = (
            SegmentationMetrics(classes, ignore_index),
            Reliability(),
            measures,
        )
        self.unknown = Detection()

    def add(self, result: SegmentationBatch, truth: Truth) -> Tensor:
        """Return each image's confusion (B, C, C)."""
        labels, probabilities, raw = map(with_float64, (result.labels, result.probabilities, result.raw_probabilities))
        maps = {name: with_float64(result.maps[name]) for name in self._measures}
        confusion = self.metrics.add(probabilities, truth, maps, labels)
        self.uncalibrated.add(raw, labels, truth)
        if truth.unknown is not None:
            self.unknown.add(probabilities, maps, truth.unknown, truth.unknown | truth.known)
        return confusion

    def figures(self) -> dict[str, Any]:
        unknown = self.unknown.figures()
        return {
            **self.metrics.figures(),
            "uncalibrated": self.uncalibrated.figures(),
            **({"unknown": unknown} if unknown else {}),
        }


class Overview(Tally):
    """Accuracy beside the model's own view of it, for one level of a stress test."""

    SUMS = ("_metrics", "_frames", "_sums")

    def __init__(self, classes: int, ignore_index: int) -> None:
        self._metrics, self._frames, self._sums = SegmentationMetrics(classes, ignore_index), 0, Sum(2)

    def add(self, result: SegmentationBatch, truth: Truth, rows: slice = slice(None)) -> None:
        """Count these rows of a batch."""
        own_view = torch.stack([result.score, result.mutual_information.mean(dim=(1, 2))], dim=1)[rows]
        self._metrics.add(with_float64(result.probabilities[rows]), Truth(truth.labels[rows], truth.known[rows]), {})
        self._frames += len(own_view)
        self._sums.add(with_float64(own_view).sum(dim=0, dtype=torch.float64))

    def figures(self) -> dict[str, float]:
        pixels, confidence, _ = self._metrics.reliability.sums.sum(axis=1)
        score, information = (self._sums.value / self._frames).tolist()
        own_view = {"confidence": float(ratio(confidence, pixels)), "score": score, "mutual_information": information}
        return {"frames": self._frames, **self._metrics.figures(), **own_view}


class SegmentationRecord(Tally):
    """Draws each batch's samples, and scores the single pass, several numbers of samples, and all of them."""

    SUMS = ("sampled", "single", "_by_samples", "_class_sums", "_sets", "_abstention", "_alarms")

    def __init__(self, model: Segmenter, ignore_index: int, samples: int) -> None:
        classes, calibration, maps = model.classes, model.calibration, model.maps
        self.classes, self.calibration, self._ignore_index, self._wanted = classes, calibration, ignore_index, samples
        self.sampled = Estimator(len(classes), ignore_index, [entry.name for entry in maps])
        self.single = Estimator(len(classes), ignore_index, [x.name for x in maps if isinstance(x, ProbabilityMap)])
        self._by_samples: dict[int, SegmentationMetrics] = {}
        self._class_sums = {entry.name: Sum(len(classes)) for entry in maps}
        self._sets = [
            SetCoverage(calibration, classes, level, by_class)
            for by_class in (False, True)
            for level in LEVELS
            if calibration and calibration.supports(level, by_class)
        ]
        self._abstention = [Abstention(calibration, rate) for rate in ERROR_RATES if calibration]
        self._alarms = [FalseAlarms(model.limits, classes)] if model.limits else []

    def add(self, running: RunningSegmentation | RunningTiles, truth: Truth) -> list[tuple[SegmentationBatch, Tensor]]:
        """Return the batch's result and each image's confusion (B, C, C): with all the samples, and of one pass."""
        samples, single = running.check(self._wanted), running.single_pass().result()
        single_confusion = self.single.add(single, truth)
        self._add_to_curve(0, single.raw_probabilities, truth)
        for count in (count for count in SAMPLE_COUNTS if count < samples):
            self._add_to_curve(count, running.advance(count).raw_probabilities(), truth)
        result = running.advance(samples).result()
        self._add_to_curve(samples, result.raw_probabilities, truth)
        for name, sums in self._class_sums.items():
            sums.add(truth.class_sums(len(self.classes), with_float64(result.maps[name])).sum(dim=0))
        raw, labels = with_float64(result.raw_probabilities), with_float64(result.labels)
        for sets in self._sets:
            sets.add(raw, labels, truth)
        for abstention in self._abstention:
            abstention.add(raw, labels, truth)
        for alarms in self._alarms:
            alarms.add(result, truth)
        return [(result, self.sampled.add(result, truth)), (single, single_confusion)]

    def _add_to_curve(self, count: int, raw: Tensor, truth: Truth) -> None:
        if count not in self._by_samples:
            self._by_samples[count] = SegmentationMetrics(len(self.classes), self._ignore_index)
        sparse = with_float64(raw[..., ::CURVE_STRIDE, ::CURVE_STRIDE].contiguous())
        self._by_samples[count].add(sparse, truth.every(CURVE_STRIDE), {})

    def figures(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        confusion, calibration = self.sampled.metrics.confusion, self.calibration
        errors = self.sampled.metrics.rankings["confidence"].sparsification(1 - np.array(PERCENTILES) / 100)[0]
        return {
            "samples": max(self._by_samples),
            **self.sampled.figures(),
            "iou": self._by_class(confusion.iou),
            "class_uncertainty": {
                name: self._by_class(ratio(sums.value, confusion.counts.sum(axis=1)))
                for name, sums in self._class_sums.items()
            },
            "confusion": confusion.counts.tolist(),
            "accuracy_above_percentile": dict(zip(map(str, PERCENTILES), (1 - errors).tolist(), strict=True)),
            "calibration": calibration and {"temperature": calibration.temperature, "frames": calibration.frames[0]},
            "prediction_sets": [sets.figures() for sets in self._sets],
            "abstention": [abstention.figures() for abstention in self._abstention],
            **({"novelty": self._alarms[0].figures()} if self._alarms else {}),
            "by_samples": [{"samples": count, **metrics.figures()} for count, metrics in self._by_samples.items()],
            "single_pass": self.single.figures(),
            "baselines": {"commonest_class": confusion.of_commonest_class().figures()},
        }

    def _by_class(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.classes, values.tolist(), strict=True))
