"""Segmentation metrics, counted on the device in memory that does not grow with the data. Undefined figures are NaN.

Maps are tensors (B, H, W). No pixel is ever selected, which would make the host wait: those that do not count go to a
bin that is dropped.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.segmentation.evaluation.tally import Sum, Tally, histogram

CALIBRATION_BINS, PATCH = 15, 4
# Uncertainties are ranked in bins of equal width on a log scale: each is 0.2% wider than the one below.
_RANK_BINS, _SMALLEST, _LARGEST = 2**14, 1e-14, 10.0


def ratio(numerator: np.ndarray | float, denominator: np.ndarray | float) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.true_divide(numerator, denominator)


def mean_of_defined(values: np.ndarray) -> float:
    return float(ratio(np.nansum(values), np.isfinite(values).sum()))


@dataclass(frozen=True)
class Truth:
    """Masks: the `labels`, which are 0 where not `known`, and the `unknown` pixels of classes hidden from the model."""

    labels: Tensor
    known: Tensor
    unknown: Tensor | None = None

    @classmethod
    def of(cls, masks: Tensor, ignore_index: int, unknown: Tensor | None = None) -> "Truth":
        masks = masks.long()
        return cls(masks.where(masks != ignore_index, 0), masks != ignore_index, unknown)

    def __getitem__(self, index: Any) -> "Truth":
        """Of some images, rows and columns."""
        return Truth(self.labels[index], self.known[index])

    def pick(self, by_class: Tensor) -> Tensor:
        """The true class's entry of (B, C, H, W)."""
        return by_class.gather(1, self.labels[:, None])[:, 0]

    def class_sums(self, classes: int, values: Tensor | None = None) -> Tensor:
        """For each image, (B, C): the pixels of each true class, or the sum of their values."""
        return histogram(self.labels.where(self.known, classes), classes, values)


@dataclass(frozen=True)
class PixelScores:
    """All that the metrics read of each pixel's probabilities, as maps (B, H, W), so that those need not be kept."""

    labels: Tensor
    confidence: Tensor
    of_truth: Tensor
    sum_of_squares: Tensor

    @classmethod
    def of(cls, probabilities: Tensor, truth: Truth, labels: Tensor | None = None) -> "PixelScores":
        """From probabilities (B, C, H, W), whose largest are those of `labels`."""
        labels = probabilities.max(dim=1).indices if labels is None else labels
        confidence = probabilities.gather(1, labels[:, None])[:, 0]
        return cls(labels, confidence, truth.pick(probabilities), probabilities.square().sum(dim=1))

    def __getitem__(self, index: Any) -> "PixelScores":
        return PixelScores(*(x[index] for x in vars(self).values()))


class Confusion(Tally):
    """`counts[truth, prediction]` over the pixels that are not void."""

    SUMS = ("_counts",)

    def __init__(self, classes: int, ignore_index: int) -> None:
        self._counts = Sum(classes, classes, dtype=np.int64)
        self._classes = classes
        self._ignore_index = ignore_index

    @classmethod
    def of_counts(cls, counts: np.ndarray, ignore_index: int) -> "Confusion":
        confusion = cls(len(counts), ignore_index)
        confusion.counts[:] = counts
        return confusion

    def add(self, labels: Tensor, truth: Truth) -> Tensor:
        """Count predicted labels, and return each image's own counts (B, C, C)."""
        size = self._classes
        counts = histogram((truth.labels * size + labels).where(truth.known, size**2), size**2).view(-1, size, size)
        self._counts.add(counts.sum(dim=0))
        return counts

    @property
    def counts(self) -> np.ndarray:
        return self._counts.value

    @property
    def iou(self) -> np.ndarray:
        """(C,). Undefined for a class absent from both truth and prediction, and for one that is declared void."""
        right = np.diag(self.counts)
        iou = ratio(right, self.counts.sum(axis=0) + self.counts.sum(axis=1) - right)
        return np.where(np.arange(len(iou)) == self._ignore_index, np.nan, iou)

    @property
    def accuracy(self) -> np.ndarray:
        """(C,): the share of each true class's pixels that got its label. Undefined for an absent class."""
        return ratio(np.diag(self.counts), self.counts.sum(axis=1))

    @property
    def frequency(self) -> np.ndarray:
        """(C,): each true class's share of the pixels."""
        return self.counts.sum(axis=1) / max(1, self.counts.sum())

    def of_commonest_class(self) -> "Confusion":
        """The counts for the same truth, had every pixel been given its commonest class."""
        constant, truth = Confusion(len(self.counts), self._ignore_index), self.counts.sum(axis=1)
        constant.counts[:, truth.argmax()] = truth
        return constant

    def figures(self) -> dict[str, float]:
        return {
            "miou": mean_of_defined(self.iou),
            "pixel_accuracy": float(ratio(np.trace(self.counts), self.counts.sum())),
            "class_accuracy": mean_of_defined(self.accuracy),
        }


def _rank_bin(scores: Tensor) -> Tensor:
    place = scores.nan_to_num(_LARGEST).clamp_(_SMALLEST, _LARGEST).div_(_SMALLEST).log2_()
    return place.mul_((_RANK_BINS - 1) / math.log2(_LARGEST / _SMALLEST)).long()


