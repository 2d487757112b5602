"""Cityscapes: `leftImg8bit/SPLIT/CITY/` and `gtFine/SPLIT/CITY/`, read as its 19 training classes.

Masks are the `labelIds`, or the `labelTrainIds` that Cityscapes' scripts make from them, where every frame has those.
"""

from dataclasses import replace
from pathlib import Path

from vision_uq.data.dataset import Dataset, Frame, MaskFile
from vision_uq.data.images import image_tree
from vision_uq.data.masks import VOID, ByValue
from vision_uq.data.readers.labelling import named
from vision_uq.data.readers.paths import ImageFinder, child
from vision_uq.data.readers.reading import Reading
from vision_uq.runtime.errors import DataError


def recognises(root: Path) -> bool:
    return bool(child(root, "leftImg8bit") and child(root, "gtFine"))


def read(reading: Reading) -> Dataset:
    from torchvision.datasets import Cityscapes

    photos, folder = child(reading.root, "leftImg8bit"), child(reading.root, "gtFine")
    if not (photos and folder):
        raise DataError(f"{reading.root} needs the folders leftImg8bit and gtFine.")
    trained = [entry for entry in Cityscapes.classes if 0 <= entry.train_id < VOID]
    masks, converted = _masks(folder, "labelIds"), _masks(folder, "labelTrainIds")
    table = {entry.id % 256: entry.train_id if entry in trained else VOID for entry in Cityscapes.classes}
    if converted.keys() >= masks.keys():
        masks = converted
        table = {label: label for label in table.values()}
    table = {value: VOID if label == reading.ignore_index else label for value, label in table.items()}
    find = ImageFinder(photos)
    frames = [
        Frame(
            name,
            name.split("/")[0].lower(),
            find(f"{name}_leftImg8bit"),
            (MaskFile(mask),),
            run=mask.parent.name,
            source=str(mask),
        )
        for name, mask in masks.items()
    ]
    data = named(reading, "cityscapes", frames, [entry.name for entry in trained], ByValue(table))
    return replace(data, colours=tuple(entry.color for entry in trained))


def _masks(folder: Path, kind: str) -> dict[str, Path]:
    """By frame name. The masks of the test split are blank, since its labels are not public."""
    ending = f"_gtFine_{kind}"
    splits = filter(None, (child(folder, split) for split in ("train", "val")))
    found = (path for split in splits for path in image_tree(split) if path.stem.endswith(ending))
    return {path.relative_to(folder).with_suffix("").as_posix().removesuffix(ending): path for path in found}
