"""From a model file and new labelled frames to a model file with a new calibration, without training."""

import logging
from pathlib import Path

from vision_uq.model_file.loading import load_for_command
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.outputs import new_file
from vision_uq.settings.commands import CalibrateSettings
from vision_uq.workflows.labelled_frames import frames_for, is_training_folder
from vision_uq.workflows.registry import TASKS

logger = logging.getLogger(__name__)


def calibrate(settings: CalibrateSettings) -> Path:
    """Write the new file, and return its path."""
    out = new_file(settings.out, settings.overwrite)
    model = load_for_command(settings, settings.device)
    frames = frames_for(model, settings.data, settings.split)
    manifest = model.description.trained_on.manifest
    has_own_val = settings.split == "val" and is_training_folder(model, frames.root) and frames.split("val")
    if has_own_val and manifest.names("holdout") and not (manifest.folds or frames.made_splits):
        logger.info("The val split did not suit a calibration in training, so the frames that were held out are used.")
        frames = frames_for(model, settings.data, "holdout")
    # With a manifest, the model itself leaves such frames out.
    knows_its_frames = bool(manifest.digests("trained"))
    if not knows_its_frames and settings.split in ("train", "all") and is_training_folder(model, frames.root):
        raise ConfigError(
            "The model was trained on these frames, so a calibration on them would make it too sure. Use split=val, "
            "or other frames."
        )
    TASKS[model.task].recalibrate(model, frames, settings.samples)
    model.save(out)
    return out
