"""Starting a training run from a saved model."""

import json
import logging
from dataclasses import replace

from vision_uq.core.predictor import Predictor
from vision_uq.data.dataset import Dataset
from vision_uq.model_file.loading import load
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.settings.training import TrainSettings
from vision_uq.settings.values import flatten
from vision_uq.splits.provenance import Provenance, SplitRecord
from vision_uq.tasks.registry import TASKS
from vision_uq.training.objective import Objective

logger = logging.getLogger(__name__)


def create_from_saved(
    task: str, settings: TrainSettings, frames: Dataset, provenance: Provenance
) -> tuple[Predictor, Objective]:
    """The model of the settings, with the weights and the input size of `settings.init`.

    Whatever that model had learnt from, the new one has too.
    """
    try:
        saved = load(settings.init or "", "cpu")
    except ConfigError as error:
        raise ConfigError(f"{settings.init} wraps your own network. Fine-tune that with your own code.") from error
    if saved.task != task:
        raise ConfigError(f"{settings.init} is a {saved.task} model, and cannot be fine-tuned for {task}.")
    earlier = saved.description.trained_on.record
    if not earlier.trained:
        warn(
            f"{settings.init} has no split record, so its training frames may pass for new ones in calibration and "
            "tests. Its record_training(frames) adds one."
        )
    record = provenance.record
    trained, validated = (
        tuple(dict.fromkeys(getattr(earlier, x) + getattr(record, x))) for x in ("trained", "validated")
    )
    provenance = replace(provenance, record=SplitRecord(trained, validated))
    preprocessing = saved.description.preprocessing
    without_downloads = replace(settings, model=replace(settings.model, pretrained=False))
    model, objective = TASKS[task].create(without_downloads, frames, preprocessing, provenance)
    theirs, ours = (flatten(one.description.model, "model.") for one in (saved, model))
    try:
        model.take_weights(saved)
    except RuntimeError as error:
        unlike = [key for key in theirs if theirs[key] != ours.get(key) and key != "model.pretrained"]
        listed = " ".join(f"{key}={json.dumps(theirs[key], separators=(',', ':'))}" for key in unlike[:6])
        raise ConfigError(
            f"The weights of {settings.init} do not fit this model. Use the experiment that made it, with {listed}."
        ) from error
    logger.info("Starting from %s, at its input size of %dx%d.", settings.init, *preprocessing.scaled_size[::-1])
    return model, objective
