"""Cityscapes: `leftImg8bit/SPLIT/CITY/` and `gtFine/SPLIT/CITY/`, read as its 19 training classes."""

from dataclasses import replace
from pathlib import Path

from vision_uq.data.dataset import Dataset, Frame
from vision_uq.data.images import image_tree
from vision_uq.data.masks import VOID, ByValue
from vision_uq.data.readers.labelling import named
from vision_uq.data.readers.paths import ImageFinder, child
from vision_uq.data.readers.reading import Reading
from vision_uq.errors import DataError

_MASK_ENDING = "_gtFine_labelIds"


def recognises(root: Path) -> bool:
    return bool(child(root, "leftImg8bit") and child(root, "gtFine"))


def read(reading: Reading) -> Dataset:
    from torchvision.datasets import Cityscapes

    photos, masks = child(reading.root, "leftImg8bit"), child(reading.root, "gtFine")
    if not (photos and masks):
        raise DataError(f"{reading.root} needs the folders leftImg8bit and gtFine.")
    frames, find = [], ImageFinder(photos)
    # The masks of the test split are blank: its labels are not public.
    for split in ("train", "val"):
        folder = child(masks, split)
        for mask in (path for path in (image_tree(folder) if folder else ()) if path.stem.endswith(_MASK_ENDING)):
            name = mask.relative_to(masks).with_suffix("").as_posix().removesuffix(_MASK_ENDING)
            frames.append(
                Frame(name, split, find(f"{name}_leftImg8bit.png"), mask, run=mask.parent.name, source=str(mask))
            )
    trained = [entry for entry in Cityscapes.classes if 0 <= entry.train_id < VOID]
    table = {entry.id % 256: entry.train_id if entry in trained else VOID for entry in Cityscapes.classes}
    table = {value: VOID if label == reading.ignore_index else label for value, label in table.items()}
    data = named(reading, "cityscapes", frames, [entry.name for entry in trained], ByValue(table))
    return replace(data, colours=tuple(entry.color for entry in trained))
