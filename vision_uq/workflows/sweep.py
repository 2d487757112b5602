"""One run of a sweep."""

import logging
from typing import Any

from vision_uq.model_file.loading import load
from vision_uq.settings.commands import EvalSettings
from vision_uq.settings.training import TrainSettings
from vision_uq.workflows.evaluate import evaluate
from vision_uq.workflows.registry import TASKS
from vision_uq.workflows.train import train

logger = logging.getLogger(__name__)


def train_and_validate(settings: TrainSettings) -> dict[str, Any]:
    """The main metrics on the validation frames. A sweep is for choosing, so it never reads the test split."""
    logger.info("Run %s", settings.out)
    path = train(settings)
    model = load(path, settings.device)
    split = "holdout" if model.description.trained_on.manifest.names("holdout") else "val"
    scoring = EvalSettings(checkpoint=str(path), split=split, samples=settings.calibration.samples, overlays=False)
    metrics = evaluate(scoring, model)
    return {"split": split} | {key: metrics[key] for key in TASKS[model.task].HEADLINE if key in metrics}
