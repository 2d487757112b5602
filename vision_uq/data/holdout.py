"""Splits for data that has none.

Neighbouring frames of a video are nearly identical, so frames set aside one by one would measure memory. They are taken
in runs.
"""

from dataclasses import replace

import numpy as np

from vision_uq.data.dataset import Dataset
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.settings.data import HOLDOUT_SHARE, RUN_LENGTH

TEST_SHARE = 0.2


def hold_out_runs(data: Dataset, share: float, run_length: int) -> tuple[Dataset, Dataset]:
    """Split into (training, held-out) frames: `share` of them, in evenly spaced runs of about `run_length`."""
    if not 0 < share <= 0.5 or run_length < 1:
        raise ConfigError("data.holdout must be above 0 and at most 0.5, and data.holdout_run at least 1.")
    if len(data) < 2:
        raise DataError(f"{data.root} has {len(data)} training frame(s). At least 2 are needed, to hold one out.")
    held = _runs(len(data), share, run_length, offset=0.5)
    kept, left_out = ([data.frames[index] for index in np.flatnonzero(chosen)] for chosen in (~held, held))
    return data.with_frames(kept), data.with_frames(left_out)


def deal_folds(frames: int, folds: int, share: float, run_length: int) -> np.ndarray:
    """Each frame's fold (N,). Fold 0 is what `hold_out_runs` holds out.

    The others take runs in turn, which are by turns one and two `run_length`s long, so that errors are seen at several
    distances from the training frames. Few frames make shorter runs, and may fill fewer folds.
    """
    dealt = np.zeros(frames, dtype=int)
    rest = np.flatnonzero(~_runs(frames, share, run_length, offset=0.5))
    length = max(1, min(run_length, len(rest) // (3 * (folds - 1))))
    start = 0
    turn = 0
    while start < len(rest):
        rounds, fold = divmod(turn, folds - 1)
        stop = start + length * (1 + (rounds + fold) % 2)
        dealt[rest[start:stop]] = 1 + fold
        start = stop
        turn = turn + 1
    return dealt


def make_splits(data: Dataset) -> Dataset:
    """Give every frame a split, by its place in the data set alone. `val` is what training would hold out."""
    splits = np.full(len(data), "train")
    # The offsets differ so that test runs and validation runs are not neighbours.
    for split, share, offset in (("test", TEST_SHARE, 0.8), ("val", HOLDOUT_SHARE, 0.5)):
        if len(left := np.flatnonzero(splits == "train")) > 1:
            splits[left[_runs(len(left), share, RUN_LENGTH, offset)]] = split
    frames = tuple(replace(frame, split=split) for frame, split in zip(data.frames, splits.tolist(), strict=True))
    return replace(data, frames=frames, made_splits=True)


def _runs(frames: int, share: float, run_length: int, offset: float) -> np.ndarray:
    """Which frames are in a run. Each run's middle lies `offset` of the way through its stretch of the data."""
    wanted = max(1, round(frames * share))
    runs = min(wanted, max(2, round(wanted / run_length)))
    chosen = np.zeros(frames, dtype=bool)
    for index, run in enumerate(np.array_split(np.arange(wanted), runs)):
        start = int((index + offset) * frames / runs - len(run) / 2)
        chosen[start : start + len(run)] = True
    return chosen
