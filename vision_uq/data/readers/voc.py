"""Pascal VOC: `JPEGImages/`, palette masks in `SegmentationClass/`, and splits in `ImageSets/Segmentation/`.

CVAT exports masks in this layout, with its classes in `labelmap.txt`.
"""

from pathlib import Path

from vision_uq.data.dataset import UNSPLIT, Dataset
from vision_uq.data.masks import MASK_SUFFIXES
from vision_uq.data.readers.labelling import labelled
from vision_uq.data.readers.pairing import files_by_key, pair
from vision_uq.data.readers.paths import child
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.split_lists import apply_split_lists, split_lists
from vision_uq.runtime.errors import DataError

CLASSES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable",
    "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip


def recognises(root: Path) -> bool:
    return all(_folders(root))


def read(reading: Reading) -> Dataset:
    photos, masks = _folders(reading.root)
    if not (photos and masks):
        raise DataError(f"{reading.root} needs the folders JPEGImages and SegmentationClass.")
    labels = files_by_key(masks, reading.problems, MASK_SUFFIXES)
    # Most of VOC's photos are for detection, and have no mask.
    frames = pair(files_by_key(photos, reading.problems), labels, UNSPLIT, reading.problems, "left out")
    sets = child(reading.root, "ImageSets")
    listings = split_lists(sets and child(sets, "Segmentation"), only_lists=True)
    frames = apply_split_lists(frames, listings, reading.problems)
    return labelled(reading, "voc", frames, CLASSES)


def _folders(root: Path) -> tuple[Path | None, Path | None]:
    return child(root, "JPEGImages"), child(root, "SegmentationClass", "SegmentationClassPNG")