class Ranking(Tally):
    """How well a score (higher = less sure) singles out the positives, such as wrong pixels."""

    SUMS = ("_counts",)

    def __init__(self) -> None:
        self._counts = Sum(_RANK_BINS, 2, dtype=np.int64)

    def add(self, scores: Tensor, positive: Tensor, counted: Tensor) -> None:
        """Count the scores of the `counted` pixels, and whether each is of a positive."""
        pairs = (2 * _rank_bin(scores) + positive).where(counted, 2 * _RANK_BINS)
        self._counts.add(histogram(pairs.reshape(1, 1, -1), 2 * _RANK_BINS).view(_RANK_BINS, 2))

    @property
    def counts(self) -> np.ndarray:
        """The negatives and the positives of each bin, from sure to unsure."""
        return self._counts.value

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

    def thresholds(self, false_alarms: np.ndarray) -> np.ndarray:
        """The scores that at most these shares of the negatives lie above."""
        below = self.counts[:, 0].cumsum()
        bins = np.searchsorted(below, np.maximum(1, (1 - false_alarms) * below[-1]))
        return _SMALLEST * (_LARGEST / _SMALLEST) ** ((bins + 1) / (_RANK_BINS - 1))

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
    """How far probabilities can be believed: the figures that a temperature changes most."""

    SUMS = ("_bins", "_losses")

    def __init__(self) -> None:
        self._bins, self._losses = Sum(3, CALIBRATION_BINS), Sum(2)

    def add(self, scores: PixelScores, truth: Truth) -> None:
        confidence, of_truth = scores.confidence, scores.of_truth
        places = (confidence * CALIBRATION_BINS).long().clamp_(0, CALIBRATION_BINS - 1)
        places = places.where(truth.known, CALIBRATION_BINS)
        sums = (
            histogram(places, CALIBRATION_BINS, x) for x in (truth.known, confidence, scores.labels == truth.labels)
        )
        self._bins.add(torch.stack(list(sums)).sum(dim=1))
        losses = torch.stack([-of_truth.clamp_min(1e-30).log(), scores.sum_of_squares - 2 * of_truth + 1])
        self._losses.add(losses.where(truth.known, 0).sum(dim=(1, 2, 3), dtype=torch.float64))

    @property
    def sums(self) -> np.ndarray:
        """Pixels, summed confidence and right answers, in equal bins of top-class confidence."""
        return self._bins.value

    def figures(self) -> dict[str, float]:
        """The Brier score is summed over the classes."""
        nll, brier = ratio(self._losses.value, self.sums[0].sum()).tolist()
        return {"nll": nll, "ece": self.ece, "brier": brier}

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
        self._inaccurate, self._entropy = Ranking(), Sum()

    def add(self, entropy: Tensor, right: Tensor, known: Tensor) -> None:
        """Rows and columns past the last whole patch are left out."""
        if min(known.shape[1:]) < PATCH:
            return
        maps = torch.stack([known.float(), (right & known).float(), entropy.float() * known])
        pixels, right, entropy = F.avg_pool2d(maps, PATCH)
        mean = entropy / pixels.clamp_min(1 / PATCH**2)
        self._inaccurate.add(mean, right <= pixels / 2, pixels > 0)
        self._entropy.add(mean.sum(dtype=torch.float64))

    def figures(self) -> dict[str, float]:
        counts = self._inaccurate.counts
        edge = int(_rank_bin(torch.tensor(self._entropy.value / max(1, counts.sum())))) + 1
        certain, uncertain = counts[:edge].sum(axis=0), counts[edge:].sum(axis=0)
        return {
            "pavpu": float(ratio(certain[0] + uncertain[1], counts.sum())),
            "accurate_when_certain": float(ratio(certain[0], certain.sum())),
            "uncertain_when_inaccurate": float(ratio(uncertain[1], certain[1] + uncertain[1])),
        }


class SegmentationMetrics(Tally):
    """Accuracy, calibration and error detection over all the pixels that are not void."""

    SUMS = ("confusion", "reliability", "rankings", "patches")

    def __init__(self, classes: int, ignore_index: int) -> None:
        self.confusion, self.reliability = Confusion(classes, ignore_index), Reliability()
        self.rankings, self.patches = {"confidence": Ranking()}, Patches()

    def add(self, scores: PixelScores, truth: Truth, maps: Mapping[str, Tensor]) -> Tensor:
        """Count the scores and named uncertainty maps, and return each image's confusion (B, C, C)."""
        self.reliability.add(scores, truth)
        wrong = scores.labels != truth.labels
        for name, values in {"confidence": 1 - scores.confidence, **maps}.items():
            if name not in self.rankings:
                self.rankings[name] = Ranking()
            self.rankings[name].add(values, wrong, truth.known)
        if "entropy" in maps:
            self.patches.add(maps["entropy"], ~wrong, truth.known)
        return self.confusion.add(scores.labels, truth)

    def figures(self) -> dict[str, float]:
        """`error_auroc` and `ause` rank by 1 - top probability; `error_auroc_NAME` ranks by a named measure."""
        return {
            **self.confusion.figures(),
            **self.reliability.figures(),
            "error_auroc": self.rankings["confidence"].auroc,
            "ause": self.rankings["confidence"].ause,
            **{f"error_auroc_{name}": ranks.auroc for name, ranks in self.rankings.items() if name != "confidence"},
            **(self.patches.figures() if "entropy" in self.rankings else {}),
        }
