"""A camera's pose at any time, from the photos that localise, optical flow and, if there is any, odometry."""

import copy
import math
import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vision_uq.data.photos import ImageSource
from vision_uq.geometry.cameras import Camera
from vision_uq.geometry.rigid import carried, is_rigid
from vision_uq.relocalisation.finalising import LOST_RADII
from vision_uq.relocalisation.inference import photo_intrinsics
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import CalibratedPose, Localisation
from vision_uq.relocalisation.tracking.clock import HISTORY_SECONDS, Clock
from vision_uq.relocalisation.tracking.error_bars import judge, map_covariance
from vision_uq.relocalisation.tracking.measurements import Step
from vision_uq.relocalisation.tracking.photo_stream import Frame, PhotoOutcome, PhotoStream, StreamOptions
from vision_uq.relocalisation.tracking.timeline import Timeline
from vision_uq.relocalisation.uncertainty.calibration import PoseCalibration
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.limits import check_samples

NOT_YET = "No photo has been localised yet."


@dataclass(frozen=True, eq=False)
class TrackState(CalibratedPose):
    """A tracker's belief at one time. Its radii and probabilities are those of the fused pose.

    With a mount, `position`, `covariance` and all that follows from them are the body's.

    Attributes:
        camera_to_world: The camera's fused pose (4, 4), as in a `Localisation`.
        body_to_world: The body's. Without a mount, the body is the camera.
        covariance: (6, 6), of `body_to_world`, ordered as in a `Localisation`.
        time: In seconds.
        used: Whether `result` agreed with the track, and went into it.
        tracking: False until some photo has localised. The pose is then a guess, with a very wide covariance.
        result: The photo's own result, or None without a photo. Where flow cannot follow a live camera, it is the
            result that has just come from the background, if any.
        keyframe: Whether `result` comes from a search of the map, and not from optical flow.
        trusted: Whether `probability` is high enough, and the last photo that localised gave no cause for doubt.
        probability: That the true pose is within the model's tolerance of the fused one.
        reason: Why the fused pose is not trusted, or None.
        units: The model's.
        mount: The tracker's.
    """

    time: float
    used: bool
    tracking: bool
    result: Localisation | None = field(repr=False)
    trusted: bool
    probability: float
    reason: str | None
    calibration: PoseCalibration | None = field(repr=False)
    keyframe: bool
    units: str
    mount: np.ndarray | None = field(repr=False)
    _is_timed: bool = field(repr=False)

    @property
    def body_to_world(self) -> np.ndarray:
        """(4, 4)."""
        return self.camera_to_world if self.mount is None else self.camera_to_world @ np.linalg.inv(self.mount)

    @property
    def position(self) -> np.ndarray:
        """The body's origin in the world, (3,)."""
        return self.body_to_world[:3, 3]

    def _ros_pose(self, axes: str) -> tuple[np.ndarray, np.ndarray]:
        if self.mount is None:
            return super()._ros_pose(axes)
        if axes == "body":
            return self.body_to_world, self.covariance
        return carried(self.body_to_world, self.covariance, self.mount)

    def _own_fields(self) -> dict[str, Any]:
        names = ("time", "used", "tracking", "keyframe")
        own = {"body_to_world": self.body_to_world.tolist(), "result": self.result and self.result.to_dict()}
        return {name: getattr(self, name) for name in names} | own

    @property
    def _stamp(self) -> float | None:
        return self.time if self._is_timed else None

    @property
    def _is_found(self) -> bool:
        return self.tracking


