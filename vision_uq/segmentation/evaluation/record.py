"""All that an evaluation learns about a segmenter, in memory that does not grow with the frames."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.correlation import spearman
from vision_uq.core.predictor import take_group
from vision_uq.runtime.devices import with_float64
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration
from vision_uq.segmentation.evaluation.decisions import (
    ERROR_RATE,
    ERROR_RATES,
    SET_LEVEL,
    Abstention,
    SetCoverage,
    sets_to_score,
)
from vision_uq.segmentation.evaluation.detection import Detection, FalseAlarms
from vision_uq.segmentation.evaluation.metrics import (
    Confusion,
    PixelScores,
    Reliability,
    SegmentationMetrics,
    Truth,
    ratio,
)
from vision_uq.segmentation.evaluation.tally import Sum, Tally
from vision_uq.segmentation.inference.engine import SINGLE_PASS, Query
from vision_uq.segmentation.inference.estimates import MEAN, Estimate, Tensors, Window, assemble
from vision_uq.segmentation.inference.finalising import finalise
from vision_uq.segmentation.maps.kinds import ProbabilityMap
from vision_uq.segmentation.segmenter import Segmenter, inference_of, takes_coarse_statistics

SAMPLE_COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
# The curves against the number of samples read every third row and column, or they would cost more than sampling.
CURVE_STRIDE = 3
_SPARSE = np.s_[:, ::CURVE_STRIDE, ::CURVE_STRIDE]
PERCENTILES = (0, 10, 25, 50, 75, 90)


def score_pixels(
    result: SegmentationBatch, truth: Truth, sets: Sequence[SetCoverage] = ()
) -> tuple[PixelScores, PixelScores]:
    """The scores of the calibrated and of the raw probabilities. The same reading of those counts the `sets`."""
    counts: list[Any] = [0] * len(sets)
    thresholds = [coverage.thresholds(result.promises) for coverage in sets]

    def parts() -> Iterator[tuple[Window, Tensors]]:
        for window, raw in result.windows():
            labels = with_float64(result.labels[:, *window])
            own = truth[:, *window]
            both = {"calibrated": with_float64(result.calibrated(raw)), "raw": with_float64(raw)}
            for index, coverage in enumerate(sets):
                counts[index] = counts[index] + coverage.count(both["raw"], labels, own, thresholds[index])
            scores = {kind: vars(PixelScores.of(x, own, labels)) for kind, x in both.items()}
            yield window, {f"{kind}.{name}": x for kind in both for name, x in scores[kind].items()}

    maps = assemble(parts(), (truth.labels.shape[1], truth.labels.shape[2]))
    for coverage, total in zip(sets, counts, strict=True):
        coverage.add(total, truth)
    return PixelScores(**take_group(maps, "calibrated")), PixelScores(**take_group(maps, "raw"))


class Estimator(Tally):
    """The metrics of one way to predict: as returned, without the temperature, and for classes hidden from training."""

    SUMS = ("metrics", "uncalibrated", "unknown")

    def __init__(self, classes: int, ignore_index: int, measures: Sequence[str]) -> None:
        self.metrics = SegmentationMetrics(classes, ignore_index)
        self.uncalibrated = Reliability()
        self.unknown = Detection()
        self._measures = measures

    def add(self, result: SegmentationBatch, calibrated: PixelScores, raw: PixelScores, truth: Truth) -> Tensor:
        """Return each image's confusion (B, C, C)."""
        maps = {name: with_float64(result.maps[name]) for name in self._measures}
        self.uncalibrated.add(raw, truth)
        if truth.unknown is not None:
            self.unknown.add(calibrated.confidence, maps, truth.unknown, truth.unknown | truth.known)
        return self.metrics.add(calibrated, truth, maps)

    def figures(self) -> dict[str, Any]:
        unknown = self.unknown.figures()
        return {
            **self.metrics.figures(),
            "uncalibrated": self.uncalibrated.figures(),
            **({"unknown": unknown} if unknown else {}),
        }


