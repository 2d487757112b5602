"""The results of a batch of photos, as tensors on the model's device."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import fetch
from vision_uq.runtime.errors import ConfigError, DataError, SamplingError
from vision_uq.runtime.limits import MOST_PROBABILITIES
from vision_uq.segmentation.calibration.curves import temper
from vision_uq.segmentation.calibration.promises import Promises
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration, not_calibrated
from vision_uq.segmentation.inference.estimates import MEAN, Estimate, HeldEstimate, Window, assemble
from vision_uq.segmentation.inspection.calibration import InspectionCalibration, Presence
from vision_uq.segmentation.inspection.evidence import photo_signs
from vision_uq.segmentation.inspection.rates import USUAL_RATE
from vision_uq.segmentation.quality.calibration import Assessment
from vision_uq.segmentation.quality.sums import ClassSums
from vision_uq.segmentation.unknown.limits import Limits, not_fitted
from vision_uq.settings.commands import FALSE_ALARMS

Array = TypeVar("Array", np.ndarray, Tensor)
# Probabilities that are sampled again may differ from the first ones by this much, through rounding.
_ROUNDING = 0.02


class WithMaps(Generic[Array]):
    """Each of the `maps` is an attribute too."""

    maps: Mapping[str, Array]
    limits: Limits | None

    def __getattr__(self, name: str) -> Array:
        if name not in vars(self).get("maps", ()):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return self.maps[name]

    @property
    def unknown(self) -> Array:
        """How unlike anything taught each pixel is: float32 (H, W), at least 0. About 1% of known pixels pass 1."""
        self._limits()
        return self.maps["unknown"]

    def unknown_mask(self, false_alarms: float = FALSE_ALARMS) -> Array:
        """The unknown pixels, boolean (H, W).

        Over photos that are like the training data, it flags `false_alarms` of the known pixels, or fewer. In an
        unfamiliar photo it flags many more.
        """
        return self.unknown > self._limits().threshold(false_alarms)

    def _limits(self) -> Limits:
        if self.limits is None:
            raise not_fitted()
        return self.limits


@dataclass(frozen=True, eq=False, repr=False)
class SegmentationBatch(WithMaps[Tensor]):
    """The maps and figures of `Segmentation` as tensors on the model's device, with the batch first."""

    labels: Tensor
    maps: Mapping[str, Tensor]
    samples: int
    limits: Limits | None
    _promises: Promises | None
    # The raw probability of each pixel's label.
    _raw_confidence: Tensor
    _estimate: Estimate
    _novelty: Tensor | None
    # What has been computed so far of all that is computed only when it is asked for.
    _known: dict[str, Any]

    @property
    def calibration(self) -> SegmentationCalibration | None:
        """That which holds for this number of samples."""
        return self._promises.fitted.for_samples(self._promises.samples) if self._promises else None

    @property
    def promises(self) -> Promises:
        """Each photo's own thresholds. It is an error if the model has no calibration."""
        if self._promises is None:
            raise not_calibrated()
        return self._promises

    @property
    def within_calibration(self) -> Tensor:
        """Boolean (B,)."""
        return self._promises.within if self._promises else torch.zeros_like(self.labels[:, 0, 0], dtype=torch.bool)

    @property
    def raw_probabilities(self) -> Tensor:
        """(B, C, H, W): the samples' mean."""
        return self._once("raw_probabilities", lambda: self._by_class(lambda raw, _: raw))

    @property
    def probabilities(self) -> Tensor:
        """(B, C, H, W), calibrated where the model holds a calibration."""
        if not self._promises:
            return self.raw_probabilities
        return self._once("probabilities", lambda: self._by_class(lambda raw, _: self.calibrated(raw)))

    @property
    def confidence(self) -> Tensor:
        """(B, H, W): the largest of each pixel's `probabilities`."""
        return self._per_pixel(lambda raw, _: self.calibrated(raw).amax(dim=1))

    @property
    def expected_dice(self) -> Tensor:
        """(B, C)."""
        return self.assessment.dice

    @property
    def expected_quality(self) -> Tensor:
        """(B,)."""
        return self.assessment.quality

    @property
    def assessment(self) -> Assessment:
        """The expected Dice and the area intervals of all classes."""
        return self._once("assessment", self.assess)

    @property
    def inspection(self) -> InspectionCalibration:
        """That which holds for this number of samples. It is an error if there is none."""
        if not self.promises.samples:
            raise ConfigError("A single pass is not calibrated for inspection. Use the sampled result.")
        return self.promises.calibration.require_inspection()

    @property
    def presence(self) -> Presence:
        """The probability of any defect, and of each class."""
        signs = photo_signs(self.class_sums(), self.maps.get("anomaly"), self.inspection.background)
        return self.inspection.presence(signs, self.within_calibration)

    def decision(self, escapes: float = USUAL_RATE, false_rejects: float = USUAL_RATE) -> Tensor:
        """(B,), as `Segmentation.decision`: 0 for pass, 1 for review and 2 for fail."""
        return self.inspection.gates(escapes, false_rejects).decide(self.presence.log_odds, self.within_calibration)

    @property
    def novelty(self) -> Tensor:
        """(B,)."""
        if self._novelty is None:
            raise not_fitted()
        return self._novelty

    @property
    def familiar(self) -> Tensor:
        """Boolean (B,)."""
        return self.novelty <= self._limits().photos.threshold

    @property
    def score(self) -> Tensor:
        """(B,)."""
        return self.maps["entropy"].mean(dim=2).mean(dim=1) / math.log(self._estimate.classes)

    def calibrated(self, raw: Tensor) -> Tensor:
        """Raw probabilities (B, C, h, w) of these photos, at each photo's temperature."""
        if not self._promises:
            return raw
        return temper(raw, self._once("temperature", lambda: self.promises.temperature))

    def classes_from(self, thresholds: Tensor) -> Tensor:
        """Boolean (B, C, H, W): each pixel's label, and each class whose raw probability reaches thresholds (B, C)."""
        return self._by_class(lambda raw, labels: classes_reaching(thresholds, raw, labels))

    def abstain(self, error_rate: float = 0.02, by_class: bool | None = None) -> Tensor:
        """Boolean (B, H, W), as `Segmentation.abstain`."""
        thresholds = self.promises.keep_thresholds(error_rate, by_class)
        return self._raw_confidence < thresholds.gather(1, self.labels.flatten(1)).view_as(self.labels)

    def windows(self) -> Iterator[tuple[Window, Tensor]]:
        """The raw probabilities (B, C, h, w) of one part of the photos after another, with its rows and columns."""
        estimate = self._estimate
        if "raw_probabilities" in self._known:
            estimate = HeldEstimate({MEAN: self.raw_probabilities}, estimate.size, self.samples)
        for window, tensors in estimate.windows():
            raw = tensors[MEAN]
            if not isinstance(estimate, HeldEstimate):
                raw = self._checked_against_labels(raw.to(self.labels.device), window)
            yield window, raw

    def class_sums(self, counted: Tensor | None = None) -> ClassSums:
        """Over all pixels, or over the `counted` ones (B, H, W)."""
        if counted is None and "class_sums" in self._known:
            return self._known["class_sums"]
        maps = [self.labels, self.maps["mutual_information"], *([] if counted is None else [counted])]
        sums = reduce(add, (ClassSums.of(raw, *(x[:, *window] for x in maps)) for window, raw in self.windows()))
        if counted is None:
            self._known["class_sums"] = sums
        return sums

    def assess(self, counted: Tensor | None = None) -> Assessment:
        """The `assessment` of the `counted` pixels (B, H, W) alone."""
        return self.promises.assess(self.class_sums(counted))

    def _on_host(self) -> "SegmentationBatch":
        """It keeps no probabilities at the photos' size."""
        names = ("labels", "_raw_confidence", "_novelty")
        fields: dict[str, Any] = fetch({name: x for name in names if (x := getattr(self, name)) is not None})()
        known = {name: ClassSums(**fetch(vars(x))()) for name, x in self._known.items() if isinstance(x, ClassSums)}
        fields["_promises"] = self._promises and self._promises.on_host()
        return replace(self, **fields, maps=fetch(self.maps)(), _estimate=self._estimate.on_host(), _known=known)

    def _once(self, name: str, compute: Callable[[], Any]) -> Any:
        if name not in self._known:
            self._known[name] = compute()
        return self._known[name]

    def _by_class(self, function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """A tensor with a class axis, from a function of each window's raw probabilities and labels."""
        if not torch.compiler.is_exporting() and self.labels.numel() * self._estimate.classes > MOST_PROBABILITIES:
            raise DataError(
                f"That would be {self.labels.numel() * self._estimate.classes:,} values, one for each class and pixel, "
                f"and the limit is {MOST_PROBABILITIES:,}. Give fewer or smaller images."
            )
        return self._per_pixel(function)

    def _per_pixel(self, function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        parts = ((window, {"": function(raw, self.labels[:, *window])}) for window, raw in self.windows())
        return assemble(parts, self._estimate.size)[""]

    def _checked_against_labels(self, raw: Tensor, window: Window) -> Tensor:
        if (raw.amax(dim=1) - self._raw_confidence[:, *window]).abs().max() > _ROUNDING:
            raise SamplingError(
                "This result's probabilities were too large to keep, and the model or the images have changed since. "
                "Predict again."
            )
        return raw


def classes_reaching(thresholds: Tensor, raw: Tensor, labels: Tensor) -> Tensor:
    """Boolean (B, C, H, W): each pixel's label, and each class whose raw probability reaches thresholds (B, C)."""
    classes = torch.arange(raw.shape[1], device=raw.device)[:, None, None]
    return (raw >= thresholds.to(raw.device)[:, :, None, None]) | (labels[:, None] == classes)