class Tracker:
    """A Kalman filter over a calibrated relocaliser's results and odometry, for one camera.

    With a geometric model, only keyframes are localised in the map, and optical flow follows them through the other
    frames. Threads may share a tracker: their calls run one at a time. A copy or a pickle goes on with the same track.

    Args:
        model: Any calibrated relocaliser.
        samples: For each photo, as in `Relocaliser.predict`.
        seed: Likewise.
        camera: The intrinsics, where they are not those of the model's own camera.
        mount: The camera's pose (4, 4) in the frame of the body that carries it, in the model's units, with the camera
            in OpenCV's axes. Odometry and states are then the body's.
        live: Localise photos in the background and fuse them when they are ready, so that `update` never waits for
            one. The states then depend on the machine's speed. Otherwise a stream gives the same states every time.
        flow: False localises every photo in the map.

    Raises:
        ConfigError: The model is not a calibrated relocaliser, `samples` is 1, or `mount` is no rigid motion.

    Example:
        ```python
        tracker = vision_uq.Tracker(model)
        for seconds, photo in stream:
            print(tracker.update(photo, time=seconds).position)
        ```
    """

    def __init__(
        self,
        model: Relocaliser,
        samples: int = 40,
        seed: int = 0,
        camera: Camera | None = None,
        mount: ArrayLike | None = None,
        live: bool = False,
        flow: bool = True,
    ) -> None:
        if not isinstance(model, Relocaliser):
            raise ConfigError(f"Tracker takes a relocalisation model, not {type(model).__name__}.")
        if not model.description.calibration:
            raise ConfigError("A tracker needs calibrated covariances. Call the model's calibrate(frames) first.")
        check_samples(samples)
        if samples == 1 < model.description.calibration.samples:
            raise ConfigError("One sample has no spread, and a tracker weighs poses by theirs. Use about 40.")
        if camera is not None:
            photo_intrinsics(model, (1, 1), camera, None)  # it refuses a camera that the model cannot use
        self.model = model
        self._mount = None if mount is None else np.array(mount, np.float64)
        if self._mount is not None and not is_rigid(self._mount):
            raise ConfigError("mount is a 4x4 rigid motion: the camera's pose, in OpenCV's axes, in the body's frame.")
        self._options = StreamOptions(samples, seed, camera, flow, live)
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
            self._clock = Clock()
            self._timeline = Timeline(self._scene_size)
            self._photos = PhotoStream(self._options)

    def update(
        self,
        photo: ImageSource | None,
        time: float | None = None,
        odometry: ArrayLike | None = None,
        odometry_covariance: ArrayLike | None = None,
    ) -> TrackState:
        """Take a photo, a step of odometry, or both. With neither, the track only moves on to the time.

        Photos come in the order of their times, and so does odometry. Either may be up to 5 s behind the other.

        Args:
            photo: As for `Relocaliser.predict`, or None.
            time: When the photo was taken or the step ended, in seconds. Without times, there are 30 updates a second.
            odometry: The body's pose (4, 4) in its own frame at the last odometry, in the model's units. A step that
                comes with a photo begins at the last photo, if that is later. Without a mount, the body is the camera.
            odometry_covariance: (6, 6), in that frame too: translation first, then rotation in radians. By default the
                standard deviations are a tenth of the step.

        Returns:
            The fused pose at the latest time that the tracker has been given, with the photo's own result.

        Raises:
            ConfigError: The time went back, or the odometry is not a rigid motion. The track is then as it was.
            DataError: The photo cannot be read. The track is then as it was.

        Example:
            ```python
            tracker.update(None, time=0.30, odometry=step)
            state = tracker.update(photo, time=0.10)  # it arrived late
            state.time, state.body_to_world, state.trusted, state.position_radius(0.9)
            ```
        """
        step = self._checked_step(odometry, odometry_covariance)
        pixels = None if photo is None else self.model.read_photo(photo)
        has_photo = photo is not None
        is_timed = time is not None
        with self._lock:
            time = self._clock.checked(time, has_photo, step is not None)
            if step and (start := self._clock.step_start(time, has_photo)) is not None:
                self._timeline.add_step(start, time, step)
            now = self._clock.advance(time, has_photo, step is not None)
            self._photos.collect(self._timeline)
            outcome = PhotoOutcome()
            if photo is not None and pixels is not None:
                outcome = self._photos.take(self.model, Frame(photo, pixels, time), self._timeline)
            self._timeline.forget_before(min(now - HISTORY_SECONDS, self._photos.pending_time))
            return self._state(now, outcome, is_timed)

    def state_at(self, time: float) -> TrackState:
        """The pose at any time from 5 s ago onwards, from what was measured until then. The track does not change.

        Args:
            time: In seconds. Beyond the last measurement, the pose is predicted and its covariance grows.

        Returns:
            The fused pose at that time, without a `result`.

        Raises:
            ConfigError: The time is too long ago.

        Example:
            ```python
            body_at_scan = tracker.state_at(scan_time).body_to_world
            ```
        """
        with self._lock:
            return self._state(self._clock.checked(time), PhotoOutcome(), is_timed=True)

    def _checked_step(self, odometry: ArrayLike | None, covariance: ArrayLike | None) -> Step | None:
        if odometry is None:
            if covariance is not None:
                raise ConfigError("odometry_covariance needs the odometry that it belongs to.")
            return None
        return Step.of_body(odometry, covariance, np.eye(4) if self._mount is None else self._mount, self._scene_size)

    def _state(self, time: float, outcome: PhotoOutcome, is_timed: bool) -> TrackState:
        description = self.model.description
        belief = self._timeline.belief_at(time)
        if belief.pose is None:
            pose = (outcome.result.camera_to_world if outcome.result else np.array(description.scene.origin)).copy()
            covariance = np.diag(np.repeat([LOST_RADII * description.scene.radius, math.pi], 3) ** 2)
            probability = 0.0
            reason = outcome.result.reason if outcome.result else NOT_YET
        else:
            pose = belief.pose.copy()
            covariance = belief.covariance + map_covariance(description, pose)
            if self._mount is not None:
                _, covariance = carried(pose, covariance, np.linalg.inv(self._mount))
            probability, unsure = judge(description, covariance)
            reason = belief.doubt or self._photos.doubt(time) or unsure
        return TrackState(
            camera_to_world=pose,
            covariance=covariance,
            time=time,
            used=outcome.used,
            tracking=belief.pose is not None,
            result=outcome.result,
            trusted=not reason,
            probability=probability,
            reason=reason,
            calibration=description.calibration,
            keyframe=outcome.is_keyframe,
            units=description.units,
            mount=self._mount,
            _is_timed=is_timed,
        )
