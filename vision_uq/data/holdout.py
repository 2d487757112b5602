"""Splits for data that has none.

A group is never divided. Neighbouring frames of a video are nearly identical too, so frames set aside one by one would
measure memory. They are taken in runs.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.ndimage import minimum_filter1d

from vision_uq.data.dataset import Dataset
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.settings.data import HOLDOUT_SHARE, RUN_LENGTH

TEST_SHARE = 0.2
# Runs that are to span the data: how many there are, and the groups in them unless those are over the share.
SPANNING_RUNS = 5
SPANNING_GROUPS = 50
MOST_SPANNING_SHARE = 0.25


def hold_out_runs(data: Dataset, share: float, run_length: int, stratify: bool = False) -> tuple[Dataset, Dataset]:
    """Split into (training, held-out) frames: `share` of the groups, in even runs of about `run_length` frames.

    With `stratify`, the runs are taken in the order of `groups_by_class`.
    """
    if not 0 < share <= 0.5 or run_length < 1:
        raise ConfigError("data.holdout must be above 0 and at most 0.5, and data.holdout_run at least 1.")
    if len(data) < 2:
        raise DataError(f"{data.root} has {len(data)} training frame(s). At least 2 are needed, to hold one out.")
    if data.group_count < 2:
        raise DataError(
            f"All {len(data)} training frames of {data.root} are in one group, by data.groups or as copies of one "
            "photo. At least 2 groups are needed, to hold one out."
        )
    held = _in_runs(groups_by_class(data) if stratify else data.groups, share, run_length, offset=0.5)
    return data.where(~held), data.where(held)


def hold_out_spanning_runs(data: Dataset, least_share: float, longest_run: int) -> tuple[Dataset, Dataset]:
    """Runs from all over the data, and their middles, which are no neighbours of the frames outside the runs."""
    share = max(least_share, min(MOST_SPANNING_SHARE, SPANNING_GROUPS / data.group_count))
    run_length = max(1, min(longest_run, round(share * len(data) / SPANNING_RUNS)))
    held = _in_runs(data.groups, share, run_length, offset=0.5)
    margin = round(run_length / 10)
    is_inside = minimum_filter1d(held, 2 * margin + 1)
    return data.where(held), data.where(is_inside if is_inside.any() else held)


def deal_folds(groups: np.ndarray, folds: int, share: float, run_length: int) -> np.ndarray:
    """Each frame's fold (N,), from its group's number (N,). Fold 0 is what `hold_out_runs` holds out.

    The others take runs in turn, which are by turns one and two `run_length`s long, so that errors are seen at several
    distances from the training frames. Few frames make shorter runs, and may fill fewer folds.
    """
    fold_of_group = np.zeros(groups.max() + 1, dtype=int)
    rest = np.unique(groups[~_in_runs(groups, share, run_length, offset=0.5)])
    length = max(1, min(_groups_per_run(groups, run_length), len(rest) // (3 * (folds - 1))))
    start = 0
    turn = 0
    while start < len(rest):
        rounds, fold = divmod(turn, folds - 1)
        stop = start + length * (1 + (rounds + fold) % 2)
        fold_of_group[rest[start:stop]] = 1 + fold
        start = stop
        turn = turn + 1
    return fold_of_group[groups]


def deal_by_class(data: Dataset, folds: int, share: float) -> np.ndarray:
    """As `deal_folds`, a group at a time, so that each fold has its share of every class."""
    groups = groups_by_class(data)
    fold_of_group = np.zeros(data.group_count, dtype=int)
    rest = np.unique(groups[~_in_runs(groups, share, 1, offset=0.5)])
    fold_of_group[rest] = 1 + np.arange(len(rest)) % (folds - 1)
    return fold_of_group[groups]


def groups_by_class(data: Dataset) -> np.ndarray:
    """Each frame's group (N,), numbered so that the groups whose rarest class is the same come together."""
    groups = data.groups
    classes_of = [set[int]() for _ in range(data.group_count)]
    for group, frame in zip(groups, data.frames, strict=True):
        classes_of[group] |= frame.holds
    counts = Counter(label for labels in classes_of for label in labels)
    rarest = [min(((counts[label], label) for label in labels), default=(0, 0)) for labels in classes_of]
    return np.argsort(sorted(range(len(rarest)), key=rarest.__getitem__))[groups]


def make_splits(data: Dataset) -> Dataset:
    """Give every frame a split, by its group's place in the data set alone. `val` is what training would hold out."""
    splits = np.full(len(data), "train")
    # The offsets differ so that test runs and validation runs are not neighbours.
    for split, share, offset in (("test", TEST_SHARE, 0.8), ("val", HOLDOUT_SHARE, 0.5)):
        left = data.where(splits == "train")
        if left.group_count > 1:
            splits[np.flatnonzero(splits == "train")[_in_runs(left.groups, share, RUN_LENGTH, offset)]] = split
    frames = tuple(replace(frame, split=split) for frame, split in zip(data.frames, splits.tolist(), strict=True))
    return replace(data, frames=frames, made_splits=True)


def _in_runs(groups: np.ndarray, share: float, run_length: int, offset: float) -> np.ndarray:
    """Which frames (N,) are in a run. Each run's middle lies `offset` of the way through its stretch of the data."""
    sizes = np.bincount(groups)
    # Setting aside a group that is far above the share would leave little to train on.
    candidates = np.flatnonzero(sizes <= max(sizes.min(), 2 * share * len(groups)))
    wanted = min(len(candidates), max(1, round(len(sizes) * share)))
    runs = min(wanted, max(2, round(wanted / _groups_per_run(groups, run_length))))
    chosen = np.zeros(len(sizes), dtype=bool)
    for index, run in enumerate(np.array_split(np.arange(wanted), runs)):
        start = int((index + offset) * len(candidates) / runs - len(run) / 2)
        chosen[candidates[start : start + len(run)]] = True
    return chosen[groups]


def _groups_per_run(groups: np.ndarray, run_length: int) -> int:
    return max(1, round(run_length / np.bincount(groups).mean()))
