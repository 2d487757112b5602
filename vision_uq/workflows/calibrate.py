"""From a model file and new labelled frames to a model file with a new calibration, without training."""

from pathlib import Path

from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.settings import CalibrateSettings
from vision_uq.tasks.labelled import frames_for
from vision_uq.tasks.loading import load_for_command
from vision_uq.tasks.registry import TASKS


def calibrate(settings: CalibrateSettings) -> Path:
    """Write the new file, and return its path."""
    if not (settings.checkpoint and settings.out):
        raise ConfigError("Say which model to calibrate and where to write it, with checkpoint=FILE out=FILE.")
    out = Path(settings.out).expanduser()
    if out.is_dir() or (out.exists() and not settings.overwrite):
        raise ConfigError(f"{out} exists. Name a new file, or replace a model file with overwrite=true.")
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
