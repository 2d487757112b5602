"""Masks beside their photos, as `X.jpg` with `X_mask.png` or `X.png`.

Roboflow exports this, with a folder and a `_classes.csv` for each split.
"""

from itertools import islice
from pathlib import Path

from vision_uq.data.dataset import SPLITS, UNSPLIT, Dataset
from vision_uq.data.images import image_files, image_tree, subfolders
from vision_uq.data.masks import looks_like_mask
from vision_uq.data.readers.class_lists import ListedClass, class_list, read_class_list
from vision_uq.data.readers.labelling import labelled
from vision_uq.data.readers.pairing import PhotoIndex, pair, photos_and_masks, tell_apart
from vision_uq.data.readers.paths import child
from vision_uq.data.readers.reading import Reading, split_called
from vision_uq.data.readers.split_lists import apply_split_lists, split_lists
from vision_uq.runtime.errors import DataError, warn


def recognises(root: Path) -> bool:
    return any(map(_holds_pairs, _folders(root)))


def read(reading: Reading) -> Dataset:
    root = reading.root
    problems = reading.problems
    if not recognises(root):
        raise DataError(f"{root} needs photos beside their masks, such as a.jpg and a_mask.png.")
    frames = []
    folders = _folders(root)
    for folder, split in folders.items():
        if _holds_pairs(folder):
            frames += pair(*photos_and_masks(folder, problems), split, problems)
        elif count := len(image_files(folder)):
            warn(f"The {count} photo(s) in {folder} have no masks, and are left out.")
    frames = apply_split_lists(frames, split_lists(root) if root in folders else {}, problems)
    return labelled(reading, "roboflow", frames, own=_classes([*folders]))


def _folders(root: Path) -> dict[Path, str]:
    named = {folder: split for split in SPLITS for folder in subfolders(root) if split_called(folder.name) == split}
    return named or {root: UNSPLIT}


def _holds_pairs(folder: Path) -> bool:
    paths = list(islice(image_tree(folder, None), 2000))
    # Subfolders with their own lists of classes or splits are data sets of their own.
    if any(class_list(inner) or split_called(inner.name) for inner in {path.parent for path in paths} - {folder}):
        paths = image_files(folder, None)
    photos, masks = tell_apart(paths, folder)
    index = PhotoIndex(photos)
    beside = [key for key in masks if (match := index(key)) and photos[match[0]].parent == masks[key].parent]
    # A PNG beside a JPEG of its name may also be a copy of the photo.
    return any(key not in photos or looks_like_mask(masks[key]) for key in beside[:3])


def _classes(folders: list[Path]) -> list[ListedClass]:
    """Each split has a table of its own, which may lack the classes that it has no pixel of."""
    found: dict[int, tuple[ListedClass, Path]] = {}
    for path in filter(None, (child(folder, "_classes.csv") for folder in folders)):
        for place, entry in enumerate(read_class_list(path)):
            value = place if entry.value is None else entry.value
            earlier, where = found.setdefault(value, (entry, path))
            if earlier.name != entry.name:
                raise DataError(
                    f"The value {value} is '{earlier.name}' in {where} and '{entry.name}' in {path}. Export all splits "
                    "together."
                )
    return [found[value][0] for value in sorted(found)]
