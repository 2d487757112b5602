"""A relocaliser on unlabelled photos."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from torch import Tensor

from vision_uq.core.pipeline import Arrays, Batch, Job
from vision_uq.data.dataset import Sample
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.inference import localisation_job
from vision_uq.relocalisation.intrinsics import NO_TRAINING_CAMERA
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import CalibratedPose, Localisation
from vision_uq.relocalisation.ros import AXES, require_rosbags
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
    if settings.bag is not None:
        if settings.bag not in AXES:
            raise ConfigError(f"bag names the camera's axes in it, body or optical, and not '{settings.bag}'.")
        require_rosbags()
    camera = DataSettings(camera=settings.camera).parsed_camera()
    if camera and not model.description.camera:
        raise ConfigError(NO_TRAINING_CAMERA)
    if settings.track:
        return _tracking_job(model, settings, camera)
    job = localisation_job(model, settings.samples, settings.seed, settings.overlays, camera)

    def finish(sample: Sample, found: Arrays) -> Prediction:
        result = job.finish(sample, found)
        return _prediction(sample, result, result, model.units, settings)

    return Job(job.compute, finish)


def _tracking_job(model: Relocaliser, settings: PredictSettings, camera: Camera | None) -> Job[Prediction]:
    """Each frame needs the last one's pose, so they go one by one."""
    tracker = Tracker(model, settings.samples, settings.seed, camera)
    states: dict[Sample, TrackState] = {}

    def compute(batch: Batch) -> Mapping[str, Tensor]:
        (sample,) = batch.samples
        if sample.time is None:
            raise ConfigError(f"track=true is for videos, and {sample.name} is a photo. For photos, use Tracker.")
        if sample.time == 0:
            tracker.reset()
        states[sample] = tracker.update(sample.image, sample.time)
        return {}

    def finish(sample: Sample, _: Arrays) -> Prediction:
        state = states.pop(sample)
        found = _prediction(sample, state, state.result, model.units, settings)
        of_track = {"used": state.used, "tracking": state.tracking, "photo_reason": state.result.reason}
        return replace(found, row=found.row | of_track)

    return Job(compute, finish, batch_size=1)


def _prediction(
    sample: Sample, pose: CalibratedPose, result: Localisation, units: str, settings: PredictSettings
) -> Prediction:
    """The `pose` is the result's own, or a tracker's."""
    numbers = [*pose.position.tolist(), *Rotation.from_matrix(pose.camera_to_world[:3, :3]).as_quat().tolist()]
    row: dict[str, Any] = {
        **dict(zip(POSE_COLUMNS, numbers, strict=True)),
        **{field: getattr(result, field) for field in RESULT_COLUMNS},
        **dict(zip(COVARIANCE_COLUMNS, pose.covariance.ravel().tolist(), strict=True)),
        **{field: getattr(result, field) for field in TRUST_COLUMNS},
        # These keep their places in the row, and describe the pose that it holds.
        **{field: getattr(pose, field) for field in ("trusted", "probability", "reason")},
    }
    has_radii = pose.calibration and pose.calibration.supports(0.9)
    row["position_radius_90"] = pose.position_radius(0.9) if has_radii else math.nan
    row["rotation_radius_90_deg"] = pose.rotation_radius(0.9) if has_radii else math.nan
    position, rotation = (np.trace(x) ** 0.5 for x in (pose.position_covariance, pose.rotation_covariance))
    lines = [
        f"at {', '.join(f'{x:.3f}' for x in pose.position)} {units}",
        f"+/- {position:.3f} {units}, {np.degrees(rotation):.1f} degrees",
    ]
    raw = {
        "camera_to_world": pose.camera_to_world,
        "covariance": pose.covariance,
        "raw_covariance": result.raw_covariance,
    }
    overlay = result.drawn(pose.verdict, lines, sample.image) if settings.overlays else None
    return Prediction(row, overlay, raw=raw if settings.raw else {})
