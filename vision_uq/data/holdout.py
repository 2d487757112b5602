"""Validation frames for data that has none."""

import numpy as np

from vision_uq.data.dataset import Dataset
from vision_uq.errors import ConfigError, DataError


def hold_out_runs(data: Dataset, share: float, run_length: int) -> tuple[Dataset, Dataset]:
    """Split into (training, held-out) frames: `share` of them, in evenly spaced runs of about `run_length`.

    Neighbouring frames of a video are nearly identical, so frames held out one by one would measure memory.
    """
    if not 0 < share <= 0.5 or run_length < 1:
        raise ConfigError("data.holdout must be above 0 and at most 0.5, and data.holdout_run at least 1.")
    if len(data) < 3:
        raise DataError(f"{data.root} has {len(data)} training frame(s). At least 3 are needed, to hold one out.")
    wanted = max(1, round(len(data) * share))
    runs = min(wanted, max(2, round(wanted / run_length)))
    held = np.zeros(len(data), dtype=bool)
    for index, run in enumerate(np.array_split(np.arange(wanted), runs)):
        start = int((index + 0.5) * len(data) / runs - len(run) / 2)
        held[start : start + len(run)] = True
    kept, left_out = ([data.frames[index] for index in np.flatnonzero(chosen)] for chosen in (~held, held))
    return data.with_frames(kept), data.with_frames(left_out)
