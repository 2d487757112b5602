"""A camera's pose at every frame, from the frames that localise, its own motion and, if there is any, odometry."""

import copy
import math
import threading
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from vision_uq.data.photos import ImageSource
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import CalibratedPose, Localisation
from vision_uq.relocalisation.tracking.filter import INDEPENDENT, PoseFilter, offset
from vision_uq.relocalisation.tracking.motion import Motion
from vision_uq.relocalisation.uncertainty.calibration import PoseCalibration
from vision_uq.relocalisation.uncertainty.trust import UNSURE, unsure_reason
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.limits import check_samples

# On the squared Mahalanobis distance. A Gaussian exceeds it once in 25,000, and real errors more often.
GATE = 30.0
# The camera was carried elsewhere once this many refused poses agree with each other. A trusted one counts twice.
VOTES_TO_JUMP = 3
# A fused pose stays within this squared distance of a trusted photo's own: in its 99% ellipsoid.
NEAR_PHOTO = 16.8
# However steady a camera has been, it may start to move or turn. These are standard deviations of what it may do,
# in scene sizes and in radians: of its speed a second, and of its acceleration while no photo is used.
SUDDEN_SPEEDS = (0.5, 1.0)
SUDDEN_ACCELERATIONS = (0.1, 0.5)
DEFAULT_SECONDS = 1 / 30
# Without a covariance, odometry is taken to err by this share of its step, and a little even at rest.
ODOMETRY_SHARE = 0.1
ODOMETRY_AT_REST = 0.001
CONTRADICTED = "The last photo that was localised does not agree with the track."


