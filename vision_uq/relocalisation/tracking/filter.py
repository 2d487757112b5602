"""An error-state Kalman filter for a camera's pose, whose measurements share most of their error.

The state has 12 numbers: the pose's error as in a result's covariance, and its rate of change. The filter weighs
measurements by the part of their error that is their own. The part that they share cannot be averaged away, nor can it
be estimated safely, so the filter only follows how much of it has come into the state, and adds that to its covariance.
"""

import numpy as np

from vision_uq.geometry.rigid import lever, moved, offset

# As multiples of a measurement's covariance: its own error, and the one that it shares with its neighbours. The second
# is above 1 since a whole stretch of frames may be worse than the covariances are on average.
INDEPENDENT = 0.3
SHARED = 1.5
POSE = slice(0, 6)
RATE = slice(6, 12)
# They pick a pose's position, and its rotation.
_PARTS = np.array([np.diag([1.0, 1, 1, 0, 0, 0]), np.diag([0.0, 0, 0, 1, 1, 1])])


class PoseFilter:
    """It starts from one measured `pose` (4, 4) and its `covariance` (6, 6).

    No method writes into an array that it holds, so a shallow copy is a filter of its own.
    """

    def __init__(self, pose: np.ndarray, covariance: np.ndarray, rate_variances: np.ndarray) -> None:
        self.pose = pose
        self._rate = np.zeros(6)
        self._covariance = np.diag(np.r_[np.zeros(6), rate_variances])
        self._covariance[POSE, POSE] = INDEPENDENT * covariance
        # How the state moves with each of the six standard normal numbers that make the shared error.
        self._shared = np.r_[_shared_root(covariance), np.zeros((6, 6))]

    @property
    def covariance(self) -> np.ndarray:
        block = self._covariance[POSE, POSE] + self._shared[POSE] @ self._shared[POSE].T
        return (block + block.T) / 2

    def coast(self, transitions: np.ndarray, noises: np.ndarray) -> None:
        """Move on at the present rate. The arguments (2, 2, 2) are `Motion.step` of position and of rotation."""
        transition, noise = (np.einsum("pij,pab->iajb", x, _PARTS).reshape(12, 12) for x in (transitions, noises))
        step, self._rate = np.split(transition @ np.r_[np.zeros(6), self._rate], 2)
        self._advance(step, transition, noise)

    def follow(self, odometry: np.ndarray, covariance: np.ndarray, seconds: float, rate_variances: np.ndarray) -> None:
        """Move by `odometry` (4, 4), whose `covariance` (6, 6) is in the axes of the camera before the move."""
        step = offset(self.pose @ odometry, self.pose)
        axes = np.kron(np.eye(2), self.pose[:3, :3])
        transition = np.zeros((12, 12))
        noise = np.diag(np.r_[np.zeros(6), rate_variances])
        transition[POSE, POSE] = lever(step[:3])
        noise[POSE, POSE] = axes @ covariance @ axes.T
        self._rate = step / seconds if seconds else self._rate
        self._advance(step, transition, noise)

    def squared_distance(self, pose: np.ndarray, covariance: np.ndarray) -> float:
        """The squared Mahalanobis distance of a measurement, if its error were independent of the track's."""
        innovation = offset(pose, self.pose)
        return float(innovation @ np.linalg.solve(self.covariance + covariance, innovation))

    def correct(self, pose: np.ndarray, covariance: np.ndarray) -> None:
        noise = INDEPENDENT * covariance
        gain = np.linalg.solve(self._covariance[POSE, POSE] + noise, self._covariance[POSE]).T
        change = gain @ offset(pose, self.pose)
        kept = np.eye(12) - gain @ np.eye(6, 12)
        self.pose = moved(self.pose, change[POSE])
        self._rate = self._rate + change[RATE]
        self._covariance = kept @ self._covariance @ kept.T + gain @ noise @ gain.T
        self._shared = kept @ self._shared + gain @ _shared_root(covariance)

    def _advance(self, step: np.ndarray, transition: np.ndarray, noise: np.ndarray) -> None:
        self.pose = moved(self.pose, step)
        self._shared = transition @ self._shared
        self._covariance = transition @ self._covariance @ transition.T + noise


def _shared_root(covariance: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(SHARED * covariance)
