"""From a model file and new labelled frames to a model file with a new calibration, without training."""

from pathlib import Path

from vision_uq.model_file.loading import load_for_command, new_model_file
from vision_uq.runtime.errors import warn
from vision_uq.settings.commands import CalibrateSettings
from vision_uq.tasks.labelled import frames_for
from vision_uq.tasks.registry import TASKS


def calibrate(settings: CalibrateSettings) -> Path:
    """Write the new file, and return its path."""
    out = new_model_file(settings.checkpoint, settings.out, settings.overwrite)
    model = load_for_command(settings, settings.device)
    frames = frames_for(model, settings.data, settings.split)
    trained_on = model.description.trained_on
    # With a split record, the model itself leaves such frames out.
    if (
        not trained_on.record.trained
        and settings.split in ("train", "all")
        and str(frames.root.resolve()) == trained_on.root
    ):
        warn("The model was trained on these frames, so this calibration will make it too sure.")
    TASKS[model.task].recalibrate(model, frames, settings.samples)
    model.save(out)
    return out
