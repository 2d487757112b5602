"""Fitting a reconstruction to the known positions of some photos: whether they agree, and what error is left."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy import stats

from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.intrinsics import AXIS_STD
from vision_uq.relocalisation.uncertainty.map_error import MapError, similarity_derivatives
from vision_uq.runtime.errors import DataError

logger = logging.getLogger(__name__)

# Positions of unknown accuracy contradict the photos if one is missed by more than this share of their extent.
MOST_MISS = 0.1
# A position is a blunder if chance would put one of the set so far from the others less often than this.
BLUNDER_CHANCE = 0.001
# The reconstruction itself may miss a position by this share of the extent, so a smaller miss is no blunder.
LEAST_BLUNDER = 0.02
# How far a reconstruction's cameras are turned, in radians, if their intrinsics were given. Otherwise it is AXIS_STD.
GIVEN_AXIS_STD = 0.0005
# Such a turn moves the scene by that angle times its size. This share of that stays after the fit, as bending.
BENDING_SHARE = 0.3
_SIMILARITY_SIZE = 7


def fit_positions(names: Sequence[str], found: np.ndarray, known: np.ndarray, accuracy: float | None) -> Similarity:
    """From the reconstruction's centres (N, 3) to the known ones, which err by `accuracy` on each axis, if stated."""
    similarity = Similarity.between(found, known)
    misses = np.linalg.norm(similarity.points(found) - known, axis=1)
    # A blunder pulls the fit towards itself, so the suspect is the one without which the others fit best.
    suspect = int(misses.argmax())
    if len(known) > 3:
        rests = [_squared_misses(np.delete(found, row, 0), np.delete(known, row, 0)) for row in range(len(known))]
        suspect = int(np.argmin(rests))
    if _contradict(found, known, suspect, accuracy) or (not accuracy and misses.max() > MOST_MISS * extent(known)):
        raise DataError(
            f"The known positions contradict the photos: {names[suspect]} is missed by {misses[suspect]:.2f} m. Check "
            "their rows, units and axes. If they are all that rough, state it in metres with accuracy=."
        )
    logger.info("The %d known positions are met to within %.3f m.", len(known), misses.max())
    return similarity


def error_left(
    fitted: np.ndarray, known: np.ndarray, accuracy: float | None, scene_size: float, camera_given: bool
) -> MapError:
    """Of a map whose centres (N, 3) were `fitted` to the `known` ones."""
    rotation_std = GIVEN_AXIS_STD if camera_given else AXIS_STD
    position_std = BENDING_SHARE * rotation_std * scene_size
    degrees_of_freedom = known.size - _SIMILARITY_SIZE
    variance = np.square(fitted - known).sum() / degrees_of_freedom
    if accuracy:
        variance = max(variance, accuracy**2)
    else:  # a few misses may be small by chance
        variance *= (stats.t.ppf(0.95, degrees_of_freedom) / stats.norm.ppf(0.95)) ** 2
    centre = fitted.mean(axis=0)
    rows = similarity_derivatives(fitted - centre)[:, :3].reshape(-1, _SIMILARITY_SIZE)
    covariance = (variance + position_std**2) * np.linalg.inv(rows.T @ rows)
    return MapError(tuple(centre.tolist()), tuple(map(tuple, covariance.tolist())), position_std, rotation_std)


def extent(points: np.ndarray) -> float:
    """The diagonal of the box around points (N, 3)."""
    return float(np.linalg.norm(np.ptp(points, axis=0)))


def _contradict(found: np.ndarray, known: np.ndarray, suspect: int, accuracy: float | None) -> bool:
    """Whether the suspect alone spoils the fit beyond chance, or all of them miss by more than their accuracy."""
    total = _squared_misses(found, known)
    degrees_of_freedom = known.size - _SIMILARITY_SIZE
    chance = BLUNDER_CHANCE / len(known)
    allowed = (LEAST_BLUNDER * extent(known)) ** 2
    if accuracy and total > accuracy**2 * stats.chi2.isf(chance, degrees_of_freedom) + allowed * len(known):
        return True
    if len(known) == 3:
        return False
    rest = _squared_misses(np.delete(found, suspect, 0), np.delete(known, suspect, 0))
    limit = 3 * stats.f.isf(chance, 3, degrees_of_freedom - 3) * rest / (degrees_of_freedom - 3)
    stated_limit = (accuracy or 0) ** 2 * stats.chi2.isf(chance, 3)
    return total - rest > max(limit, stated_limit, allowed)


def _squared_misses(found: np.ndarray, known: np.ndarray) -> float:
    return float(np.square(Similarity.between(found, known).points(found) - known).sum())
