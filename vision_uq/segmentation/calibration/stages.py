"""From calibration frames and spoilt copies to a `Premise`: what makes a photo hard, and how hard it may be."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import optimize

from vision_uq.segmentation.calibration.premise import LEAST_DOUBT, Difficulty, Premise
from vision_uq.segmentation.unknown.content import least_content

STAGES = 5
# A stage draws on the frames around it in the order of difficulty, with this deviation as a share of all.
_STAGE_WIDTH = 0.1
# Error rates below this are all alike.
_LEAST_ERROR = 0.005
# The calibration reaches as far as this share of the spoilt copies do. The few beyond say too little.
_DISTANCE_SHARE = 0.8
# In any case, it reaches this many deviations past the calibration frames' mean, and a little past each of them.
_DEVIATIONS, _MARGIN = 4.0, 1.0
# Photos that are mostly noise have a coherence near 0, which varies by about this much.
_COHERENCE_SLACK = 0.05


@dataclass(frozen=True, eq=False)
class Observations:
    """For each of N photos, all (N,) but for the `content` (N, 3). The `error` is NaN where it was not kept."""

    unspoilt: np.ndarray
    distance: np.ndarray
    doubt: np.ndarray
    content: np.ndarray
    error: np.ndarray


def fit_premise(seen: Observations, bandwidth: float) -> tuple[Premise, np.ndarray]:
    """Return the premise, and the weights (stages, N) of the photos in each stage but the first."""
    contrast, coherence, exposure = least_content(torch.tensor(seen.content[seen.unspoilt]))
    least = (contrast, coherence - _COHERENCE_SLACK, exposure)
    # A copy that has become blank is outside the calibration whatever else it shows.
    scored = np.isfinite(seen.error) & (seen.unspoilt | (seen.content >= least).all(axis=1))
    rule = _fit_difficulty(seen.distance[scored], seen.doubt[scored], seen.error[scored])
    difficulty = rule(torch.tensor(seen.distance), torch.tensor(seen.doubt)).numpy()

    copies = seen.distance[scored & ~seen.unspoilt]
    most_distance = max(
        _reach(seen.distance[seen.unspoilt]), np.quantile(copies, _DISTANCE_SHARE) if len(copies) else 0
    )
    usual = float(difficulty[seen.unspoilt].mean())
    weights = _stage_weights(difficulty, scored & (difficulty > usual))
    stages = [usual, *(weights @ difficulty).tolist()]
    rising = np.diff(stages) > 1e-4
    stages = [usual, *np.compress(rising, stages[1:]).tolist()]
    most_difficulty = max(_reach(difficulty[seen.unspoilt]), stages[-1])
    return Premise(bandwidth, rule, tuple(stages), float(most_distance), most_difficulty, least), weights[rising]


def _fit_difficulty(distance: np.ndarray, doubt: np.ndarray, error: np.ndarray) -> Difficulty:
    """By least squares on the logarithm of the error rate. Neither weight may be negative."""
    if len(error) < 2:
        return Difficulty(0.0, 0.0)
    features = np.c_[distance, np.log(doubt + LEAST_DOUBT)]
    target = np.log(error + _LEAST_ERROR)
    weights = optimize.nnls(features - features.mean(axis=0), target - target.mean())[0]
    return Difficulty(*weights.tolist())


def _stage_weights(difficulty: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """(STAGES, N), from the easiest of the `chosen` photos to the hardest. Each row adds up to 1."""
    rows = np.flatnonzero(chosen)[np.argsort(difficulty[chosen])]
    if not len(rows):
        return np.zeros((0, len(difficulty)))
    places = (np.arange(len(rows)) + 0.5) / len(rows)
    centres = (np.arange(STAGES) + 1) / STAGES
    weights = np.zeros((STAGES, len(difficulty)))
    weights[:, rows] = np.exp(-0.5 * ((places - centres[:, None]) / _STAGE_WIDTH) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def _reach(values: np.ndarray) -> float:
    """A value that a photo like the calibration frames will hardly pass."""
    spread = max(values.std(), 1e-3)
    return float(max(values.mean() + _DEVIATIONS * spread, values.max() + _MARGIN * spread))
