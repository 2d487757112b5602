"""How well unknown pixels are found, and how often known ones are flagged."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from vision_uq.runtime.devices import with_float64
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.evaluation.metrics import Ranking, Truth, ratio
from vision_uq.segmentation.evaluation.tally import Sum, Tally
from vision_uq.segmentation.maps.mutual_information import regional
from vision_uq.segmentation.unknown.limits import USUAL_RATES, Limits


class Detection(Tally):
    """Every measure of uncertainty as a detector of unknown pixels, pooled over all frames."""

    SUMS = ("rankings",)

    def __init__(self) -> None:
        self.rankings: dict[str, Ranking] = {}

    def add(self, confidence: Tensor, maps: Mapping[str, Tensor], unknown: Tensor, counted: Tensor) -> None:
        """All are (B, H, W). `confidence` is each pixel's largest probability."""
        measures = {"confidence": 1 - confidence, **maps}
        if "mutual_information" in maps:
            measures["regional_information"] = regional(maps["mutual_information"])
        for name, values in measures.items():
            self.rankings.setdefault(name, Ranking()).add(values, unknown, counted)

    @property
    def unknown_share(self) -> float:
        """Of the counted pixels. It is the average precision of a guess."""
        known, unknown = self.rankings["confidence"].counts.sum(axis=0)
        return float(ratio(unknown, known + unknown))

    def figures(self) -> dict[str, dict[str, float]]:
        return {name: ranking.detection() for name, ranking in self.rankings.items()}


class FalseAlarms(Tally):
    """The labelled pixels of each class that `unknown_mask` flags, and the frames that are familiar."""

    SUMS = ("_pixels", "_frames", "_familiar")

    def __init__(self, limits: Limits, classes: tuple[str, ...]) -> None:
        self._thresholds = [limits.threshold(rate) for rate in USUAL_RATES]
        self._classes = classes
        self._pixels = Sum(1 + len(USUAL_RATES), len(classes))
        self._frames = 0
        self._familiar = Sum()

    def add(self, result: SegmentationBatch, truth: Truth) -> None:
        flagged = [truth.known, *(with_float64(result.unknown) > threshold for threshold in self._thresholds)]
        self._pixels.add(torch.stack([truth.class_sums(len(self._classes), x).sum(dim=0) for x in flagged]))
        self._frames += len(result.labels)
        self._familiar.add(result.familiar.sum())

    def figures(self) -> dict[str, Any]:
        labelled, *flagged = self._pixels.value
        alarms = [
            {
                "asked": rate,
                "flagged": float(ratio(counts.sum(), labelled.sum())),
                "class_flagged": dict(zip(self._classes, ratio(counts, labelled).tolist(), strict=True)),
            }
            for rate, counts in zip(USUAL_RATES, flagged, strict=True)
        ]
        return {"familiar": float(self._familiar.value) / self._frames, "false_alarms": alarms}
