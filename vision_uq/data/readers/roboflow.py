"""Masks beside their photos, as Roboflow exports them: `X.jpg`, `X_mask.png` and `_classes.csv`, by split."""

from pathlib import Path

from vision_uq.data.dataset import SPLITS, UNSPLIT, Dataset
from vision_uq.data.images import image_files, subfolders
from vision_uq.data.readers.class_lists import ListedClass, read_class_list
from vision_uq.data.readers.labelling import labelled
from vision_uq.data.readers.pairing import MASK_ENDING, apply_split_lists, pair, split_lists
from vision_uq.data.readers.paths import child
from vision_uq.data.readers.reading import Reading, split_called
from vision_uq.runtime.errors import DataError, warn


def recognises(root: Path) -> bool:
    return any(map(_holds_pairs, _folders(root)))


def read(reading: Reading) -> Dataset:
    root, problems, frames = reading.root, reading.problems, []
    if not recognises(root):
        raise DataError(f"{root} needs photos beside their masks, such as a.jpg and a_mask.png.")
    for folder, split in (folders := _folders(root)).items():
        if _holds_pairs(folder):
            frames += pair(folder, folder, split, problems)
        elif count := len(image_files(folder)):
            warn(f"The {count} photo(s) in {folder} have no masks, and are left out.")
    frames = apply_split_lists(frames, split_lists(root) if root in folders else {}, problems)
    return labelled(reading, "roboflow", frames, own=_classes([*folders]))


def _folders(root: Path) -> dict[Path, str]:
    named = {folder: split for split in SPLITS for folder in subfolders(root) if split_called(folder.name) == split}
    return named or {root: UNSPLIT}


def _holds_pairs(folder: Path) -> bool:
    stems = {path.stem.lower() for path in image_files(folder)}
    return any(MASK_ENDING.sub("", stem) in stems for stem in stems if MASK_ENDING.search(stem))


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
