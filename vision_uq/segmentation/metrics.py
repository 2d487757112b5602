"""Segmentation metrics, kept as counts so that memory does not grow with the data. Undefined figures are NaN."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from vision_uq.core.tally import Tally

CALIBRATION_BINS, PATCH = 15, 4
# Uncertainties are ranked in bins of equal width on a log scale: each is 0.2% wider than the one below.
_RANK_BINS, _SMALLEST, _LARGEST = 2**14, 1e-14, 10.0


def ratio(numerator: np.ndarray | float, denominator: np.ndarray | float) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.true_divide(numerator, denominator)


def _mean_of_defined(values: np.ndarray) -> float:
    return float(ratio(np.nansum(values), np.isfinite(values).sum()))


class Confusion(Tally):
    """`counts[truth, prediction]` over the pixels that are not void."""

    SUMS = ("counts",)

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
        iou = ratio(right, self.counts.sum(axis=0) + self.counts.sum(axis=1) - right)
        return np.where(np.arange(len(iou)) == self._ignore_index, np.nan, iou)

    def of_commonest_class(self) -> "Confusion":
        """The counts for the same truth, had every pixel been given its commonest class."""
        constant, truth = Confusion(len(self.counts), self._ignore_index), self.counts.sum(axis=1)
        constant.counts[:, truth.argmax()] = truth
        return constant

    def figures(self) -> dict[str, float]:
        return {
            "miou": _mean_of_defined(self.iou),
            "pixel_accuracy": float(ratio(np.trace(self.counts), self.counts.sum())),
            "class_accuracy": _mean_of_defined(ratio(np.diag(self.counts), self.counts.sum(axis=1))),
        }


def _rank_bin(scores: np.ndarray) -> np.ndarray:
    place = np.log(np.clip(scores, _SMALLEST, _LARGEST) / _SMALLEST) / math.log(_LARGEST / _SMALLEST)
    return (place * (_RANK_BINS - 1)).astype(np.int64)


class Ranking(Tally):
    """How well a score (higher = less sure) singles out the positives, such as wrong pixels."""

    SUMS = ("counts",)

    def __init__(self) -> None:
        self.counts = np.zeros((_RANK_BINS, 2), np.int64)  # negatives and positives, from sure to unsure

    def add(self, scores: np.ndarray, positive: np.ndarray) -> None:
        """Count scores (N,) and whether each is of a positive (N,)."""
        pairs = 2 * _rank_bin(scores) + positive
        self.counts += np.bincount(pairs, minlength=self.counts.size).reshape(self.counts.shape)

    @property
    def auroc(self) -> float:
        negatives, positives = self.counts.T.astype(np.float64)
        return float(ratio(positives @ (np.cumsum(negatives) - negatives / 2), positives.sum() * negatives.sum()))

    def detection(self) -> dict[str, float]:
        """AUROC, average precision, and the false positive rate at which 95% of the positives are found."""
        found = self.counts[::-1].cumsum(axis=0)
        false, true = ratio(found, found[-1]).T
        precision = found[:, 1] / found.sum(axis=1).clip(min=1)
        return {
            "auroc": self.auroc,
            "average_precision": float(precision @ np.diff(true, prepend=0)),
            "fpr95": float(false[np.argmax(true >= 0.95)]) if found[-1, 1] else math.nan,
        }

    def sparsification(self, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of positives among the surest `kept` (shares in (0, 1]), and the same for a perfect ranking."""
        total = self.counts.sum()
        seen, wrong = (ratio(np.r_[0, np.cumsum(part)], total) for part in (self.counts.sum(1), self.counts[:, 1]))
        return np.interp(kept, seen, wrong) / kept, np.maximum(0, kept - (1 - wrong[-1])) / kept

    @property
    def ause(self) -> float:
        """The area between the two curves of `sparsification`."""
        actual, oracle = self.sparsification((np.arange(10_000) + 0.5) / 10_000)
        return float(np.mean(actual - oracle))


