"""How Dice, its forecast, area intervals and recall masks fare on labelled frames. Each frame counts once."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.correlation import spearman
from vision_uq.runtime.devices import with_float64
from vision_uq.segmentation.batch import SegmentationBatch, classes_reaching
from vision_uq.segmentation.calibration.levels import USUAL_LEVEL
from vision_uq.segmentation.evaluation.metrics import Truth, mean_of_defined, ratio
from vision_uq.segmentation.inference.estimates import Window
from vision_uq.segmentation.io.requests import recall_classes
from vision_uq.segmentation.quality.scoring import class_dice, foreground, image_dice, is_rightly_empty
from vision_uq.segmentation.segmenter import Segmenter

# The shares of the frames that are sent for review.
REVIEWED = np.arange(19) / 20
# `caught` is the share of the WORST frames that are among the first SENT of the queue.
WORST, SENT = 0.1, 0.2


class QualityScorer:
    """`observe` notes a few numbers for each frame of a batch, and `figures` takes those of all frames."""

    def __init__(self, model: Segmenter, samples: int) -> None:
        calibration = model.calibration and model.calibration.for_samples(samples)
        self._classes = model.classes
        self._counted = foreground(model.classes)
        self._quality = calibration and calibration.quality
        self._recall_classes = recall_classes(calibration, model.classes, USUAL_LEVEL) if calibration else ()

    def observe(self, result: SegmentationBatch, truth: Truth, confusion: Tensor) -> dict[str, Tensor]:
        found = {"confusion": confusion, "score": result.score}
        if self._quality:
            found |= {"expected_quality": result.expected_quality, "expected_dice": result.expected_dice}
            if self._quality.areas.supports(USUAL_LEVEL):
                # Only the labelled pixels have a true area.
                known = truth.known.to(result.labels.device, non_blocking=True)
                found["area_intervals"] = result.assess(known).area_intervals(USUAL_LEVEL)
        if self._recall_classes:
            found["recall"] = reduce(add, (self._recall(result, truth, *part) for part in result.windows())).float()
        return found

    def _recall(self, result: SegmentationBatch, truth: Truth, window: Window, raw: Tensor) -> Tensor:
        """(B, C, 2): the true pixels that each class's recall mask holds in this window, and all that it holds."""
        thresholds = result.promises.recall_thresholds(USUAL_LEVEL, self._classes)
        masks = with_float64(classes_reaching(thresholds, raw, result.labels[:, *window]))
        truth = truth[:, *window]
        held = truth.class_sums(len(self._classes), truth.pick(masks))
        return torch.stack([held, (masks & truth.known[:, None]).sum(dim=(2, 3))], dim=2)

    def row(self, frame: Mapping[str, np.ndarray]) -> dict[str, float]:
        """One frame's cells of `frames.csv`."""
        is_empty = is_rightly_empty(frame["confusion"], self._counted)
        row = {"dice": math.nan if is_empty else float(image_dice(frame["confusion"], self._counted))}
        columns = {"dice": class_dice(frame["confusion"])}
        if "expected_dice" in frame:
            row["expected_quality"], columns["expected_dice"] = frame["expected_quality"].item(), frame["expected_dice"]
        return row | {f"{key}_{self._classes[i]}": x[i].item() for key, x in columns.items() for i in self._counted}

    def figures(self, frames: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Any]:
        found = {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
        dice = image_dice(found["confusion"], self._counted)
        found, dice = {name: x[np.isfinite(dice)] for name, x in found.items()}, dice[np.isfinite(dice)]
        counts = found["confusion"]
        figures: dict[str, Any] = {
            "dice": mean_of_defined(dice[~is_rightly_empty(counts, self._counted)]),
            "class_dice": dict(zip(self._classes, map(mean_of_defined, class_dice(counts).T), strict=True)),
            "pooled_dice": dict(zip(self._classes, class_dice(counts.sum(axis=0)).tolist(), strict=True)),
        }
        if not len(dice):
            return figures
        if "expected_quality" in found:
            figures["quality"] = self._forecast(dice, found)
        sizes, names = counts.sum(axis=2), {index: self._classes[index] for index in self._counted}
        if "area_intervals" in found:
            figures["area_intervals"] = {
                name: _areas(sizes[:, index], counts[:, :, index].sum(axis=1), *found["area_intervals"][:, index].T)
                for index, name in names.items()
            }
        if "recall" in found:
            figures["recall_masks"] = {
                name: {
                    "level": USUAL_LEVEL,
                    "recall": mean_of_defined(ratio(found["recall"][:, index, 0], sizes[:, index])),
                    "recall_of_labels": mean_of_defined(ratio(counts[:, index, index], sizes[:, index])),
                    "flagged": float(np.mean(found["recall"][:, index, 1] / sizes.sum(axis=1))),
                    "true_share": float(np.mean(sizes[:, index] / sizes.sum(axis=1))),
                }
                for index, name in names.items()
                if index in self._recall_classes
            }
        return figures

    def _forecast(self, dice: np.ndarray, found: Mapping[str, np.ndarray]) -> dict[str, Any]:
        assert self._quality
        expected, by_class = found["expected_quality"], np.nan_to_num(class_dice(found["confusion"]), nan=1.0)
        # To the forecast, an image that is rightly empty has a Dice of 1.
        constant = self._quality.empty_share + (1 - self._quality.empty_share) * self._quality.mean_dice
        return {
            **_agreement(expected, dice),
            "caught": caught(expected, dice),
            "by_class": {
                self._classes[index]: _agreement(found["expected_dice"][:, index], by_class[:, index])
                for index in self._counted
            },
            "by_score": {"spearman": spearman(-found["score"], dice), "caught": caught(-found["score"], dice)},
            "mean_error_of_a_constant": float(abs(dice - constant).mean()),
            "review": {
                "reviewed": REVIEWED.tolist(),
                "dice_left": dice_left(expected, dice),
                "random": [float(dice.mean())] * len(REVIEWED),
                "oracle": dice_left(dice, dice),
            },
        }


def dice_left(expected: np.ndarray, dice: np.ndarray) -> list[float]:
    """The mean Dice of the frames that are left, once each share of `REVIEWED` has gone, least `expected` first."""
    queue = dice[np.argsort(expected, kind="stable")]
    return [float(queue[min(len(queue) - 1, round(share * len(queue))) :].mean()) for share in REVIEWED]


def caught(expected: np.ndarray, dice: np.ndarray) -> float:
    worst, sent = (
        np.argsort(x, kind="stable")[: max(1, round(share * len(x)))] for x, share in ((dice, WORST), (expected, SENT))
    )
    return float(np.isin(worst, sent).mean())


def _agreement(expected: np.ndarray, real: np.ndarray) -> dict[str, float]:
    return {"spearman": spearman(expected, real), "mean_error": float(abs(expected - real).mean())}


def _areas(true: np.ndarray, predicted: np.ndarray, low: np.ndarray, high: np.ndarray) -> dict[str, float]:
    """`fixed_width` is the least that covers as many of these frames, centred on their predicted areas."""
    covered = int(((low <= true) & (true <= high)).sum())
    return {
        "level": USUAL_LEVEL,
        "coverage": covered / len(true),
        "median_width": float(np.median(high - low)),
        "fixed_width": 2.0 * float(np.r_[0, np.sort(abs(true - predicted))][covered]),
        "median_area": float(np.median(true)),
    }
