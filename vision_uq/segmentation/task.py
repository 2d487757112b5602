"""The segmentation task; see `Task`."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from vision_uq.core.folds import Fold
from vision_uq.core.network import Network
from vision_uq.core.predictor import as_dataset
from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.segmentation.calibration.thresholds import NothingLabelled
from vision_uq.segmentation.evaluation.running import evaluate
from vision_uq.segmentation.inspection.learning import learn_good_parts
from vision_uq.segmentation.inspection.objective import DefectObjective
from vision_uq.segmentation.inspection.parts import require_background
from vision_uq.segmentation.io.exporting import SegmenterExport
from vision_uq.segmentation.io.prediction import conclude_prediction, prediction_job
from vision_uq.segmentation.models.class_counts import ClassCounts, mean_shape
from vision_uq.segmentation.models.loss import SegmentationObjective, class_weights
from vision_uq.segmentation.models.remembering import remembering_frozen
from vision_uq.segmentation.report.comparison import comparison_sections
from vision_uq.segmentation.report.verdict import verdict
from vision_uq.segmentation.segmenter import Segmenter, SegmenterDescription, cross_calibrate, inference_of
from vision_uq.segmentation.settings import SegmentationCalibrationSettings, SegmentationLossSettings
from vision_uq.segmentation.unknown.fitting import NothingToFit
from vision_uq.settings.training import InputSettings, TrainSettings
from vision_uq.splits.provenance import Provenance

__all__ = [
    "HEADLINE", "ExportPlan", "LossSettings", "adapt_data", "comparison_sections", "conclude_prediction", "create",
    "evaluate", "finish", "prediction_job", "recalibrate", "verdict",
]  # fmt: skip

logger = logging.getLogger(__name__)

# The encoder's dropout rate in configs/model/dinov2_decoder.yaml.
_READY_RATE = 0.1

HEADLINE = ("miou", "dice", "pixel_accuracy", "ece", "error_auroc")
LossSettings = SegmentationLossSettings
ExportPlan = SegmenterExport


def create(
    settings: TrainSettings, frames: Dataset, preprocessing: Preprocessing, provenance: Provenance
) -> tuple[Segmenter, SegmentationObjective]:
    _check_encoder_dropout(settings)
    counts = ClassCounts.of(frames)
    if settings.init:
        if (settings.input.tiled or settings.input.crop) and not preprocessing.tiled:
            raise ConfigError(f"{settings.init} was trained on whole photos. Leave input.tiled and input.crop unset.")
    elif _trains_on_crops(settings.input, counts):
        side = settings.input.crop or settings.input.short_side
        preprocessing = replace(preprocessing, size=(side, side), crop=None, tiled=True)
        logger.info("Training on crops of %dx%d at the photos' own scale. The model will predict in tiles.", side, side)
    elif settings.input.by_area:
        # Reviewed photos have no say, so that a later round finds the earlier one's features in the cache.
        shapes = counts.shapes[[not frame.reviewed for frame in frames.frames]]
        size = mean_shape(shapes if len(shapes) else counts.shapes, settings.input.short_side)
        preprocessing = replace(preprocessing, size=size)
    objective = _objective(settings, frames, counts)
    description = SegmenterDescription(settings.model, preprocessing, provenance, frames.classes, frames.colours)
    model = Segmenter(description, settings.model.pretrained)
    if isinstance(objective, DefectObjective):
        objective.favour_background(model.network)
    return model, objective


def _objective(settings: TrainSettings, frames: Dataset, counts: ClassCounts) -> SegmentationObjective:
    loss = settings.loss
    weights = class_weights(counts.pixels, loss)
    if not loss.defects:
        return SegmentationObjective(weights, frames.ignore_index, loss.pixels, loss.lovasz, loss.dice)
    background = require_background(frames.classes)
    return DefectObjective(weights, frames.ignore_index, loss, settings.augment, counts.pixels, background)


def finish(
    model: Segmenter, settings: TrainSettings, frames: Dataset, held_out: Dataset | None, folds: Sequence[Fold] = ()
) -> None:
    assert isinstance(model.network, Network)
    # After cross-validation, novelty, the good parts and the calibration all read the training photos.
    rereads = bool(folds) and not model.tiled
    with remembering_frozen(model.network, settings.cache.memory_gb * 1e9) if rereads else nullcontext():
        _fit_after_training(model, settings, frames, held_out, folds)
    _describe_calibration(model)


def _fit_after_training(
    model: Segmenter, settings: TrainSettings, frames: Dataset, held_out: Dataset | None, folds: Sequence[Fold]
) -> None:
    try:
        model.to(model.device, precision=settings.train.precision).fit_novelty(frames, forget=True)
    except NothingToFit as error:
        warn(f"{error} The model is saved without it.")
    model.to(model.device, precision="float32")
    dealt = model.description.trained_on.manifest.folds
    model._set_good_parts(learn_good_parts(inference_of(model), frames, dealt, model.device))
    try:
        if folds:
            cross_calibrate(model, folds, settings.calibration)
        elif held_out:
            model.calibrate(held_out, settings.calibration)
    except NothingLabelled as error:  # no reason to lose the training
        warn(f"{error} The model is saved without one.")


def _describe_calibration(model: Segmenter) -> None:
    if not (calibration := model.calibration):
        return
    if quality := calibration.quality:
        logger.info("Mean Dice by image in the calibration: %.3f", quality.mean_dice)
    if names := ", ".join(model.classes[index] for index in calibration.classes_never_found):
        warn(
            f"In the calibration frames, the model found next to no pixel of {names}. Label more photos with that, or "
            "raise train.steps. If it is small or thin, set input.tiled=true, or use the inspection experiment."
        )
    if calibration.inspection and calibration.inspection.is_for_inspection:
        logger.info("%s", calibration.inspection.summary())


def recalibrate(model: Segmenter, frames: Dataset, samples: int) -> None:
    model.calibrate(frames, SegmentationCalibrationSettings(samples, len(frames)))


def adapt_data(model: Segmenter, data: Dataset) -> Dataset:
    return as_dataset(model, data)


def _check_encoder_dropout(settings: TrainSettings) -> None:
    """The default model has a rate ready but no dropout in its encoder, so a new rate alone would change nothing."""
    encoder = getattr(settings.model, "encoder", None)
    if encoder and not encoder.dropout_after and encoder.dropout not in (0, _READY_RATE):
        raise ConfigError(
            "model.encoder.dropout is the rate after the blocks in model.encoder.dropout_after, which names none. Name "
            f"some, such as [{encoder.outputs[-1]}], or set the rate to 0."
        )


def _trains_on_crops(settings: InputSettings, counts: ClassCounts) -> bool:
    if settings.tiled is None:
        return bool(settings.crop) or counts.too_thin_for(settings.short_side, settings.by_area)
    if settings.crop and not settings.tiled:
        raise ConfigError("A segmenter that is trained on crops predicts in tiles. Add input.tiled=true.")
    return settings.tiled
