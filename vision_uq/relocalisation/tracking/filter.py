"""An error-state Kalman filter for a camera's pose, whose measurements err alike while the view stays alike.

The state has 18 numbers: the pose's error as in a result's covariance, its rate of change, and the lasting part of the
measurements' error, in their own standard deviations. Because that part is in the state, a camera that rests does not
grow surer than the map is.
"""

import numpy as np
from scipy.spatial.transform import Rotation

# The share of a measurement's variance that its neighbours have in common with it.
LASTING = 0.85
# That part is forgotten over this change of view: radians, plus distance as a share of the scene's size.
VIEW_MEMORY = 1.0
POSE, RATE, BIAS = slice(0, 6), slice(6, 12), slice(12, 18)


def offset(pose: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """(6,), as `pose_offsets`."""
    return np.r_[pose[:3, 3] - centre[:3, 3], Rotation.from_matrix(pose[:3, :3] @ centre[:3, :3].T).as_rotvec()]


def moved(pose: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The reverse of `offset`."""
    result = np.eye(4)
    result[:3, :3] = (Rotation.from_rotvec(step[3:]) * Rotation.from_matrix(pose[:3, :3])).as_matrix()
    result[:3, 3] = pose[:3, 3] + step[:3]
    return result


class PoseFilter:
    """It starts from one measured `pose` (4, 4) and its `covariance` (6, 6), in a scene of this `size`."""

    def __init__(self, pose: np.ndarray, covariance: np.ndarray, rate_variances: np.ndarray, size: float) -> None:
        self.pose, self._size, self._rate, self._bias = pose, size, np.zeros(6), np.zeros(6)
        self._covariance = np.diag(np.r_[np.zeros(6), rate_variances, np.ones(6)])
        self._covariance[POSE, POSE] = covariance
        self._covariance[POSE, BIAS] = -_lasting_root(covariance)
        self._covariance[BIAS, POSE] = self._covariance[POSE, BIAS].T

    @property
    def covariance(self) -> np.ndarray:
        block = self._covariance[POSE, POSE]
        return (block + block.T) / 2

    def coast(self, transitions: np.ndarray, noises: np.ndarray) -> None:
        """Move on at the present rate. The arguments (2, 2, 2) are `Motion.step` of position and of rotation."""
        halves = np.diag([1, 1, 1, 0, 0, 0]), np.diag([0, 0, 0, 1, 1, 1])
        transition, noise = (np.kron(x[0], halves[0]) + np.kron(x[1], halves[1]) for x in (transitions, noises))
        step, self._rate = np.split(transition @ np.r_[np.zeros(6), self._rate], 2)
        self._advance(step, transition, noise)

    def follow(self, odometry: np.ndarray, covariance: np.ndarray, seconds: float, rate_variances: np.ndarray) -> None:
        """Move by `odometry` (4, 4), whose `covariance` (6, 6) is in the axes of the camera before the move."""
        step, axes = offset(self.pose @ odometry, self.pose), np.kron(np.eye(2), self.pose[:3, :3])
        transition, noise = np.diag(np.repeat([1.0, 0.0], 6)), np.diag(np.r_[np.zeros(6), rate_variances])
        transition[:3, 3:6] = np.cross(np.eye(3), step[:3]).T
        noise[POSE, POSE] = axes @ covariance @ axes.T
        self._rate = step / seconds if seconds else self._rate
        self._advance(step, transition, noise)

    def surprise(self, pose: np.ndarray, covariance: np.ndarray) -> float:
        """The squared Mahalanobis distance of a measurement, were its error wholly its own."""
        miss = offset(pose, self.pose)
        return float(miss @ np.linalg.solve(self.covariance + covariance, miss))

    def correct(self, pose: np.ndarray, covariance: np.ndarray) -> None:
        reading = np.c_[np.eye(6), np.zeros((6, 6)), _lasting_root(covariance)]
        miss, noise = offset(pose, self.pose) - reading[:, BIAS] @ self._bias, (1 - LASTING) * covariance
        gain = np.linalg.solve(reading @ self._covariance @ reading.T + noise, reading @ self._covariance).T
        change, kept = gain @ miss, np.eye(18) - gain @ reading
        self.pose = moved(self.pose, change[POSE])
        self._rate, self._bias = self._rate + change[RATE], self._bias + change[BIAS]
        self._covariance = kept @ self._covariance @ kept.T + gain @ noise @ gain.T

    def _advance(self, step: np.ndarray, transition: np.ndarray, noise: np.ndarray) -> None:
        remembered = np.exp(-(np.linalg.norm(step[:3]) / self._size + np.linalg.norm(step[3:])) / VIEW_MEMORY)
        whole, added = remembered * np.eye(18), (1 - remembered**2) * np.eye(18)
        whole[:12, :12], added[:12, :12] = transition, noise
        self.pose, self._bias = moved(self.pose, step), remembered * self._bias
        self._covariance = whole @ self._covariance @ whole.T + added


def _lasting_root(covariance: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(LASTING * covariance)
