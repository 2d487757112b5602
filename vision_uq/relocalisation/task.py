"""The relocalisation task; see `Task`."""

from collections.abc import Sequence

import torch

from vision_uq.core.folds import Fold
from vision_uq.core.predictor import as_dataset
from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.relocalisation.building import new_relocaliser
from vision_uq.relocalisation.evaluation.scoring import evaluate
from vision_uq.relocalisation.evaluation.sections import (
    comparison_sections,
)
from vision_uq.relocalisation.evaluation.verdict import verdict
from vision_uq.relocalisation.features.registry import LocalFeatures
from vision_uq.relocalisation.fitting import (
    NO_ERROR_BARS,
    NothingLocalised,
    add_views,
    fit_error_bars,
    last_calibration_settings,
    measure_errors,
)
from vision_uq.relocalisation.io.exporting import RelocaliserExport
from vision_uq.relocalisation.io.paths import conclude_prediction
from vision_uq.relocalisation.io.prediction import prediction_job
from vision_uq.relocalisation.learned.loss import PoseObjective
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.settings import GeometricSettings, PoseLossSettings
from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.settings.training import TrainSettings
from vision_uq.splits.provenance import Provenance

__all__ = [
    "HEADLINE", "ExportPlan", "LossSettings", "adapt_data", "comparison_sections", "conclude_prediction", "create",
    "evaluate", "finish", "prediction_job", "recalibrate", "verdict",
]  # fmt: skip

HEADLINE = (
    "median_position_m", "median_position_scene_units", "median_rotation_deg", "within_5cm_5deg",
    "spearman_position", "spearman_rotation", "coverage_90_position", "coverage_90_rotation", "trusted",
)  # fmt: skip
LossSettings = PoseLossSettings
ExportPlan = RelocaliserExport


def create(
    settings: TrainSettings, frames: Dataset, preprocessing: Preprocessing, provenance: Provenance
) -> tuple[Relocaliser, PoseObjective]:
    features = None
    if isinstance(settings.model, GeometricSettings):
        # `init` turns downloads off, since it gives the network's weights, but it does not give the extractor's.
        features = LocalFeatures.chosen(
            settings.features, settings.model, settings.model.pretrained or bool(settings.init)
        )
    elif settings.features:
        raise ConfigError("features= is for a geometric model. Leave it out, or use experiment=geometric.")
    model = new_relocaliser(settings.model, frames, preprocessing, provenance, features)
    if settings.augment.turn_degrees and model.description.camera is None:
        warn("The camera's intrinsics are unknown, so augment.turn_degrees has no effect. Give them as data.camera.")
    if isinstance(settings.model, GeometricSettings) and settings.init:
        warn(f"The map of {settings.init} is not kept: init= makes a new one. vision-uq extend adds to a map.")
    return model, PoseObjective(settings.loss, model.description.scene)


def finish(
    model: Relocaliser, settings: TrainSettings, frames: Dataset, held_out: Dataset | None, folds: Sequence[Fold] = ()
) -> None:
    samples = settings.calibration.samples
    model.to(model.device, precision=settings.train.precision)
    errors = [add_views(model, frames, samples if folds else None)]
    if not model.estimator.cross_validates:
        errors += [measure_errors(fold.model, fold.frames, samples) for fold in folds]
    model.to(model.device, precision="float32")
    try:
        if folds:
            errors.append(measure_errors(model, held_out, samples) if held_out else None)
            fit_error_bars(model, HeldOutErrors.join(errors), frames, settings.calibration)
        elif held_out:
            model.calibrate(held_out, settings.calibration)
    except NothingLocalised:
        warn(NO_ERROR_BARS)


def recalibrate(model: Relocaliser, frames: Dataset, samples: int) -> None:
    model.calibrate(frames, last_calibration_settings(model, samples))


def adapt_data(model: Relocaliser, data: Dataset) -> Dataset:
    """Data of the same scene shares training poses with the model or, if it has none, lies near them."""
    data = as_dataset(model, data)
    if model.estimator.scene_size is None:
        return data
    training = data.split("train")
    distances = model.estimator.references.distance_to_nearest(torch.from_numpy((training or data).poses[:, :3, 3]))
    if distances.quantile(0.25) > (1e-4 if training else 1) * model.description.scene.radius:
        warn(
            f"{data.root} seems to be another scene than the model's, or another walk through it. The figures hold "
            "only if both are in one world frame."
        )
    return data