class Overview(Tally):
    """Accuracy beside the model's own view of it and its promises, for one level of a stress test."""

    SUMS = ("_metrics", "_frames", "_sums", "_sets", "_abstention")

    def __init__(self, model: Segmenter, ignore_index: int, samples: int) -> None:
        calibration = model.calibration and model.calibration.for_samples(samples)
        self._metrics = SegmentationMetrics(len(model.classes), ignore_index)
        self._frames = 0
        self._sums = Sum(3)
        self._sets = []
        if calibration and calibration.supports(SET_LEVEL):
            self._sets.append(SetCoverage(model.classes, SET_LEVEL, calibration.sets_by_class, default=True))
        self._abstention = [Abstention(ERROR_RATE)] if calibration else []

    def add(self, result: SegmentationBatch, truth: Truth, rows: slice = slice(None)) -> None:
        """Count these rows of a batch."""
        information = result.mutual_information.mean(dim=(1, 2))
        own_view = torch.stack([result.score, information, result.within_calibration.float()], dim=1)[rows]
        # The other rows count as void.
        known = torch.zeros_like(truth.known)
        known[rows] = truth.known[rows]
        chosen = Truth(truth.labels, known)
        self._metrics.add(score_pixels(result, chosen, self._sets)[0][rows], truth[rows], {})
        for abstention in self._abstention:
            abstention.add(result, chosen)
        self._frames += len(own_view)
        self._sums.add(with_float64(own_view).sum(dim=0, dtype=torch.float64))

    def figures(self) -> dict[str, float]:
        pixels, confidence, _ = self._metrics.reliability.sums.sum(axis=1)
        score, information, within = (self._sums.value / self._frames).tolist()
        figures = {"frames": self._frames, **self._metrics.figures(), "confidence": float(ratio(confidence, pixels))}
        figures |= {"score": score, "mutual_information": information}
        for sets in self._sets:
            figures |= {key: sets.figures()[key] for key in ("coverage", "classes_a_pixel")}
        for abstention in self._abstention:
            left = abstention.figures()
            figures |= {"within_calibration": within, "error_left": left["error_rate"], "kept": left["kept"]}
        return figures


