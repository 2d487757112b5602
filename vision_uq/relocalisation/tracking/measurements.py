"""What a tracker fuses: poses from photos, and steps of odometry."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vision_uq.geometry.rigid import interpolated, is_rigid, lever, offset
from vision_uq.runtime.errors import ConfigError

# Without a covariance, odometry is taken to err by this share of its step, and a little even at rest.
ODOMETRY_SHARE = 0.1
ODOMETRY_AT_REST = 0.001


@dataclass(frozen=True, eq=False)
class Fix:
    """A pose that was measured in a photo.

    Attributes:
        pose: Camera-to-world (4, 4).
        covariance: (6, 6), without the map's own error. That is the same for every photo, and is added to the track's.
        trusted: Whether the pose would be trusted in a map without error.
        doubt: Any reason to distrust it other than a wide covariance, such as a wrong camera.
        keyframe_time: If it comes from optical flow, the time of the keyframe that it rests on.
    """

    pose: np.ndarray
    covariance: np.ndarray
    trusted: bool
    doubt: str | None = None
    keyframe_time: float | None = None


@dataclass(frozen=True, eq=False)
class Step:
    """The camera's pose (4, 4) after a move, and its covariance (6, 6), both in its own frame before the move."""

    motion: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of_body(cls, odometry: ArrayLike, covariance: ArrayLike | None, mount: np.ndarray, scene_size: float) -> "Step":
        """From a user's odometry of the body on which the camera has the pose `mount` (4, 4)."""
        motion = np.array(odometry, np.float64)
        if not is_rigid(motion):
            raise ConfigError("odometry is a 4x4 rigid motion: the pose after the step, in the frame of that before.")
        matrix = _default_covariance(motion, scene_size) if covariance is None else _checked_covariance(covariance)
        to_camera = np.kron(np.eye(2), mount[:3, :3].T) @ lever(motion[:3, :3] @ mount[:3, 3])
        return cls(np.linalg.inv(mount) @ motion @ mount, to_camera @ matrix @ to_camera.T)

    def split(self, share: float) -> tuple["Step", "Step"]:
        """Its first `share`, and the rest."""
        first = interpolated(np.eye(4), self.motion, share)
        rest = np.linalg.inv(first) @ self.motion
        return Step(first, share * self.covariance), Step(rest, (1 - share) * self.covariance)


def _default_covariance(motion: np.ndarray, scene_size: float) -> np.ndarray:
    lengths = np.linalg.norm(offset(motion, np.eye(4)).reshape(2, 3), axis=1)
    deviations = ODOMETRY_SHARE * lengths + ODOMETRY_AT_REST * np.array([scene_size, 1])
    return np.diag(np.repeat(deviations**2, 3))


def _checked_covariance(covariance: ArrayLike) -> np.ndarray:
    matrix = np.array(covariance, np.float64)
    is_symmetric = matrix.shape == (6, 6) and np.isfinite(matrix).all() and np.allclose(matrix, matrix.T)
    if not (is_symmetric and np.linalg.eigvalsh(matrix).min() > -1e-12):
        raise ConfigError("odometry_covariance is a symmetric 6x6 matrix of variances, translation first.")
    return matrix
