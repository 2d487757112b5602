"""Pose metrics. A frame that could not be localised has infinite errors. Undefined figures are NaN."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from vision_uq.geometry.poses import pose_errors

BOOTSTRAP_DRAWS = 1000
# Resampling fewer runs gives an interval that is far too narrow.
LEAST_RUNS = 5


@dataclass(frozen=True, eq=False)
class PoseErrors:
    """`position` (N,) in the data's units, and `rotation` (N,) in degrees."""

    position: np.ndarray
    rotation: np.ndarray

    @classmethod
    def between(cls, estimates: np.ndarray, truth: np.ndarray, localised: np.ndarray | bool = True) -> "PoseErrors":
        """Of camera-to-world poses (N, 4, 4), or of one (4, 4) estimate for every frame."""
        errors = pose_errors(torch.tensor(estimates), torch.tensor(truth))
        return cls(*(np.where(localised, error.numpy(), np.inf) for error in errors))

    def within(self, distance: float, degrees: float) -> np.ndarray:
        return (self.position <= distance) & (self.rotation <= degrees)

    def figures(self, units: str) -> dict[str, float]:
        """In a scene of unknown scale the metre figures are undefined, and `median_position_scene_units` stands in."""
        median = float(np.median(self.position))
        metric = units == "metres"
        return {
            "median_position_m": median if metric else math.nan,
            "median_rotation_deg": float(np.median(self.rotation)),
            "within_5cm_5deg": float(self.within(0.05, 5).mean()) if metric else math.nan,
            **({} if metric else {"median_position_scene_units": median}),
        }


def interval_over_runs(statistic: Callable[..., float], runs: np.ndarray, *columns: np.ndarray) -> list[float]:
    """A 95% interval [low, high] of `statistic(*columns)`, resampling whole runs, since their frames are alike."""
    members = [np.flatnonzero(runs == run) for run in np.unique(runs)]
    if len(members) < LEAST_RUNS:
        return [math.nan, math.nan]
    draws = np.random.default_rng(0).integers(len(members), size=(BOOTSTRAP_DRAWS, len(members)))
    chosen = (np.concatenate([members[run] for run in draw]) for draw in draws)
    values = np.array([statistic(*(column[rows] for column in columns)) for rows in chosen])
    values = values[np.isfinite(values)]
    return np.quantile(values, [0.025, 0.975]).tolist() if len(values) else [math.nan, math.nan]
