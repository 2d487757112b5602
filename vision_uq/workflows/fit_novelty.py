"""From a segmenter's file and photos to one that knows what those look like, without training."""

from pathlib import Path

from vision_uq.model_file.loading import load_for_command
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.outputs import new_file
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.settings.commands import FitNoveltySettings
from vision_uq.settings.data import DataSettings
from vision_uq.workflows.labelled_frames import frames_for


def fit_novelty(settings: FitNoveltySettings) -> Path:
    """Write the new file, and return its path."""
    out = new_file(settings.out, settings.overwrite)
    if settings.input and (settings.data, settings.split) != (DataSettings(), FitNoveltySettings.split):
        raise ConfigError("Give photos as input=FOLDER, or labelled frames with data.* and split, but not both.")
    model = load_for_command(settings, settings.device)
    if not isinstance(model, Segmenter):
        raise ConfigError("fit_novelty is for segmentation models. A relocaliser has its novelty from training.")
    model.fit_novelty(settings.input or frames_for(model, settings.data, settings.split), settings.forget)
    model.save(out)
    return out
