"""What calibration frames and their spoilt copies say of one kind of result, such as that of a single pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vision_uq.core.pipeline import Batch
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.calibration.curves import ErrorCurves
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration
from vision_uq.segmentation.evaluation.metrics import Truth
from vision_uq.segmentation.inspection.fitting import InspectionTally
from vision_uq.segmentation.quality.calibration import QualityCalibration, QualityTally


@dataclass(frozen=True)
class Role:
    """Of one photo. An `unspoilt` one is a calibration frame, and it has a `weight` in the harder stages.

    A calibration frame's `defects` are those of `defects_in`, at the mask's own size.
    """

    group: int
    unspoilt: bool
    weight: float
    defects: tuple[int, ...] | None = None


class Errors:
    """The frames of a group must come one after another. Only photos with a weight keep curves of their own."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._quality = QualityTally(len(classes))
        self._inspection = InspectionTally(classes)
        self._roles: list[Role] = []
        self._staged: dict[int, ErrorCurves] = {}
        # The sum over the groups that are complete, in which each counts once.
        self._total: ErrorCurves | None = None
        # The group whose frames are coming in, and the sum over them so far.
        self._group: int | None = None
        self._group_sum: ErrorCurves | None = None
        self._samples = 0

    def add(self, result: SegmentationBatch, batch: Batch, truth: Truth, roles: Sequence[Role], void: int) -> None:
        self._samples = result.samples
        whole = result.class_sums()
        has_void = any(void in sample.mask for sample in batch.samples if sample.mask is not None)
        self._quality.add(result.labels, whole, result.class_sums(truth.known) if has_void else whole, truth)
        for row, (sample, raw, role) in enumerate(zip(batch.samples, result.raw_probabilities, roles, strict=True)):
            assert sample.mask is not None
            if role.defects is not None:
                self._inspection.add(result, row, sample.mask, void, role.defects, role.group)
            curves = ErrorCurves.of_image(raw, sample.mask, void)
            if role.weight:
                self._staged[len(self._roles)] = curves
            if role.unspoilt:
                self._count(curves, role.group)
            self._roles.append(role)

    def fit(self) -> SegmentationCalibration:
        """For photos like the calibration frames."""
        self._complete_group()
        assert self._total
        fitted = SegmentationCalibration.fit([self._total], self._samples)
        frames = self._quality.frames(self._samples)
        rows = np.array([role.unspoilt for role in self._roles]) & frames.counts.any(axis=(1, 2))
        groups = np.array([role.group for role in self._roles])
        quality = QualityCalibration.fit(frames[rows], groups[rows], self._classes)
        return replace(fitted, quality=quality, inspection=self._inspection.fit())

    def error_rates(self, by_class: bool) -> np.ndarray:
        """(N,): each photo's share of wrong pixels, or its mean over the true classes. It is NaN without a weight."""
        rates = np.full(len(self._roles), np.nan)
        for row, curves in self._staged.items():
            self._staged[row] = curves = curves.on_host()
            if curves.frames[0]:
                # At the highest threshold, a set holds the label alone.
                missed = curves.missed[:, -1]
                rates[row] = missed[1:][curves.frames[1:] > 0].mean() if by_class else missed[0]
        return rates

    def with_stages(self, fitted: SegmentationCalibration, weights: np.ndarray) -> SegmentationCalibration:
        """With the harder stages, in which the photos have these `weights` (stages, N)."""
        staged = {row: curves.on_host() for row, curves in self._staged.items()}
        harder = tuple(
            replace(
                SegmentationCalibration.fit((x * own[row] for row, x in staged.items()), self._samples),
                frames=fitted.frames,  # the copies are no new examples of any class
                sets_by_class=fitted.sets_by_class,
                abstain_by_class=fitted.abstain_by_class,
            )
            for own in weights
        )
        assert fitted.quality
        rows = np.flatnonzero(weights.any(axis=0))
        quality = fitted.quality.with_stages(self._quality.frames(self._samples)[rows], weights[:, rows])
        return replace(fitted, harder=harder, quality=quality)

    def _count(self, curves: ErrorCurves, group: int) -> None:
        if group != self._group:
            self._complete_group()
        self._group = group
        self._group_sum = self._group_sum + curves if self._group_sum else curves

    def _complete_group(self) -> None:
        if self._group_sum:
            mean = self._group_sum.as_one()
            self._total = self._total + mean if self._total else mean
        self._group_sum = None
