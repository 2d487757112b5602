"""The labelled frames that a trained model is evaluated or calibrated on."""

from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

from vision_uq.core.predictor import Predictor
from vision_uq.data.checks import read_data
from vision_uq.data.dataset import Dataset
from vision_uq.data.readers.reading import Problems
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.settings.data import DataSettings
from vision_uq.splits.choosing import choose_frames
from vision_uq.splits.provenance import Provenance, folder_digest
from vision_uq.workflows.registry import TASKS


def frames_for(model: Predictor, source: DataSettings, split: str) -> Dataset:
    """One split, or `all`, of the folder asked for, or else of the training data."""
    root = source.folders[0] if source.root else model._data_folder
    if root is None:
        raise ConfigError(
            "Say where the labelled frames are, with data.root=DIR, or in Python with data=. Only a model that lies "
            "in its run folder finds them itself."
        )
    if not (source.root or root.is_dir()):
        raise DataError(f"The model's data is no longer at {root}. Say where it is, with data.root=DIR.")
    trained_on = model.description.trained_on
    is_own = is_training_folder(model, root)
    problems = Problems()
    data = read_data(_as_in_training(replace(source, root=source.root or str(root)), trained_on, is_own), problems)
    problems.raise_first()
    if source.groups is None:
        data = data.grouped_by(trained_on.groups or "")
    return choose_frames(TASKS[model.task].adapt_data(model, data), split, trained_on.manifest, is_own)


def is_training_folder(model: Predictor, folder: Path) -> bool:
    return folder.resolve() == model._data_folder or folder_digest(folder) == model.description.trained_on.folder_digest


def _as_in_training(source: DataSettings, trained_on: Provenance, is_training_folder: bool) -> DataSettings:
    """Fill in the settings that are not given. Some describe the training folder, and hold for no other."""
    stored: dict[str, Any] = {
        "ignore_index": trained_on.ignore_index,
        "labels_on": trained_on.labels_on,
        "binary": trained_on.binary,
        "find_copies": trained_on.find_copies,
        "bands": trained_on.bands and list(trained_on.bands),
    }
    if is_training_folder:
        stored["format"] = trained_on.format
        stored["classes"] = trained_on.classes and list(trained_on.classes)
        stored["masks"] = trained_on.masks
        if trained_on.camera:
            *intrinsics, distortion, model = astuple(trained_on.camera)
            stored["camera"] = [*intrinsics, *distortion, model]
    return replace(source, **{key: value for key, value in stored.items() if getattr(source, key) is None})
