"""CamVid in the SegNet split: `train/` with `trainannot/`, and the same for `val` and `test`.

A `classes.txt` beside them puts other classes in the same layout.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vision_uq.data.dataset import SPLITS, Dataset, Frame
from vision_uq.data.masks import MASK_SUFFIXES
from vision_uq.data.readers.labelling import labelled
from vision_uq.data.readers.pairing import files_by_key, pair
from vision_uq.data.readers.paths import child
from vision_uq.data.readers.reading import Reading
from vision_uq.runtime.errors import DataError

CLASSES = (
    "sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car", "pedestrian", "bicyclist",
)  # fmt: skip
VOID = 11


def recognises(root: Path) -> bool:
    return any(child(root, split) and child(root, f"{split}annot") for split in SPLITS)


def read(reading: Reading) -> Dataset:
    frames = []
    for split in SPLITS:
        photos, masks = child(reading.root, split), child(reading.root, f"{split}annot")
        if photos and not masks:
            raise DataError(f"{photos} has no folder of masks beside it. Add {split}annot.")
        if photos and masks:
            labels = files_by_key(masks, reading.problems, MASK_SUFFIXES, nested=False)
            frames += pair(files_by_key(photos, reading.problems, nested=False), labels, split, reading.problems)
    return as_camvid(reading, "camvid", frames)


def as_camvid(reading: Reading, format: str, frames: Sequence[Frame]) -> Dataset:
    """With CamVid's classes and void, unless others are given."""
    data = labelled(reading, format, frames, CLASSES)
    return replace(data, ignore_index=VOID) if data.classes == CLASSES and not data.coding.translates else data
