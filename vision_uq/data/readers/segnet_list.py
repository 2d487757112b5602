"""SegNet's lists: `train.txt`, `val.txt` and `test.txt`, with lines `IMAGE MASK`."""

import os
import re
from functools import partial
from pathlib import Path

from vision_uq.data.dataset import SPLITS, Dataset, Frame, MaskFile
from vision_uq.data.readers import folders, yolo
from vision_uq.data.readers.camvid import as_camvid
from vision_uq.data.readers.labelling import labelled
from vision_uq.data.readers.paths import IMAGE_ENDING, ImageFinder, child, frame_name
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.text import Line, from_first, mentions, read_lines
from vision_uq.runtime.errors import DataError

_ROW = rf'"?(.+?{IMAGE_ENDING})"?[ \t,;]+"?(.+?{IMAGE_ENDING})"?[,;]*'


def recognises(root: Path) -> bool:
    """Beside folders of photos and masks, a list of photos alone only gives the splits."""
    pattern = _ROW if folders.recognises(root) or yolo.recognises(root) else IMAGE_ENDING + r"(?![ \t]+[-\d])"
    return any(mentions(listing, pattern) for listing in _listings(root).values())


def read(reading: Reading) -> Dataset:
    frames = []
    find = ImageFinder(reading.root)
    listings = _listings(reading.root)
    for split, listing in listings.items():
        rows = from_first(IMAGE_ENDING, read_lines(listing))
        frames += reading.problems.each(partial(_frame, split, find), rows)
    is_camvid = any(mentions(listing, "/CamVid/") for listing in listings.values())
    return (as_camvid if is_camvid else labelled)(reading, "segnet_list", frames)


def _listings(root: Path) -> dict[str, Path]:
    return {split: path for split in SPLITS if (path := child(root, f"{split}.txt")) and path.is_file()}


def _frame(split: str, find: ImageFinder, line: Line) -> Frame:
    if not (match := re.fullmatch(_ROW, line.text)):
        raise DataError(f"{line}: expected a photo and its mask, 'IMAGE MASK', not '{line.text[:80]}'.")
    photo, mask = find(match[1]), find(match[2])
    if photo == mask:
        raise DataError(f"{line}: only {photo} is there, and it cannot be both the photo and the mask.")
    if os.path.isfile(photo) and not os.path.isfile(mask):  # noqa: PTH113 (takes any name)
        raise DataError(f"{line}: there is no mask at {mask}.")
    root = line.path.parent
    name = frame_name(os.path.relpath(photo, root)) if photo.is_relative_to(root) else find.name(match[1])
    return Frame(name, split, photo, (MaskFile(mask),), run=photo.stem.rpartition("_")[0], source=str(line))
