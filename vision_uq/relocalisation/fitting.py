"""What a relocaliser learns without gradients: its training views, and its error bars."""

from dataclasses import fields, replace

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.pipeline import Job, run
from vision_uq.data.dataset import Dataset
from vision_uq.geometry.poses import pose_offsets
from vision_uq.relocalisation.inference import PoseModel, by_camera, localisation_job, run_trunk
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.references import ReferenceViews
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.settings import PoseCalibrationSettings
from vision_uq.relocalisation.uncertainty.calibration import PoseCalibration
from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors, PoseEvidence
from vision_uq.relocalisation.uncertainty.trust import Doubt, checked_tolerance, default_tolerance
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.errors import DataError

NO_ERROR_BARS = (
    "No photo could be localised by a model that had not used it, so the model has no error bars and trusts no pose. "
    "Run vision-uq calibrate on more posed photos."
)


class NothingLocalised(DataError):
    """No held-out frame got a pose, so there are no errors to calibrate on."""


def add_views(model: PoseModel, frames: Dataset, samples: int | None = None) -> HeldOutErrors | None:
    """Describe posed photos, and give them to the model's estimator. See `PoseEstimator.add_views`."""

    def describe(images: Tensor, intrinsics: Intrinsics) -> dict[str, Tensor]:
        return {"descriptor": run_trunk(model, images, intrinsics).descriptors.half()}

    job = Job(by_camera(model, describe), lambda _, found: found["descriptor"])
    descriptors = np.stack(list(run(job, read_ahead(frames, "Describing the training views"), model.device)))
    views = ReferenceViews.of(torch.from_numpy(frames.poses), torch.from_numpy(descriptors))
    holdout = views_in_fold(model, 0, len(model.estimator.references) + len(views))
    return model.estimator.add_views(frames, views, holdout, samples)


def views_in_fold(model: PoseModel, number: int, views: int) -> np.ndarray:
    """A mask over the model's first `views` views. Those that were added after training are in no fold."""
    folds = np.array(model.description.trained_on.manifest.folds[:views])
    return np.r_[folds == number, np.zeros(views - len(folds), bool)]


def measure_errors(model: PoseModel, frames: Dataset, samples: int) -> HeldOutErrors | None:
    """The model's errors on those of the frames that it localises without contradicting their camera."""
    names = ("camera_to_world", "localised", "doubt", "samples", *(entry.name for entry in fields(PoseEvidence)))
    job = Job(localisation_job(model, samples).compute, lambda _, row: {x: row[x] for x in names if x in row})
    rows = list(run(job, read_ahead(frames, "Calibrating"), model.device))
    columns = {name: torch.from_numpy(np.array([row[name] for row in rows])) for name in rows[0]}
    columns["errors"] = pose_offsets(torch.from_numpy(frames.poses), columns.pop("camera_to_world"))
    usable = columns.pop("localised") & (columns.pop("doubt") != Doubt.OTHER_FOCAL)
    return HeldOutErrors.from_tensors({name: x[usable] for name, x in columns.items()}) if usable.any() else None


def fit_error_bars(
    model: PoseModel, errors: HeldOutErrors | None, frames: Dataset, settings: PoseCalibrationSettings
) -> None:
    """Calibrate the model on its held-out errors on these frames. A tolerance that it has already is kept."""
    if not errors:
        raise NothingLocalised(
            f"None of the {len(frames)} calibration frames could be localised. Give sharp photos of the model's scene, "
            "and their camera."
        )
    description = model.description
    scene_size = model.estimator.scene_size or SceneFrame.fit(frames.poses).radius
    tolerance = settings.tolerance or description.tolerance or default_tolerance(scene_size, description.units)
    calibration = PoseCalibration.fit(errors, settings)
    model.description = replace(description, calibration=calibration, tolerance=checked_tolerance(tolerance))
    model.estimator.held_out_errors = errors


def last_calibration_settings(model: PoseModel, samples: int = 40) -> PoseCalibrationSettings:
    """The settings that the model was calibrated with, or else the defaults, for this many samples."""
    last = model.description.calibration
    if last is None:
        return PoseCalibrationSettings(samples)
    return PoseCalibrationSettings(samples, last.errors.by_novelty, trusted_probability=last.trust.least_probability)