@dataclass(frozen=True, eq=False)
class TrackState(CalibratedPose):
    """A tracker's belief after one photo. Its radii and probabilities are those of the fused pose.

    Attributes:
        camera_to_world: The fused pose (4, 4), as in a `Localisation`.
        covariance: Its covariance (6, 6), likewise.
        time: In seconds.
        used: Whether the photo's own pose agreed with the track, and went into it.
        tracking: False until some photo has localised. The pose is then a guess, with a very wide covariance.
        result: The photo's own result.
        trusted: Whether `probability` is high enough, and the last photo that localised gave no cause for doubt.
        probability: That the true pose is within the model's tolerance of the fused one.
        reason: Why the fused pose is not trusted, or None.
    """

    time: float
    used: bool
    tracking: bool
    result: Localisation = field(repr=False)
    trusted: bool
    probability: float
    reason: str | None
    calibration: PoseCalibration | None = field(repr=False)

    @property
    def _is_found(self) -> bool:
        return self.tracking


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
            # How long the track has gone on by its velocity alone, with neither a photo nor odometry.
            self._coasted_seconds = 0.0
            # What the last photo that localised gives as a reason to distrust the track.
            self._doubt: str | None = None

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
            state.camera_to_world, state.trusted, state.position_radius(0.9)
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
            used = result.localised and self._take(self._within_map(result), time)
            return self._state(result, time, used)

    def _within_map(self, result: Localisation) -> Localisation:
        """The result without the map's own error, which is the same for every photo and is added to the track's."""
        description = self.model.description
        if not (description.map_error and description.calibration and description.tolerance):
            return result
        pose, covariance = torch.from_numpy(result.camera_to_world), torch.from_numpy(result.covariance)
        covariance = covariance - description.map_error.covariance(pose)
        trust = description.calibration.trust
        is_sure = trust.probability(covariance, *description.tolerance).item() >= trust.least_probability
        trusted = result.trusted or (is_sure and str(result.reason).startswith(UNSURE))
        return replace(result, covariance=covariance.numpy(), trusted=trusted)

    def _state(self, result: Localisation, time: float, used: bool) -> TrackState:
        description = self.model.description
        calibration, tolerance = description.calibration, description.tolerance
        assert calibration and tolerance
        if self._filter:
            pose = self._filter.pose.copy()
            covariance = self._filter.covariance + self._unforeseen(SUDDEN_ACCELERATIONS, self._coasted_seconds**2 / 2)
            if description.map_error:
                covariance += description.map_error.covariance(torch.from_numpy(pose)).numpy()
            probability = float(calibration.trust.probability(torch.from_numpy(covariance), *tolerance))
            reason = self._doubt
            if not reason and probability < calibration.trust.least_probability:
                reason = unsure_reason(probability, tolerance, description.units)
        else:
            pose = result.camera_to_world.copy()
            covariance = result.covariance.copy()
            probability = 0.0
            reason = result.reason
        tracking = self._filter is not None
        return TrackState(pose, covariance, time, used, tracking, result, not reason, probability, reason, calibration)

    def _advance(self, odometry: tuple[np.ndarray, np.ndarray] | None, seconds: float) -> None:
        """The filters' prediction step: by the odometry and its covariance, or else by the velocity."""
        self._coasted_seconds += seconds if odometry is None else 0
        for track in filter(None, (self._filter, self._candidate)):
            if odometry is None:
                transitions, noises = zip(*(motion.step(seconds) for motion in self._motions), strict=True)
                track.coast(np.array(transitions), np.array(noises))
            else:
                track.follow(*odometry, seconds, self._rate_variances())

    def _take(self, result: Localisation, time: float) -> bool:
        """Whether the result went into the track, or began it anew."""
        if not (self._follow(result) or self._jump(result)):
            self._doubt = CONTRADICTED
            return False
        self._candidate = None
        self._coasted_seconds = 0.0
        # A wide covariance is weighed by the filter. Any other doubt, such as of the camera, passes to the track.
        self._doubt = None if result.trusted or str(result.reason).startswith(UNSURE) else result.reason
        self._learn_motion(result, time)
        return True

    def _follow(self, result: Localisation) -> bool:
        """Whether the track went on to the result: as it predicted, or by a turn or a start that it did not foresee."""
        if not self._filter:
            return False
        pose, covariance = result.camera_to_world.copy(), result.covariance
        if self._filter.squared_distance(pose, covariance) < GATE:
            self._filter.correct(pose, covariance)
            left = offset(self._filter.pose, pose)
            if not (result.trusted and self._coasted_seconds) or left @ np.linalg.solve(covariance, left) < NEAR_PHOTO:
                return True
        else:
            # A pose that is not trusted overrules the prediction only once that has had time to go stale.
            seconds = self._coasted_seconds
            sudden = (SUDDEN_SPEEDS, seconds) if result.trusted else (SUDDEN_ACCELERATIONS, seconds**2 / 2)
            if self._filter.squared_distance(pose, covariance + self._unforeseen(*sudden)) >= GATE:
                return False
        self._filter = self._new_filter(result)
        return True

    def _jump(self, result: Localisation) -> bool:
        """Give the result to the second track, and say whether that took over."""
        pose, covariance = result.camera_to_world.copy(), result.covariance
        if self._candidate and self._candidate.squared_distance(pose, covariance) < GATE:
            self._candidate.correct(pose, covariance)
        else:
            self._candidate = self._new_filter(result)
            self._votes = 0
        self._votes += 2 if result.trusted else 1
        if self._filter and self._votes < VOTES_TO_JUMP:
            return False
        self._filter = self._candidate
        self._last_used = None
        return True

    def _new_filter(self, result: Localisation) -> PoseFilter:
        """It knows nothing of the velocity, which may be far from those that were learnt."""
        rate_variances = np.maximum(self._rate_variances(), self._unforeseen(SUDDEN_SPEEDS, 1).diagonal())
        return PoseFilter(result.camera_to_world.copy(), result.covariance, rate_variances)

    def _unforeseen(self, deviations: tuple[float, float], factor: float) -> np.ndarray:
        """The covariance (6, 6) of `factor` times these deviations, which are in scene sizes and in radians."""
        return np.diag(np.repeat(factor * np.multiply(deviations, (self._scene_size, 1)), 3) ** 2)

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
