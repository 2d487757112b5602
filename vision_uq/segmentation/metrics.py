"""Segmentation metrics, kept as counts so that memory does not grow with the data. Undefined figures are NaN."""

import math
from collections.abc import Mapping

import numpy as np

CALIBRATION_BINS = 15
# Uncertainties are ranked in bins of equal width on a log scale: each is 0.2% wider than the one below.
_RANK_BINS, _SMALLEST, _LARGEST = 2**14, 1e-14, 10.0


def _ratio(numerator: np.ndarray | float, denominator: np.ndarray | float) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.true_divide(numerator, denominator)


def _mean_of_defined(values: np.ndarray) -> float:
    return float(_ratio(np.nansum(values), np.isfinite(values).sum()))


class Confusion:
    """`counts[truth, prediction]` over the pixels that are not void."""

    def __init__(self, classes: int, ignore_index: int) -> None:
        self.counts = np.zeros((classes, classes), np.int64)
        self._ignore_index = ignore_index

    def add(self, labels: np.ndarray, truth: np.ndarray) -> None:
        """Count predicted and true labels of one shape."""
        known = truth != self._ignore_index
        pairs = truth[known].astype(np.int64) * len(self.counts) + labels[known]
        self.counts += np.bincount(pairs, minlength=self.counts.size).reshape(self.counts.shape)

    @property
    def iou(self) -> np.ndarray:
        """(C,). Undefined for a class absent from both truth and prediction, and for one that is declared void."""
        right = np.diag(self.counts)
        iou = _ratio(right, self.counts.sum(axis=0) + self.counts.sum(axis=1) - right)
        return np.where(np.arange(len(iou)) == self._ignore_index, np.nan, iou)

    def of_commonest_class(self) -> "Confusion":
        """The counts for the same truth, had every pixel been given its commonest class."""
        constant, truth = Confusion(len(self.counts), self._ignore_index), self.counts.sum(axis=1)
        constant.counts[:, truth.argmax()] = truth
        return constant

    def figures(self) -> dict[str, float]:
        return {
            "miou": _mean_of_defined(self.iou),
            "pixel_accuracy": float(_ratio(np.trace(self.counts), self.counts.sum())),
            "class_accuracy": _mean_of_defined(_ratio(np.diag(self.counts), self.counts.sum(axis=1))),
        }


class Ranking:
    """How well a score (higher = less sure) singles out the positives, such as wrong pixels."""

    def __init__(self) -> None:
        self.counts = np.zeros((_RANK_BINS, 2), np.int64)  # negatives and positives, from sure to unsure

    def add(self, scores: np.ndarray, positive: np.ndarray) -> None:
        """Count scores (N,) and whether each is of a positive (N,)."""
        place = np.log(np.clip(scores, _SMALLEST, _LARGEST) / _SMALLEST) / math.log(_LARGEST / _SMALLEST)
        bins = (place * (_RANK_BINS - 1)).astype(np.int64)
        self.counts += np.bincount(2 * bins + positive, minlength=self.counts.size).reshape(self.counts.shape)

    @property
    def auroc(self) -> float:
        negatives, positives = self.counts.T.astype(np.float64)
        return float(_ratio(positives @ (np.cumsum(negatives) - negatives / 2), positives.sum() * negatives.sum()))

    def sparsification(self, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of positives among the surest `kept` (shares in (0, 1]), and the same for a perfect ranking."""
        total = self.counts.sum()
        seen, wrong = (_ratio(np.r_[0, np.cumsum(part)], total) for part in (self.counts.sum(1), self.counts[:, 1]))
        return np.interp(kept, seen, wrong) / kept, np.maximum(0, kept - (1 - wrong[-1])) / kept

    @property
    def ause(self) -> float:
        """The area between the two curves of `sparsification`."""
        actual, oracle = self.sparsification((np.arange(10_000) + 0.5) / 10_000)
        return float(np.mean(actual - oracle))


class Reliability:
    """Pixels, summed confidence and right answers, in equal bins of top-class confidence."""

    def __init__(self) -> None:
        self.sums = np.zeros((3, CALIBRATION_BINS))

    def add(self, confidence: np.ndarray, right: np.ndarray) -> None:
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
        self.sums += [np.bincount(bins, weights, CALIBRATION_BINS) for weights in (None, confidence, right)]

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Mean confidence and accuracy in each bin."""
        return _ratio(self.sums[1], self.sums[0]), _ratio(self.sums[2], self.sums[0])

    @property
    def ece(self) -> float:
        return float(_ratio(np.abs(self.sums[1] - self.sums[2]).sum(), self.sums[0].sum()))


class SegmentationMetrics:
    """Accuracy, calibration and error detection over all the pixels that are not void."""

    def __init__(self, classes: int, ignore_index: int) -> None:
        self.confusion, self.reliability = Confusion(classes, ignore_index), Reliability()
        self.rankings = {"confidence": Ranking()}
        self._ignore_index, self._log_likelihood = ignore_index, 0.0

    def add(self, probabilities: np.ndarray, truth: np.ndarray, measures: Mapping[str, np.ndarray]) -> None:
        """Count one image: probabilities (C, H, W), its mask (H, W), and named uncertainty maps (H, W)."""
        labels, known = probabilities.argmax(axis=0), truth != self._ignore_index
        self.confusion.add(labels, truth)
        confidence, wrong = probabilities.max(axis=0)[known], (labels != truth)[known]
        of_truth = np.take_along_axis(probabilities, np.where(known, truth, 0)[None].astype(np.intp), axis=0)[0][known]
        self._log_likelihood += float(np.log(of_truth.clip(min=1e-30)).sum(dtype=np.float64))
        self.reliability.add(confidence, ~wrong)
        self.rankings["confidence"].add(1 - confidence, wrong)
        for name, values in measures.items():
            self.rankings.setdefault(name, Ranking()).add(values[known], wrong)

    def figures(self) -> dict[str, float]:
        """`error_auroc` and `ause` rank by 1 - top probability; `error_auroc_NAME` ranks by a named measure."""
        return {
            **self.confusion.figures(),
            "nll": float(_ratio(-self._log_likelihood, self.confusion.counts.sum())),
            "ece": self.reliability.ece,
            "error_auroc": self.rankings["confidence"].auroc,
            "ause": self.rankings["confidence"].ause,
            **{f"error_auroc_{name}": ranks.auroc for name, ranks in self.rankings.items() if name != "confidence"},
        }
