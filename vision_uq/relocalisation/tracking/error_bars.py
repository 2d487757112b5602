"""The model's rule of trust, for the poses that a tracker works out itself."""

from dataclasses import replace

import numpy as np
import torch

from vision_uq.relocalisation.description import RelocaliserDescription
from vision_uq.relocalisation.results import Localisation
from vision_uq.relocalisation.tracking.measurements import Fix
from vision_uq.relocalisation.uncertainty.trust import UNSURE, unsure_reason


def map_covariance(description: RelocaliserDescription, pose: np.ndarray) -> np.ndarray:
    """What the map's own error adds to the covariance (6, 6) of a camera-to-world pose (4, 4)."""
    if not description.map_error:
        return np.zeros((6, 6))
    return description.map_error.covariance(torch.tensor(pose)).numpy()


def judge(description: RelocaliserDescription, covariance: np.ndarray) -> tuple[float, str | None]:
    """The probability that a pose of this covariance is within the tolerance and, if that is too low, the reason."""
    assert description.calibration and description.tolerance
    trust = description.calibration.trust
    probability = float(trust.probability(torch.from_numpy(covariance), *description.tolerance))
    is_sure = probability >= trust.least_probability
    return probability, None if is_sure else unsure_reason(probability, description.tolerance, description.units)


def doubt_in(reason: str | None) -> str | None:
    """The reason for distrusting a pose, unless that is only that its covariance is wide."""
    return reason if reason and not reason.startswith(UNSURE) else None


def as_fix(description: RelocaliserDescription, result: Localisation, keyframe_time: float | None = None) -> Fix:
    """Of a result that is localised."""
    covariance = result.covariance - map_covariance(description, result.camera_to_world)
    # The filter weighs a wide covariance itself. Any other doubt, such as of the camera, passes to the track.
    doubt = doubt_in(result.reason)
    trusted = result.trusted or (not doubt and _is_sure(description, covariance))
    return Fix(result.camera_to_world.copy(), covariance, trusted, doubt, keyframe_time)


def widened(description: RelocaliserDescription, fix: Fix, added: np.ndarray) -> Fix:
    """The fix with this covariance (6, 6) added to its own."""
    covariance = fix.covariance + added
    trusted = fix.trusted and (not added.any() or _is_sure(description, covariance))
    return replace(fix, covariance=covariance, trusted=trusted)


def _is_sure(description: RelocaliserDescription, covariance: np.ndarray) -> bool:
    return judge(description, covariance)[1] is None
