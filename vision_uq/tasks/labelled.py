"""The labelled frames that a trained model is evaluated or calibrated on."""

import logging
from dataclasses import astuple, replace
from pathlib import Path

from vision_uq.core.predictor import Predictor
from vision_uq.data.checks import read_data
from vision_uq.data.dataset import SPLITS, Dataset
from vision_uq.data.opening import require_split
from vision_uq.data.readers.reading import Problems
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.settings.data import DataSettings
from vision_uq.splits.provenance import Provenance, digests_of
from vision_uq.tasks.registry import TASKS

logger = logging.getLogger(__name__)

_ROLES = {"train": "trained", "val": "validated", "holdout": "validated"}


def frames_for(model: Predictor, source: DataSettings, split: str) -> Dataset:
    """One split, or `all`, of data that suits the model."""
    trained_on = model.description.trained_on
    data = _open_data(source, trained_on)
    return _choose_frames(TASKS[model.task].adapt_data(model, data), split, trained_on)


def is_tested_on_val(frames: Dataset) -> bool:
    """Whether the frames that `frames_for` gave for `test` are the val split, which stood in for it."""
    return not frames.made_splits and all(frame.split == "val" for frame in frames.frames)


def _open_data(source: DataSettings, trained_on: Provenance) -> Dataset:
    """The folder asked for, or else the training data, read as it was in training."""
    if not (source.root or trained_on.root):
        raise ConfigError("Say where the labelled frames are, with data.root=DIR, or in Python with data=.")
    root = Path(source.root or trained_on.root).expanduser()
    if not source.root and not root.is_dir():
        raise DataError(f"The model's data is no longer at {root}. Say where it is, with data.root=DIR.")
    same = root.resolve() == Path(trained_on.root)
    filled = replace(
        source,
        root=str(root),
        format=source.format or (trained_on.format if same else None),
        ignore_index=trained_on.ignore_index if source.ignore_index is None else source.ignore_index,
        classes=source.classes or (list(trained_on.classes) if same and trained_on.classes else None),
        labels_on=source.labels_on or trained_on.labels_on,
        bands=source.bands or (list(trained_on.bands) if trained_on.bands else None),
    )
    if same and trained_on.camera and not source.camera:
        *intrinsics, distortion = astuple(trained_on.camera)
        filled.camera = [*intrinsics, *distortion]
    problems = Problems()
    data = read_data(filled, problems)
    problems.raise_first()
    return data


def _choose_frames(data: Dataset, split: str, trained_on: Provenance) -> Dataset:
    """Frames that were held out of training are not `train` but `holdout`, and also `val` where the data has none."""
    if split not in (*SPLITS, "holdout", "all"):
        raise DataError(f"There is no '{split}' split. Choose from: {', '.join(SPLITS)}, holdout, all.")
    if data.made_splits and split != "all":
        tested, names = set(trained_on.test_frames), {frame.name for frame in data.frames}
        # Names such as 0001 recur in other folders, so elsewhere every one of them must be there.
        same = tested & names if str(data.root.resolve()) == trained_on.root else tested and tested <= names
        roles = trained_on.record.roles(digests_of(data)) if trained_on.record.trained else []
        if not same or (roles and "trained" not in roles):
            # A copy under other names. What else the model knows in it, `screen` leaves out.
            if _ROLES.get(split) == "validated" and (holdout := set(trained_on.record.holdout)):
                roles = ["validated" if content in holdout else None for content in digests_of(data)]
            if (role := _ROLES.get(split)) and role in roles:
                return data.with_frames(frame for frame, own in zip(data.frames, roles, strict=True) if own == role)
            logger.info(
                "%s gives no splits and is not the model's folder, so all %d frames count.", data.root, len(data)
            )
            return data
        logger.info("%s gives no splits, so those of the model's training are used. split=all takes all.", data.root)
        data = data.with_frames(replace(x, split="test" if x.name in tested else "train") for x in data.frames)
    held_out, training = set(trained_on.held_out), data.split("train").frames
    own = split in ("train", "holdout") or (split == "val" and not data.split("val"))
    if own and any(frame.name in held_out for frame in training):
        return data.with_frames(frame for frame in training if (frame.name in held_out) == (split != "train"))
    if split == "test" and not data.split("test") and data.split("val"):
        warn(
            f"{data.root} has no labelled test split, so val is scored. If that also validated the model, the figures "
            "flatter it a little: train with data.use_val=false to keep it apart."
        )
        return data.split("val")
    return data if split == "all" else require_split(data, split)