class Reliability(Tally):
    """Pixels, summed confidence and right answers, in equal bins of top-class confidence."""

    SUMS = ("sums",)

    def __init__(self) -> None:
        self.sums = np.zeros((3, CALIBRATION_BINS))

    def add(self, confidence: np.ndarray, right: np.ndarray) -> None:
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
        self.sums += [np.bincount(bins, weights, CALIBRATION_BINS) for weights in (None, confidence, right)]

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Mean confidence and accuracy in each bin."""
        return ratio(self.sums[1], self.sums[0]), ratio(self.sums[2], self.sums[0])

    @property
    def ece(self) -> float:
        return float(ratio(np.abs(self.sums[1] - self.sums[2]).sum(), self.sums[0].sum()))


class Patches(Tally):
    """Patch accuracy against patch uncertainty (PAvPU; Mukhoti and Gal, 2018).

    A patch of 4x4 pixels is accurate if over half of its labelled pixels are right, and uncertain if their mean entropy
    is above the mean of all patches.
    """

    SUMS = ("_inaccurate", "_entropy")

    def __init__(self) -> None:
        self._inaccurate, self._entropy = Ranking(), 0.0

    def add(self, entropy: np.ndarray, right: np.ndarray, known: np.ndarray) -> None:
        """Count one image, from maps (H, W). Rows and columns past the last whole patch are left out."""
        maps = np.stack([known, right & known, entropy * known], dtype=np.float32)
        rows, columns = (size // PATCH for size in known.shape)
        whole = maps[:, : rows * PATCH, : columns * PATCH]
        sums = whole.reshape(3, rows, PATCH, columns * PATCH).sum(axis=2).reshape(3, rows * columns, PATCH).sum(axis=2)
        pixels, right, entropy = sums[:, sums[0] > 0]
        self._inaccurate.add(entropy / pixels, right <= pixels / 2)
        self._entropy += float((entropy / pixels).sum(dtype=np.float64))

    def figures(self) -> dict[str, float]:
        counts = self._inaccurate.counts
        edge = int(_rank_bin(np.array(self._entropy / max(1, counts.sum())))) + 1
        certain, uncertain = counts[:edge].sum(axis=0), counts[edge:].sum(axis=0)
        return {
            "pavpu": float(ratio(certain[0] + uncertain[1], counts.sum())),
            "accurate_when_certain": float(ratio(certain[0], certain.sum())),
            "uncertain_when_inaccurate": float(ratio(uncertain[1], certain[1] + uncertain[1])),
        }


class SegmentationMetrics(Tally):
    """Accuracy, calibration and error detection over all the pixels that are not void."""

    SUMS = ("confusion", "reliability", "rankings", "patches", "_log_likelihood", "_squared_error")

    def __init__(self, classes: int, ignore_index: int) -> None:
        self.confusion, self.reliability = Confusion(classes, ignore_index), Reliability()
        self.rankings, self.patches = {"confidence": Ranking()}, Patches()
        self._ignore_index, self._log_likelihood, self._squared_error = ignore_index, 0.0, 0.0

    def add(self, probabilities: np.ndarray, truth: np.ndarray, measures: Mapping[str, np.ndarray]) -> None:
        """Count one image: probabilities (C, H, W), its mask (H, W), and named uncertainty maps (H, W)."""
        top, labels = (x.numpy() for x in torch.from_numpy(probabilities).max(dim=0))  # far faster than NumPy's
        known, right = truth != self._ignore_index, labels == truth
        self.confusion.add(labels, truth)
        confidence, wrong = top[known], ~right[known]
        of_truth = np.take_along_axis(probabilities, np.where(known, truth, 0)[None].astype(np.intp), axis=0)[0][known]
        self._log_likelihood += float(np.log(of_truth.clip(min=1e-30)).sum(dtype=np.float64))
        squares = np.einsum("c...,c...->...", probabilities, probabilities)[known]
        self._squared_error += float((squares - 2 * of_truth + 1).sum(dtype=np.float64))
        self.reliability.add(confidence, ~wrong)
        self.rankings["confidence"].add(1 - confidence, wrong)
        for name, values in measures.items():
            self.rankings.setdefault(name, Ranking()).add(values[known], wrong)
        if "entropy" in measures:
            self.patches.add(measures["entropy"], right, known)

    def calibration_figures(self) -> dict[str, float]:
        """The figures that a temperature changes most. The Brier score is summed over the classes."""
        pixels = self.confusion.counts.sum()
        return {
            "nll": float(ratio(-self._log_likelihood, pixels)),
            "ece": self.reliability.ece,
            "brier": float(ratio(self._squared_error, pixels)),
        }

    def figures(self) -> dict[str, float]:
        """`error_auroc` and `ause` rank by 1 - top probability; `error_auroc_NAME` ranks by a named measure."""
        return {
            **self.confusion.figures(),
            **self.calibration_figures(),
            "error_auroc": self.rankings["confidence"].auroc,
            "ause": self.rankings["confidence"].ause,
            **{f"error_auroc_{name}": ranks.auroc for name, ranks in self.rankings.items() if name != "confidence"},
            **(self.patches.figures() if "entropy" in self.rankings else {}),
        }
