"""The labelled frames that a trained model is evaluated or calibrated on."""

from pathlib import Path

from vision_uq.data.dataset import Dataset
from vision_uq.data.hiding import hide_classes
from vision_uq.data.opening import open_dataset, require_split
from vision_uq.errors import DataError
from vision_uq.predictor import Predictor, Provenance
from vision_uq.workflows.settings import DataSettings
from vision_uq.workflows.tasks import TASKS


def frames_for(model: Predictor, source: DataSettings, split: str) -> Dataset:
    """One split, or `all`, of data that suits the model."""
    trained_on = model.description.trained_on
    data = _open_data(source, trained_on)
    if data.task != model.task:
        raise DataError(f"{data.root} is {data.task} data, but the model is for {model.task}.")
    data = hide_classes(data, [name for name in trained_on.hidden_classes if name in data.classes])
    TASKS[model.task].check(model, data)
    return _choose_frames(data, split, trained_on)


def _open_data(source: DataSettings, trained_on: Provenance) -> Dataset:
    """The folder asked for, or else the training data, read as it was in training."""
    root = Path(source.root or trained_on.root).expanduser()
    if not source.root and not root.is_dir():
        raise DataError(f"The model's data is no longer at {root}. Say where it is, with data.root=DIR.")
    same = root.resolve() == Path(trained_on.root)
    return open_dataset(
        root,
        None,
        source.format or (trained_on.format if same else None),
        ignore_index=trained_on.ignore_index if source.ignore_index is None else source.ignore_index,
        camera=source.parsed_camera() or (trained_on.camera if same else None),
    )


def _choose_frames(data: Dataset, split: str, trained_on: Provenance) -> Dataset:
    """Frames that were held out of training are not `train` but `holdout`, and also `val` where the data has none."""
    held_out, training = set(trained_on.held_out), data.split("train").frames
    own = split in ("train", "holdout") or (split == "val" and not data.split("val"))
    if own and any(frame.name in held_out for frame in training):
        return data.with_frames(frame for frame in training if (frame.name in held_out) == (split != "train"))
    return data if split == "all" else require_split(data, split)
