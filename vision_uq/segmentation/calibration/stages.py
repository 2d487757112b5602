"""From calibration frames and spoilt copies to a `Premise`: what makes a photo hard, and how hard it may be."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import optimize

from vision_uq.segmentation.calibration.looks import LookRange
from vision_uq.segmentation.calibration.premise import Difficulty, Measures, Premise
from vision_uq.segmentation.unknown.content import least_content

STAGES = 5
# A stage draws on the frames around it in the order of difficulty, with this deviation as a share of all.
_STAGE_WIDTH = 0.12
# This share of the calibration frames, the easiest, get no wider thresholds than the conformal ones.
_USUAL_SHARE = 0.8
# More doubt is always taken to be harder, even if some copies were sure and wrong.
_LEAST_DOUBT_WEIGHT = 0.5
# At the end of the range of distance, the error rate is taken to be at least this many times the usual one. Otherwise
# a photo just inside the range could get the usual thresholds, and one just outside no promise at all. The same rise
# is assumed of a photo whose looks lie well outside their range.
_LEAST_RISE = 2.0
# No stage has an error rate this much above that of the calibration frames.
_MOST_ERROR_ADDED = 0.2
# Stages whose difficulties differ by less than this are one.
_LEAST_STEP = 1e-4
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
    """Of N photos. The arrays are (N,), and the `error` rate is NaN where it was not kept."""

    measures: Measures
    unspoilt: np.ndarray
    weight: np.ndarray
    error: np.ndarray


def fit_premise(seen: Observations, bandwidth: float) -> tuple[Premise, np.ndarray]:
    """Return the premise, and the weights (stages, N) of the photos in each stage but the first."""
    contrast, coherence, exposure = least_content(seen.measures.content[torch.from_numpy(seen.unspoilt)])
    least = (contrast, coherence - _COHERENCE_SLACK, exposure)
    # A copy that has become blank is outside the calibration whatever else it shows.
    scored = np.isfinite(seen.error) & (seen.unspoilt | (seen.measures.content.numpy() >= least).all(axis=1))

    distance = seen.measures.distance.double().numpy()
    copies = distance[scored & ~seen.unspoilt]
    most_distance = max(_reach(distance[seen.unspoilt]), np.quantile(copies, _DISTANCE_SHARE) if len(copies) else 0)
    distance_weight = math.log(_LEAST_RISE) / float(most_distance - np.median(distance[seen.unspoilt]))
    rule = _fit_difficulty(seen, scored, least_weights=(distance_weight, _LEAST_DOUBT_WEIGHT, 0.0))
    difficulty = rule(seen.measures).double().numpy()

    usual = float(np.quantile(difficulty[seen.unspoilt], _USUAL_SHARE))
    weights = _stage_weights(difficulty, seen.weight * (scored & (difficulty > usual)))
    error = np.nan_to_num(seen.error)
    # The stages end where the model breaks down, since its probabilities say nothing there.
    usual_error = error[scored & seen.unspoilt].sum() / max(1, (scored & seen.unspoilt).sum())
    weights = weights[np.logical_and.accumulate(weights @ error <= usual_error + _MOST_ERROR_ADDED)]
    weights = weights[np.diff(weights @ difficulty, prepend=usual) > _LEAST_STEP]
    stages = [usual, *(weights @ difficulty).tolist()]
    most_difficulty = max(_reach(difficulty[seen.unspoilt]), stages[-1])
    return Premise(bandwidth, rule, tuple(stages), float(most_distance), most_difficulty, least), weights


def _fit_difficulty(seen: Observations, scored: np.ndarray, least_weights: tuple[float, float, float]) -> Difficulty:
    """By least squares on the logarithm of the `scored` photos' error rates."""
    frames = {name: x.numpy()[seen.unspoilt] for name, x in vars(seen.measures).items()}
    unfitted = Difficulty(
        weights=least_weights,
        usual_distance=float(np.median(frames["distance"])),
        usual_doubt=float(np.median(frames["doubt"])),
        looks=LookRange.fit(frames["looks"]),
        most_caution=math.log(_LEAST_RISE),
    )
    if scored.sum() < 2:
        return unfitted
    features = unfitted.features(seen.measures).double().numpy()[scored]
    features -= features.mean(axis=0)
    target = np.log(seen.error[scored] + _LEAST_ERROR)
    gains = optimize.nnls(features, target - target.mean() - features @ least_weights)[0]
    return replace(unfitted, weights=tuple((gains + least_weights).tolist()))


def _stage_weights(difficulty: np.ndarray, own_weights: np.ndarray) -> np.ndarray:
    """(STAGES, N), from the easiest of the photos that have a weight to the hardest. Each row adds up to 1."""
    rows = np.flatnonzero(own_weights)
    rows = rows[np.argsort(difficulty[rows])]
    if not len(rows):
        return np.zeros((0, len(difficulty)))
    places = (np.arange(len(rows)) + 0.5) / len(rows)
    centres = (np.arange(STAGES) + 1) / STAGES
    weights = np.zeros((STAGES, len(difficulty)))
    weights[:, rows] = own_weights[rows] * np.exp(-0.5 * ((places - centres[:, None]) / _STAGE_WIDTH) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def _reach(values: np.ndarray) -> float:
    """A value that a photo like the calibration frames will hardly pass."""
    spread = max(values.std(), 1e-3)
    return float(max(values.mean() + _DEVIATIONS * spread, values.max() + _MARGIN * spread))
