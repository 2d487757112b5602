"""Photos in `images/` and masks of the same names in `masks/`, or in folders that are called something like that.

Splits may be folders inside those two or around them, a word in their names (`train_images/`), or list files.
"""

import re
from pathlib import Path

from vision_uq.data.dataset import UNSPLIT, Dataset, Frame
from vision_uq.data.images import subfolders
from vision_uq.data.readers.labelling import labelled
from vision_uq.data.readers.pairing import apply_split_lists, holds_images, pair, split_lists
from vision_uq.data.readers.paths import IMAGE_FOLDERS
from vision_uq.data.readers.reading import Reading, split_called
from vision_uq.runtime.errors import DataError, warn

MASK_FOLDERS = (
    "masks", "mask", "labels", "label", "annotations", "annotation", "annot", "ann_dir", "gt", "ground_truth",
    "groundtruth", "segmentations", "segmentation", "seg",
)  # fmt: skip


def recognises(root: Path) -> bool:
    return any(photos and masks for photos, masks in _folders(root).values())


def read(reading: Reading) -> Dataset:
    return labelled(reading, "folders", read_frames(reading))


def read_frames(reading: Reading) -> list[Frame]:
    frames, problems = [], reading.problems
    if not recognises(reading.root):
        raise DataError(f"{reading.root} needs a folder of photos and one of masks, such as images/ and masks/.")
    for split, (photos, masks) in _folders(reading.root).items():
        if len(photos) > 1 or len(masks) > 1:
            raise DataError(
                f"Either of {' and '.join(map(str, photos if len(photos) > 1 else masks))} could be meant. Rename one."
            )
        if photos and masks:
            frames += pair(photos[0], masks[0], split, problems)
        elif photos:
            warn(f"{photos[0]} has no folder of masks, and is left out.")
    listings = {} if any(frame.split for frame in frames) else split_lists(reading.root)
    return apply_split_lists(frames, listings, problems)


def _folders(root: Path) -> dict[str, tuple[list[Path], list[Path]]]:
    """The candidates for each split's photos and masks."""
    found: dict[str, tuple[list[Path], list[Path]]] = {}

    def offer(folder: Path, split: str, kind: str) -> bool:
        if kind in (*IMAGE_FOLDERS, *MASK_FOLDERS) and holds_images(folder):
            found.setdefault(split, ([], []))[kind in MASK_FOLDERS].append(folder)
            return True
        return False

    for folder in subfolders(root):
        words = re.split("[-_ ]", folder.name.lower())
        split = next(filter(None, map(split_called, words)), UNSPLIT)
        if kind := "_".join(word for word in words if not split_called(word)):
            offer(folder, split, kind)
        elif not [inner for inner in subfolders(folder) if offer(inner, split, inner.name.lower())]:
            offer(folder, split, "images")
    return found
