"""A reconstruction's metres and its world frame, from the odometry of the robot that filmed it."""

import numpy as np
from scipy import stats
from scipy.spatial.transform import Rotation

from vision_uq.geometry.similarity import Similarity
from vision_uq.runtime.errors import DataError

# Odometry drifts, so lengths are compared over stretches of this share of the path's extent.
STRETCH = 0.25
# Wheels are worn or soft, which all stretches share. As a share of their lengths.
LEAST_SCALE_STD = 0.02
# The odometry is not that of this camera if the stretches' scales differ by more than this share.
MOST_SCALE_SPREAD = 0.2
# A path that is shorter than this many metres gives no scale.
LEAST_EXTENT = 0.05
_CURE = "Give positions= or distance=, or add odometry=none."


def fit_odometry(poses: np.ndarray, in_odom: np.ndarray) -> tuple[Similarity, float]:
    """Fit a reconstruction to the odometry's frame, as that was at the first photo.

    Args:
        poses: The reconstruction's camera-to-world poses (N, 4, 4), in the order of capture.
        in_odom: The same cameras' poses by the odometry, in metres and with z up.

    Returns:
        The similarity into that frame, and the standard deviation of the logarithm of its scale.

    Raises:
        DataError: The robot did not move, or its odometry contradicts the photos.
    """
    log_scales = _log_scales(poses[:, :3, 3], in_odom[:, :3, 3])
    spread = float(stats.median_abs_deviation(log_scales, scale="normal"))
    if spread > MOST_SCALE_SPREAD:
        raise DataError(f"The odometry contradicts the photos: its distances are off by {spread:.0%}. {_CURE}")
    scale = float(np.exp(np.median(log_scales)))
    # Overlapping stretches tell no more than those that fit end to end.
    scale_std = float(np.hypot(spread * STRETCH**0.5, LEAST_SCALE_STD))

    # Every photo tells which way is up. The heading drifts, so the first photo alone gives that.
    turns = in_odom[:, :3, :3] @ poses[:, :3, :3].swapaxes(1, 2)
    up = turns[:, 2].mean(axis=0)
    rotation = Rotation.align_vectors([[0, 0, 1], [1, 0, 0]], [up, turns[0, 0]], [np.inf, 1])[0].as_matrix()
    return Similarity(scale, rotation, in_odom[0, :3, 3] - scale * rotation @ poses[0, :3, 3]), scale_std


def _log_scales(found: np.ndarray, driven: np.ndarray) -> np.ndarray:
    """For the stretch from each of the centres (N, 3): the logarithm of its length in metres over that as found."""
    extent = float(np.linalg.norm(np.ptp(driven, axis=0))) if len(driven) else 0.0
    if extent < LEAST_EXTENT:
        raise DataError(f"By its odometry, the camera hardly moved while it filmed. {_CURE}")
    scales = []
    for start in range(len(driven)):
        metres = np.linalg.norm(driven[start:] - driven[start], axis=1)
        if (far := metres >= STRETCH * extent).any():
            steps = int(far.argmax())
            scales.append(metres[steps] / max(np.linalg.norm(found[start + steps] - found[start]), 1e-12))
    return np.log(scales)
