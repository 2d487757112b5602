"""A camera's pose at every frame, from the frames that localise, its own motion and, if there is any, odometry."""

import copy
import math
import threading
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from vision_uq.data.photos import ImageSource
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import Localisation, PoseWithCovariance
from vision_uq.relocalisation.tracking.filter import INDEPENDENT, PoseFilter, offset
from vision_uq.relocalisation.tracking.motion import Motion
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.limits import check_samples

# On the squared Mahalanobis distance. A Gaussian exceeds it once in 25,000, and real errors more often.
GATE = 30.0
# The camera was carried elsewhere once this many refused poses agree with each other. A trusted one counts twice.
VOTES_TO_JUMP = 3
DEFAULT_SECONDS = 1 / 30
# Without a covariance, odometry is taken to err by this share of its step, and a little even at rest.
ODOMETRY_SHARE = 0.1
ODOMETRY_AT_REST = 0.001


@dataclass(frozen=True, eq=False)
class TrackState(PoseWithCovariance):
    """A tracker's belief after one photo.

    Attributes:
        camera_to_world: The fused pose (4, 4), as in a `Localisation`.
        covariance: Its covariance (6, 6), likewise.
        time: In seconds.
        used: Whether the photo's own pose agreed with the track, and went into it.
        tracking: False until some photo has localised. The pose is then a guess, with a very wide covariance.
        result: The photo's own result.
    """

    time: float
    used: bool
    tracking: bool
    result: Localisation = field(repr=False)