class SegmentationRecord(Tally):
    """Draws each batch's samples, and scores the single pass, several numbers of samples, and all of them."""

    SUMS = ("sampled", "single", "_by_samples", "_class_sums", "_sets", "_within", "_abstention", "_alarms")

    def __init__(self, model: Segmenter, ignore_index: int, samples: int) -> None:
        classes, maps = model.classes, inference_of(model).maps
        self.classes = classes
        calibration = self.calibration = model.calibration and model.calibration.for_samples(samples)
        # Those of the sampled results and of the single pass, for photos like the calibration frames.
        self.temperatures = [
            float(model.calibration.temperatures_for(count)[0]) for count in (samples, SINGLE_PASS) if model.calibration
        ]
        self._ignore_index = ignore_index
        self._wanted = samples
        self.sampled = Estimator(len(classes), ignore_index, [entry.name for entry in maps])
        self.single = Estimator(len(classes), ignore_index, [x.name for x in maps if isinstance(x, ProbabilityMap)])
        self._by_samples: dict[int, SegmentationMetrics] = {}
        self._class_sums = {entry.name: Sum(len(classes)) for entry in maps}
        self._sets = sets_to_score(calibration, classes) if calibration else []
        # The frames that are within the calibration, and all frames.
        self._within = Sum(2)
        self._abstention = [Abstention(rate) for rate in ERROR_RATES if calibration]
        self._alarms = [FalseAlarms(limits, classes)] if (limits := model.description.limits) else []

    def add(self, model: Segmenter, images: Tensor, seed: int, truth: Truth) -> list[tuple[SegmentationBatch, Tensor]]:
        """Return the batch's result and each image's confusion (B, C, C): with all the samples, and of one pass."""
        coarse, limits = takes_coarse_statistics(model), model.description.limits
        on_the_way = [Query(count, coarse, with_maps=False) for count in SAMPLE_COUNTS if count < self._wanted]
        queries = [Query(SINGLE_PASS, coarse, with_detector=False), *on_the_way, Query(self._wanted, coarse)]
        estimates = inference_of(model).estimates(images, queries, seed)

        single = finalise(next(estimates), images, model.calibration, single_pass=True)
        calibrated, raw = score_pixels(single, truth)
        single_confusion = self.single.add(single, calibrated, raw, truth)
        self._add_to_curve(SINGLE_PASS, raw[_SPARSE], truth)

        # A model without dropout runs out of samples early, and then gives the same estimate again.
        curve = {}
        for estimate in islice(estimates, len(on_the_way)):
            scores = _sparse_scores(estimate, truth)
            curve[estimate.samples] = scores

        result = finalise(next(estimates), images, model.calibration, limits)
        calibrated, raw = score_pixels(result, truth, self._sets)
        confusion = self.sampled.add(result, calibrated, raw, truth)
        for count, scores in (curve | {result.samples: raw[_SPARSE]}).items():
            self._add_to_curve(count, scores, truth)
        for name, sums in self._class_sums.items():
            sums.add(truth.class_sums(len(self.classes), with_float64(result.maps[name])).sum(dim=0))
        within = result.within_calibration
        self._within.add(torch.stack([within, torch.ones_like(within)]).sum(dim=1))
        for tally in (*self._abstention, *self._alarms):
            tally.add(result, truth)  # type: ignore[attr-defined]
        return [(result, confusion), (single, single_confusion)]

    def _add_to_curve(self, count: int, sparse: PixelScores, truth: Truth) -> None:
        if count not in self._by_samples:
            self._by_samples[count] = SegmentationMetrics(len(self.classes), self._ignore_index)
        self._by_samples[count].add(sparse, truth[_SPARSE], {})

    def figures(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        confusion, calibration = self.sampled.metrics.confusion, self.calibration
        errors = self.sampled.metrics.rankings["confidence"].sparsification(1 - np.array(PERCENTILES) / 100)[0]
        pixels = confusion.counts.sum(axis=1)
        uncertainty = {name: ratio(sums.value, pixels) for name, sums in self._class_sums.items()}
        return {
            "samples": max(self._by_samples),
            **self.sampled.figures(),
            "iou": self._by_class(confusion.iou),
            "class_uncertainty": {name: self._by_class(means) for name, means in uncertainty.items()},
            "class_spearman": _class_spearman(confusion, uncertainty["mutual_information"]),
            "confusion": confusion.counts.tolist(),
            "accuracy_above_percentile": dict(zip(map(str, PERCENTILES), (1 - errors).tolist(), strict=True)),
            "calibration": calibration and self._calibration_figures(calibration),
            "prediction_sets": [sets.figures() for sets in self._sets],
            "abstention": [abstention.figures() for abstention in self._abstention],
            **({"novelty": self._alarms[0].figures()} if self._alarms else {}),
            "by_samples": [{"samples": count, **metrics.figures()} for count, metrics in self._by_samples.items()],
            "single_pass": self.single.figures(),
            "baselines": {"commonest_class": confusion.of_commonest_class().figures()},
        }

    def _calibration_figures(self, calibration: SegmentationCalibration) -> dict[str, Any]:
        return {
            "temperature": self.temperatures[0],
            "frames": calibration.frames[0],
            "class_frames": dict(zip(self.classes, calibration.frames[1:], strict=True)),
            "by_class": calibration.sets_by_class,
            "within": float(self._within.value[0] / max(1, self._within.value[1])),
        }

    def _by_class(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.classes, values.tolist(), strict=True))


def _class_spearman(confusion: Confusion, uncertainty: np.ndarray) -> dict[str, float]:
    """How each present class's mean uncertainty (C,) ranks with its accuracy and with its frequency."""
    present = confusion.frequency > 0
    if present.sum() < 3:  # two classes always rank perfectly, one way or the other
        return {"accuracy": math.nan, "frequency": math.nan}
    return {
        "accuracy": spearman(uncertainty[present], confusion.accuracy[present]),
        "frequency": spearman(uncertainty[present], confusion.frequency[present]),
    }


def _sparse_scores(estimate: Estimate, truth: Truth) -> PixelScores:
    """Of the raw probabilities at every `CURVE_STRIDE`th row and column of the photos."""

    def parts() -> Iterator[tuple[Window, Tensors]]:
        for window, tensors in estimate.windows():
            within: Any = (..., *(slice(-side.start % CURVE_STRIDE, None, CURVE_STRIDE) for side in window))
            scores = PixelScores.of(with_float64(tensors[MEAN][within].contiguous()), truth[:, *window][within])
            rows, columns = (
                slice(math.ceil(x.start / CURVE_STRIDE), x.stop and math.ceil(x.stop / CURVE_STRIDE)) for x in window
            )
            yield (rows, columns), vars(scores)

    height, width = truth[_SPARSE].labels.shape[1:]
    return PixelScores(**assemble(parts(), (height, width)))
