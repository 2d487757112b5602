"""A relocaliser on unlabelled photos."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from torch import Tensor

from vision_uq.core.pipeline import Arrays, Batch, Job
from vision_uq.data.bags.messages import type_store
from vision_uq.data.bags.rig import Rig
from vision_uq.data.dataset import Sample
from vision_uq.geometry.cameras import Camera
from vision_uq.geometry.rigid import carried
from vision_uq.relocalisation.inference import localisation_job
from vision_uq.relocalisation.intrinsics import NO_TRAINING_CAMERA
from vision_uq.relocalisation.io.recording import Recording
from vision_uq.relocalisation.io.viewing import require_rerun
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import CalibratedPose, Localisation
from vision_uq.relocalisation.ros import check_axes, levelling, require_metres
from vision_uq.relocalisation.tracking.error_bars import doubt_in, judge
from vision_uq.relocalisation.tracking.tracker import Tracker, TrackState
from vision_uq.runtime.errors import ConfigError
from vision_uq.settings.commands import PredictSettings
from vision_uq.settings.data import DataSettings
from vision_uq.task import Prediction

POSE_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")
COVARIANCE_COLUMNS = tuple(f"covariance_{i}{j}" for i, j in np.ndindex(6, 6))
RESULT_COLUMNS = ("score", "localised", "trusted", "novelty")
TRUST_COLUMNS = ("probability", "inliers", "focal", "reason")


def prediction_job(model: Relocaliser, settings: PredictSettings) -> Job[Prediction]:
    recording = Recording.of(settings)
    _check_outputs(model, settings, recording)
    camera = DataSettings(camera=settings.camera).parsed_camera()
    if camera and not model.description.camera:
        raise ConfigError(NO_TRAINING_CAMERA)
    if recording.bag and model.description.camera:
        camera = camera or recording.bag.camera
    if settings.track:
        return _tracking_job(model, settings, camera, recording.rig)
    job = localisation_job(model, settings.samples, settings.seed, settings.overlays, camera)

    def finish(sample: Sample, found: Arrays) -> Prediction:
        if recording.axes and sample.time is None:
            raise ConfigError(f"A ROS message needs a time, and {sample.name} is a photo. Give a video or a bag.")
        result = job.finish(sample, found)
        return _prediction(sample, _of_body(result, recording.rig.mount, model), result, settings)

    return Job(job.compute, finish)


def _check_outputs(model: Relocaliser, settings: PredictSettings, recording: Recording) -> None:
    """Whatever would keep a path's files from being written is found before the work."""
    if recording.axes:
        check_axes(recording.axes)
        require_metres(model.units)
        type_store()  # which needs the extra
    if settings.mount is not None and model.units != "metres":
        raise ConfigError(
            f"mount is in metres, and this map is in {model.units}. Leave it out, or make the map with "
            "distance=[A,B,METRES] or positions=FILE.csv."
        )
    if not (settings.flow or settings.track):
        raise ConfigError("flow is a setting of track=true. Leave it out, or track.")
    if settings.up is not None:
        levelling(settings.up)
    if settings.view:
        require_rerun()


def _tracking_job(model: Relocaliser, settings: PredictSettings, camera: Camera | None, rig: Rig) -> Job[Prediction]:
    """Each frame needs the last one's pose, so they go one by one."""
    tracker = Tracker(model, settings.samples, settings.seed, camera, rig.mount, flow=settings.flow)
    states: dict[Sample, TrackState] = {}
    last_in_odom: np.ndarray | None = None

    def compute(batch: Batch) -> Mapping[str, Tensor]:
        nonlocal last_in_odom
        (sample,) = batch.samples
        if sample.time is None:
            raise ConfigError(f"track=true is for videos, and {sample.name} is a photo. For photos, use Tracker.")
        if sample.time == 0:  # the next video begins
            tracker.reset()
        in_odom = rig.body_in_odom(sample.time)
        step = None if in_odom is None or last_in_odom is None else np.linalg.inv(last_in_odom) @ in_odom
        last_in_odom = in_odom
        states[sample] = tracker.update(sample.image, sample.time, step)
        return {}

    def finish(sample: Sample, _: Arrays) -> Prediction:
        state = states.pop(sample)
        assert state.result
        found = _prediction(sample, state, state.result, settings)
        of_track = {"used": state.used, "tracking": state.tracking, "photo_reason": state.result.reason}
        return replace(found, row=found.row | of_track | {"keyframe": state.keyframe})

    return Job(compute, finish, batch_size=1)


def _of_body(result: Localisation, mount: np.ndarray | None, model: Relocaliser) -> Localisation:
    """The result with the pose and the trust of the body that carries the camera."""
    if mount is None:
        return result
    pose, covariance = carried(result.camera_to_world, result.covariance, np.linalg.inv(mount))
    body = replace(result, camera_to_world=pose, covariance=covariance)
    if not result.probability > 0:  # it has no error bars
        return body
    probability, unsure = judge(model.description, covariance)
    reason = doubt_in(result.reason) or unsure
    return replace(body, trusted=not reason, probability=probability, reason=reason)


def _prediction(sample: Sample, pose: CalibratedPose, result: Localisation, settings: PredictSettings) -> Prediction:
    """The `pose` is the result's own, its body's, or a tracker's."""
    matrix = pose.body_to_world if isinstance(pose, TrackState) else pose.camera_to_world
    numbers = [*pose.position.tolist(), *Rotation.from_matrix(matrix[:3, :3]).as_quat().tolist()]
    row: dict[str, Any] = {
        **dict(zip(POSE_COLUMNS, numbers, strict=True)),
        **{field: getattr(result, field) for field in RESULT_COLUMNS},
        **dict(zip(COVARIANCE_COLUMNS, pose.covariance.ravel().tolist(), strict=True)),
        **{field: getattr(result, field) for field in TRUST_COLUMNS},
        # These keep their places in the row, and describe the pose that it holds.
        **{field: getattr(pose, field) for field in ("trusted", "probability", "reason")},
        **pose.radii_at_90(),
    }
    position_std = np.trace(pose.position_covariance) ** 0.5
    rotation_std = np.trace(pose.rotation_covariance) ** 0.5
    lines = [
        f"at {', '.join(f'{x:.3f}' for x in pose.position)} {pose.units}",
        f"+/- {position_std:.3f} {pose.units}, {np.degrees(rotation_std):.1f} degrees",
    ]
    raw = {
        "camera_to_world": (pose if isinstance(pose, TrackState) else result).camera_to_world,
        "body_to_world": matrix,
        "covariance": pose.covariance,
        "raw_covariance": result.raw_covariance,
    }
    overlay = result.drawn(pose.verdict, lines, sample.image) if settings.overlays else None
    return Prediction(row, overlay, raw=raw if settings.raw else {})
