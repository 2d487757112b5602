"""The segmentation task; see `Task`."""

from collections.abc import Sequence

import numpy as np

from vision_uq.core.folds import Fold
from vision_uq.core.provenance import Provenance
from vision_uq.data.dataset import Dataset, Sample
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.segmentation.calibration import NothingLabelled
from vision_uq.segmentation.evaluation import evaluate
from vision_uq.segmentation.exporting import SegmenterStages
from vision_uq.segmentation.loss import SegmentationObjective, class_weights
from vision_uq.segmentation.prediction import conclude_prediction, prediction_job
from vision_uq.segmentation.report.comparison import comparison_sections
from vision_uq.segmentation.segmenter import Segmenter, SegmenterDescription
from vision_uq.segmentation.settings import SegmentationCalibrationSettings, SegmentationLossSettings
from vision_uq.segmentation.unknown.fitting import NothingToFit
from vision_uq.settings import TrainSettings

__all__ = [
    "HEADLINE", "ExportStages", "LossSettings", "adapt_data", "comparison_sections", "conclude_prediction", "create",
    "evaluate", "finish", "prediction_job", "recalibrate",
]  # fmt: skip

HEADLINE = ("miou", "pixel_accuracy", "ece", "error_auroc")
LossSettings = SegmentationLossSettings
ExportStages = SegmenterStages


def create(
    settings: TrainSettings, frames: Dataset, preprocessing: Preprocessing, provenance: Provenance
) -> tuple[Segmenter, SegmentationObjective]:
    if preprocessing.crop:
        raise ConfigError("A segmenter must see the whole photo. Leave input.crop unset.")
    counts = np.array([_pixel_counts(sample, frames) for sample in read_ahead(frames, "Counting the classes")])
    loss = settings.loss
    objective = SegmentationObjective(class_weights(counts, loss), frames.ignore_index, loss.pixels, loss.lovasz)
    description = SegmenterDescription(settings.model, preprocessing, provenance, frames.classes, frames.colours)
    return Segmenter(description, settings.model.pretrained), objective


def finish(
    model: Segmenter, settings: TrainSettings, frames: Dataset, held_out: Dataset | None, folds: Sequence[Fold] = ()
) -> None:
    try:
        model.to(model.device, precision=settings.train.precision).fit_novelty(frames, forget=True)
    except NothingToFit as error:
        warn(f"{error} The model is saved without it.")
    model.to(model.device, precision="float32")
    try:
        if held_out:
            model.calibrate(held_out, settings.calibration)
    except NothingLabelled as error:  # no reason to lose the training
        warn(f"{error} The model is saved without one.")


def recalibrate(model: Segmenter, frames: Dataset, samples: int) -> None:
    model.calibrate(frames, SegmentationCalibrationSettings(samples, len(frames)))


def adapt_data(model: Segmenter, data: Dataset) -> Dataset:
    return model.as_dataset(data)


def _pixel_counts(sample: Sample, frames: Dataset) -> np.ndarray:
    assert sample.mask is not None
    return frames.pixel_counts(sample.mask)[:-1]
