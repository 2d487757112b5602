"""The frames that a split's name means, for a model that has been trained."""

import logging
from dataclasses import replace

from vision_uq.data.dataset import SPLITS, Dataset
from vision_uq.data.opening import require_split
from vision_uq.runtime.errors import DataError, warn
from vision_uq.splits.manifest import Manifest, digests_of

logger = logging.getLogger(__name__)


def choose_frames(data: Dataset, split: str, manifest: Manifest, is_training_folder: bool) -> Dataset:
    """Frames that were held out of training are not `train` but `holdout`, and also `val` where the data has none."""
    if split not in (*SPLITS, "holdout", "all"):
        raise DataError(f"There is no '{split}' split. Choose from: {', '.join(SPLITS)}, holdout, all.")
    if split == "all":
        return data
    if data.made_splits:
        if not _has_the_training_names(data, manifest, is_training_folder):
            return _by_content(data, split, manifest)
        logger.info("%s gives no splits, so those of the model's training are used. split=all takes all.", data.root)
        tested = manifest.names("test")
        data = data.with_frames(replace(x, split="test" if x.name in tested else "train") for x in data.frames)
    held_out = manifest.names("holdout")
    training = data.split("train").frames
    is_part_of_train = split in ("train", "holdout") or (split == "val" and not data.split("val"))
    if is_part_of_train and any(frame.name in held_out for frame in training):
        return data.with_frames(frame for frame in training if (frame.name in held_out) == (split != "train"))
    if split == "test" and not data.split("test") and data.split("val"):
        warn(f"{data.root} has no labelled test split, so val is scored, and is reported as val.")
        return data.split("val")
    return require_split(data, split)


def is_tested_on_val(frames: Dataset) -> bool:
    """Whether the frames that `choose_frames` gave for `test` are the val split, which stood in for it."""
    return not frames.made_splits and all(frame.split == "val" for frame in frames.frames)


def _has_the_training_names(data: Dataset, manifest: Manifest, is_training_folder: bool) -> bool:
    tested = manifest.names("test")
    names = {frame.name for frame in data.frames}
    # Names such as 0001 recur in other folders, so elsewhere every one of them must be there.
    names_match = bool(tested & names if is_training_folder else tested and tested <= names)
    return names_match and (not manifest.digests("trained") or "trained" in manifest.uses(data))


def _by_content(data: Dataset, split: str, manifest: Manifest) -> Dataset:
    """For a copy under other names, or new data. What the model knows in a `test`, `screen` leaves out."""
    held_out = manifest.digests("trained", fold=0) or manifest.digests("validated") | manifest.digests("holdout")
    if wanted := {"train": manifest.digests("trained"), "val": held_out, "holdout": held_out}.get(split):
        chosen = [frame for frame, content in zip(data.frames, digests_of(data), strict=True) if content in wanted]
        if chosen:
            return data.with_frames(chosen)
    logger.info("%s gives no splits and is not the model's folder, so all %d frames count.", data.root, len(data))
    return data
