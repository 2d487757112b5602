"""A camera's pose at every frame, from the frames that localise, its own motion and, if there is any, odometry."""

import math
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from vision_uq.data.photos import ImageSource
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.geometric.relocaliser import GeometricRelocaliser
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import Localisation, PoseWithCovariance
from vision_uq.relocalisation.tracking.filter import OWN, PoseFilter, offset
from vision_uq.relocalisation.tracking.motion import Motion
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.limits import check_samples

# On the squared Mahalanobis distance. A Gaussian exceeds it once in 25,000, and real errors more often.
GATE = 30.0
# The camera was carried elsewhere once this many refused poses agree with each other. A trusted one counts twice.
VOTES_TO_JUMP = 3
DEFAULT_SECONDS = 1 / 30
# Without a covariance, odometry is taken to err by this share of its step, and a little even at rest.
ODOMETRY_SHARE, ODOMETRY_AT_REST = 0.1, 0.001


@dataclass(frozen=True, eq=False)
class TrackState(PoseWithCovariance):
    """The fused `camera_to_world` (4, 4) and `covariance` (6, 6), as in a `Localisation`, at `time` in seconds.

    `used` says that the photo's own pose, which `result` holds, passed the gate. Until some photo has localised,
    `tracking` is false, and the pose is a guess with a very wide covariance.
    """

    time: float
    used: bool
    tracking: bool
    result: Localisation = field(repr=False)


class Tracker:
    """A Kalman filter over the results of a calibrated relocaliser, for one camera's stream of photos.

    `camera` holds the intrinsics, where they are not those of the model's own camera.
    """

    def __init__(self, model: Relocaliser, samples: int = 40, seed: int = 0, camera: Camera | None = None) -> None:
        if not isinstance(model, Relocaliser):
            raise ConfigError(f"Tracker takes a relocalisation model, not {type(model).__name__}.")
        if not model.description.calibration:
            raise ConfigError("A tracker needs calibrated covariances. Call the model's calibrate(frames) first.")
        check_samples(samples)
        if samples == 1 < model.description.calibration.samples:
            raise ConfigError("One sample has no spread, and a tracker weighs poses by theirs. Use about 40.")
        self.model, self._options, self._size = model, (samples, seed, camera), model.scene_size
        self.reset()

    def reset(self) -> None:
        """Forget the stream so far."""
        self._filter: PoseFilter | None = None
        self._rival: PoseFilter | None = None
        self._motions, self._votes = (Motion(self._size), Motion(1.0)), 0
        self._time: float | None = None
        self._last_used: tuple[np.ndarray, float] | None = None

    def update(
        self,
        photo: ImageSource,
        time: float | None = None,
        odometry: ArrayLike | None = None,
        odometry_covariance: ArrayLike | None = None,
    ) -> TrackState:
        """Take the next photo, at `time` in seconds. Without times, there are 30 photos a second.

        `odometry` (4, 4) is this camera's pose in the previous camera's frame, in the model's units and OpenCV's axes.
        Its covariance (6, 6) is in that frame too: translation first, then rotation in radians.
        """
        time, seconds = self._clock(time)
        step = self._checked_odometry(odometry, odometry_covariance)
        if self._filter and isinstance(self.model, GeometricRelocaliser):
            expected = self._filter.pose if step is None else self._filter.pose @ step[0]
            result = self.model.predict_near(photo, expected, *self._options)
        else:
            result = self.model.predict(photo, *self._options)
        for own in filter(None, (self._filter, self._rival)):
            if step is None:
                own.coast(*map(np.array, zip(*(motion.step(seconds) for motion in self._motions), strict=True)))
            else:
                own.follow(*step, seconds, self._rate_variances())
        self._time = time
        used = result.localised and self._take(result, time)
        fused = self._filter or result
        pose = self._filter.pose if self._filter else result.camera_to_world
        return TrackState(pose.copy(), fused.covariance.copy(), time, used, self._filter is not None, result)

    def _take(self, result: Localisation, time: float) -> bool:
        """Whether the result passed the gate, or began the track anew."""
        pose, covariance = result.camera_to_world, result.covariance
        if self._filter and self._filter.surprise(pose, covariance) < GATE:
            self._filter.correct(pose, covariance)
        else:
            if self._rival and self._rival.surprise(pose, covariance) < GATE:
                self._rival.correct(pose, covariance)
            else:
                self._rival, self._votes = PoseFilter(pose, covariance, self._rate_variances()), 0
            self._votes += 2 if result.trusted else 1
            if self._filter and self._votes < VOTES_TO_JUMP:
                return False
            self._filter, self._last_used = self._rival, None
        self._rival = None
        self._learn_motion(result, time)
        return True

    def _learn_motion(self, result: Localisation, time: float) -> None:
        variances = OWN * result.covariance.diagonal().reshape(2, 3).mean(axis=1)
        for part, (motion, variance) in enumerate(zip(self._motions, variances, strict=True)):
            if self._last_used is None:
                motion.restart(variance)
            else:
                pose, then = self._last_used
                motion.observe(offset(result.camera_to_world, pose).reshape(2, 3)[part], variance, time - then)
        self._last_used = result.camera_to_world, time

    def _rate_variances(self) -> np.ndarray:
        return np.repeat([motion.velocity_variance for motion in self._motions], 3)

    def _clock(self, time: float | None) -> tuple[float, float]:
        """The time, and the seconds since the last photo."""
        if time is None:
            time = 0.0 if self._time is None else self._time + DEFAULT_SECONDS
        if not (isinstance(time, Real) and math.isfinite(time)):
            raise ConfigError(f"time is a number of seconds, not {time!r}.")
        if self._time is not None and time < self._time:
            raise ConfigError(f"time went back from {self._time} to {time} s. Call reset() before another stream.")
        return float(time), 0.0 if self._time is None else float(time) - self._time

    def _checked_odometry(
        self, odometry: ArrayLike | None, covariance: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        if odometry is None:
            if covariance is not None:
                raise ConfigError("odometry_covariance needs the odometry that it belongs to.")
            return None
        step = np.asarray(odometry, np.float64)
        if not (step.shape == (4, 4) and np.isfinite(step).all() and _is_rigid(step)):
            raise ConfigError("odometry is a 4x4 rigid motion: this camera's pose in the previous camera's frame.")
        if covariance is None:
            lengths = np.array([np.linalg.norm(step[:3, 3]), Rotation.from_matrix(step[:3, :3]).magnitude()])
            deviations = ODOMETRY_SHARE * lengths + ODOMETRY_AT_REST * np.array([self._size, 1])
            return step, np.diag(np.repeat(deviations**2, 3))
        matrix = np.asarray(covariance, np.float64)
        sound = matrix.shape == (6, 6) and np.isfinite(matrix).all() and np.allclose(matrix, matrix.T)
        if not (sound and np.linalg.eigvalsh(matrix).min() > -1e-12):
            raise ConfigError("odometry_covariance is a symmetric 6x6 matrix of variances, translation first.")
        return step, matrix


def _is_rigid(matrix: np.ndarray) -> bool:
    turn = matrix[:3, :3]
    upright = np.allclose(turn @ turn.T, np.eye(3), atol=1e-2) and np.linalg.det(turn) > 0
    return bool(upright and np.allclose(matrix[3], [0, 0, 0, 1]))
