"""Dividing the frames of a training run into those that train it, pick its weights and calibrate it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from vision_uq.data.dataset import Dataset, Frame
from vision_uq.data.holdout import deal_by_class, deal_folds, hold_out_runs, hold_out_spanning_runs
from vision_uq.settings.data import TrainingDataSettings
from vision_uq.splits.breadth import is_narrow
from vision_uq.splits.manifest import NO_FOLD
from vision_uq.splits.roles import PLENTY, Roles

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Division:
    """The `frames` that train, and the `held_out` ones, which are the val split or were `set_aside` from training.

    Of those, the `picking` ones choose the best weights. Where there are none, the last weights are kept. With `folds`,
    the training frames calibrate, and the first fold counts as set aside.
    """

    frames: Dataset
    held_out: Dataset
    set_aside: Dataset
    picking: Dataset
    calibrating: Dataset
    folds: Mapping[Frame, int] = field(default_factory=dict)

    @property
    def calibration_size(self) -> int:
        """The groups that can calibrate."""
        if self.folds:
            return self.frames.where(self.folds[frame] != NO_FOLD for frame in self.frames.frames).group_count
        return self.calibrating.group_count


def divide(
    frames: Dataset, val: Dataset, source: TrainingDataSettings, roles: Roles | None, earlier: Mapping[Frame, str]
) -> Division:
    """Divide the training split's `frames` and the `val` split, which may be empty.

    `earlier` holds what any of them were to the model that training starts from. Without `roles`, the held-out frames
    both pick the weights and calibrate.
    """
    spent = {frame for frame in frames.frames if frame.reviewed or earlier.get(frame) == "trained"}
    usable = _outside_groups_of(frames, spent)
    can_fold = usable.group_count > 1
    if source.folds and can_fold:
        return _cross_validated(frames, usable, val, source.folds, source)
    if roles and val and can_fold and not source.trust_val and is_narrow(val, frames):
        logger.info(
            "The val split is far narrower than the training frames, and would flatter the calibration. It only picks "
            "the weights. data.trust_val=true lets it calibrate."
        )
        division = _spanning(frames, usable, val, source)
    else:
        division = _held_out(frames, usable, val, source, roles, earlier)
    held_out = (division.set_aside or division.held_out).group_count
    folds_give_more = source.folds is None and can_fold and usable.group_count > held_out
    if roles and folds_give_more and (folds := roles.folds(held_out)):
        logger.info("%d held-out frames are too few, so folds will calibrate. data.folds=0 is quicker.", held_out)
        return _cross_validated(frames, usable, val, folds, source)
    return division


def _held_out(
    frames: Dataset,
    usable: Dataset,
    val: Dataset,
    source: TrainingDataSettings,
    roles: Roles | None,
    earlier: Mapping[Frame, str],
) -> Division:
    """Without a val split, runs of new frames are set aside, and so are those that the earlier model had held out."""
    set_aside = set[Frame]()
    if not val:
        new = _outside_groups_of(usable, set(earlier))
        set_aside = {*usable.frames} - {*new.frames}
        if new.group_count > 1:
            set_aside |= {*hold_out_runs(new, source.holdout, source.holdout_run, source.stratify)[1].frames}
        # Something must train and something validate, even if that cannot calibrate.
        if len(set_aside) in (0, len(frames)):
            set_aside = {*hold_out_runs(frames, source.holdout, source.holdout_run, source.stratify)[1].frames}
    is_set_aside = np.array([frame in set_aside for frame in frames.frames])
    held_out = val or frames.where(is_set_aside)
    picking, calibrating = roles.divide(held_out) if roles else (held_out, held_out)
    return Division(frames.where(~is_set_aside), held_out, frames.where(is_set_aside), picking, calibrating)


def _spanning(frames: Dataset, usable: Dataset, val: Dataset, source: TrainingDataSettings) -> Division:
    """Runs from all over the training frames calibrate. A narrow val split needs few of its frames to pick."""
    runs, middles = hold_out_spanning_runs(usable, source.holdout, source.holdout_run)
    picking = val.evenly(PLENTY)
    return Division(_outside_groups_of(frames, set(runs.frames)), picking, middles, picking, middles)


def _cross_validated(
    frames: Dataset, usable: Dataset, val: Dataset, count: int, source: TrainingDataSettings
) -> Division:
    set_aside = hold_out_runs(usable, source.holdout, source.holdout_run, source.stratify)[1]
    if source.stratify:
        dealt = deal_by_class(usable, count, source.holdout)
    else:
        dealt = deal_folds(usable.groups, count, source.holdout, source.holdout_run)
    folds = dict.fromkeys(frames.frames, NO_FOLD) | dict(zip(usable.frames, dealt.tolist(), strict=True))
    return Division(frames, val, set_aside, val, val, folds)


def _outside_groups_of(data: Dataset, frames: set[Frame]) -> Dataset:
    groups = data.groups
    return data.where(~np.isin(groups, groups[[frame in frames for frame in data.frames]]))