class Tracker:
    """A Kalman filter over the results of a calibrated relocaliser, for one camera's stream of photos.

    Threads may share a tracker: their updates run one at a time. A copy or a pickle of it goes on with the same track.

    Args:
        model: Any calibrated relocaliser.
        samples: For each photo, as in `Relocaliser.predict`.
        seed: Likewise.
        camera: The intrinsics, where they are not those of the model's own camera.

    Raises:
        ConfigError: The model is not a calibrated relocaliser, or `samples` is 1.

    Example:
        ```python
        tracker = vision_uq.Tracker(model)
        for seconds, photo in stream:
            print(tracker.update(photo, time=seconds).position)
        ```
    """

    def __init__(self, model: Relocaliser, samples: int = 40, seed: int = 0, camera: Camera | None = None) -> None:
        if not isinstance(model, Relocaliser):
            raise ConfigError(f"Tracker takes a relocalisation model, not {type(model).__name__}.")
        if not model.description.calibration:
            raise ConfigError("A tracker needs calibrated covariances. Call the model's calibrate(frames) first.")
        check_samples(samples)
        if samples == 1 < model.description.calibration.samples:
            raise ConfigError("One sample has no spread, and a tracker weighs poses by theirs. Use about 40.")
        self.model = model
        self._options = (samples, seed, camera)
        self._scene_size = model.estimator.scene_size or model.description.scene.radius
        self._lock = threading.Lock()
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            track = {name: x for name, x in vars(self).items() if name not in ("model", "_lock")}
            return copy.deepcopy(track) | {"model": self.model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def reset(self) -> None:
        """Forget the stream so far, so that another can begin."""
        with self._lock:
            self._filter: PoseFilter | None = None
            # A second track, of poses that the first refused. It takes over once it has enough votes.
            self._candidate: PoseFilter | None = None
            self._votes = 0
            # Of the position, and of the rotation.
            self._motions = (Motion(self._scene_size), Motion(1.0))
            self._time: float | None = None
            self._last_used: tuple[np.ndarray, float] | None = None

    def update(
        self,
        photo: ImageSource,
        time: float | None = None,
        odometry: ArrayLike | None = None,
        odometry_covariance: ArrayLike | None = None,
    ) -> TrackState:
        """Take the next photo.

        Args:
            photo: As for `Relocaliser.predict`.
            time: In seconds, and never before the last photo's. Without times, there are 30 photos a second.
            odometry: This camera's pose (4, 4) in the previous camera's frame, in OpenCV's axes and the model's units.
            odometry_covariance: (6, 6), in that frame too: translation first, then rotation in radians. By default the
                standard deviations are a tenth of the step.

        Returns:
            The fused pose at that time, with the photo's own result.

        Raises:
            ConfigError: The time went back, or the odometry is not a rigid motion. The track is then as it was.
            DataError: The photo cannot be read. The track is then as it was.

        Example:
            ```python
            state = tracker.update(photo, time=0.1, odometry=step)
            state.camera_to_world, state.covariance, state.used
            ```
        """
        step = self._checked_odometry(odometry, odometry_covariance)
        with self._lock:
            time, seconds = self._clock(time)
            if self._filter:
                expected = self._filter.pose if step is None else self._filter.pose @ step[0]
                result = self.model.predict_near(photo, expected, *self._options)
            else:
                result = self.model.predict(photo, *self._options)
            self._advance(step, seconds)
            self._time = time
            used = result.localised and self._take(result, time)
            pose = self._filter.pose if self._filter else result.camera_to_world
            covariance = (self._filter or result).covariance
            return TrackState(pose.copy(), covariance.copy(), time, used, self._filter is not None, result)

    def _advance(self, odometry: tuple[np.ndarray, np.ndarray] | None, seconds: float) -> None:
        """The filters' prediction step: by the odometry and its covariance, or else by the velocity."""
        for track in filter(None, (self._filter, self._candidate)):
            if odometry is None:
                transitions, noises = zip(*(motion.step(seconds) for motion in self._motions), strict=True)
                track.coast(np.array(transitions), np.array(noises))
            else:
                track.follow(*odometry, seconds, self._rate_variances())

    def _take(self, result: Localisation, time: float) -> bool:
        """Whether the result passed the gate, or began the track anew."""
        pose, covariance = result.camera_to_world.copy(), result.covariance
        if self._filter and self._filter.squared_distance(pose, covariance) < GATE:
            self._filter.correct(pose, covariance)
        else:
            if self._candidate and self._candidate.squared_distance(pose, covariance) < GATE:
                self._candidate.correct(pose, covariance)
            else:
                self._candidate = PoseFilter(pose, covariance, self._rate_variances())
                self._votes = 0
            self._votes += 2 if result.trusted else 1
            if self._filter and self._votes < VOTES_TO_JUMP:
                return False
            self._filter = self._candidate
            self._last_used = None
        self._candidate = None
        self._learn_motion(result, time)
        return True

    def _learn_motion(self, result: Localisation, time: float) -> None:
        variances = INDEPENDENT * result.covariance.diagonal().reshape(2, 3).mean(axis=1)
        for part, (motion, variance) in enumerate(zip(self._motions, variances, strict=True)):
            if self._last_used is None:
                motion.restart(variance)
            else:
                pose, then = self._last_used
                motion.observe(offset(result.camera_to_world, pose).reshape(2, 3)[part], variance, time - then)
        self._last_used = result.camera_to_world.copy(), time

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
            deviations = ODOMETRY_SHARE * lengths + ODOMETRY_AT_REST * np.array([self._scene_size, 1])
            return step, np.diag(np.repeat(deviations**2, 3))
        matrix = np.asarray(covariance, np.float64)
        is_symmetric = matrix.shape == (6, 6) and np.isfinite(matrix).all() and np.allclose(matrix, matrix.T)
        if not (is_symmetric and np.linalg.eigvalsh(matrix).min() > -1e-12):
            raise ConfigError("odometry_covariance is a symmetric 6x6 matrix of variances, translation first.")
        return step, matrix


def _is_rigid(matrix: np.ndarray) -> bool:
    rotation = matrix[:3, :3]
    is_rotation = np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-2) and np.linalg.det(rotation) > 0
    return bool(is_rotation and np.allclose(matrix[3], [0, 0, 0, 1]))
