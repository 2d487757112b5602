"""Photos in `images/` and their masks in `masks/`, or in folders that are called something like that.

Splits may be folders inside those two or around them, a word in their names (`train_images/`), or list files.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from vision_uq.data.dataset import UNSPLIT, Dataset, Frame
from vision_uq.data.images import IMAGE_SUFFIXES, holds_images, image_tree, subfolders
from vision_uq.data.masks import MASK_SUFFIXES, looks_like_mask
from vision_uq.data.readers.labelling import labelled
from vision_uq.data.readers.pairing import PhotoIndex, files_by_key, key_of, pair
from vision_uq.data.readers.paths import IMAGE_FOLDERS, MASK_FOLDERS, child
from vision_uq.data.readers.reading import Reading, split_called
from vision_uq.data.readers.split_lists import apply_split_lists, split_lists
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.runtime.outputs import results_in

# nnU-Net's endings of folder names. Where `Ts` has no labels, `Tr` is all the labelled data, and so is no split.
_NNUNET_SPLITS = {"tr": "train", "ts": "test"}
# A folder is judged by this many of its files.
_SAMPLED_FILES = 20


@dataclass
class _SplitFolders:
    """The folders that hold one split's photos, those that hold its masks, and the others beside them."""

    photos: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)


def recognises(root: Path, suffixes: frozenset[str] = MASK_SUFFIXES) -> bool:
    """`suffixes` are those of the label files."""
    return any(found.photos and found.masks for found in _folders(root, suffixes).values())


def read(reading: Reading) -> Dataset:
    return labelled(reading, "folders", read_frames(reading))


def read_frames(reading: Reading, suffixes: frozenset[str] = MASK_SUFFIXES, unlabelled: str = "error") -> list[Frame]:
    """`suffixes` are those of the label files, and `unlabelled` is as for `pair`."""
    root = reading.root
    problems = reading.problems
    splits = _folders(root, suffixes, reading.masks)
    if not any(found.photos and found.masks for found in splits.values()):
        if reading.masks:
            raise ConfigError(f"{root} has no folder of masks called {reading.masks}. Correct data.masks.")
        raise DataError(f"{root} needs a folder of photos and one of masks, such as images/ and masks/.")
    photos: dict[str, dict[str, Path]] = defaultdict(dict)
    for split, found in splits.items():
        if len(found.photos) > 1:
            raise DataError(f"Either of {' and '.join(map(str, found.photos))} could be meant. Rename one.")
        if not found.photos:
            continue
        if not found.masks:
            warn(f"{found.photos[0]} has no folder of masks, and is left out.")
            continue
        photos[split] = files_by_key(found.photos[0], problems)
        if found.photos[0].name.lower() in ("imagestr", "imagests"):
            _refuse_channel_files(photos[split].values())
        rivals = found.masks + _unnamed_masks(found.others, photos[split])
        if len(rivals) > 1 and not reading.masks and suffixes == MASK_SUFFIXES:
            choices = " or ".join(f"data.masks={folder.name}" for folder in rivals)
            raise DataError(f"Either of {' and '.join(map(str, rivals))} could hold the labels. Choose with {choices}.")
    frames = []
    for masks in dict.fromkeys(tuple(splits[split].masks) for split in photos):
        sharing = [split for split in photos if tuple(splits[split].masks) == masks]
        # Splits that share one folder of masks, as in MVTec, are paired together.
        keyed = {
            f"{split}/{key}" if len(sharing) > 1 else key: path
            for split in sharing
            for key, path in photos[split].items()
        }
        labels = {
            f"{folder.name.lower()}/{key}" if len(masks) > 1 else key: path
            for folder in masks
            for key, path in files_by_key(folder, problems, suffixes).items()
        }
        frames += pair(keyed, labels, UNSPLIT if len(sharing) > 1 else sharing[0], problems, unlabelled)
    listings = {} if any(frame.split for frame in frames) else split_lists(root)
    return apply_split_lists(frames, listings, problems)


def _refuse_channel_files(photos: Iterable[Path]) -> None:
    """nnU-Net keeps each channel after the first in a file of its own."""
    if channel := next((path for path in photos if re.search("_000[1-9]$", path.stem)), None):
        raise DataError(f"{channel} is one channel of a photo. Save each photo's channels together, in its _0000 file.")


def unnamed_masks(root: Path) -> list[Path]:
    """Folders whose names say nothing, but whose files are masks of the photos."""
    return [
        folder
        for found in _folders(root, MASK_SUFFIXES).values()
        for photos in found.photos
        for folder in _unnamed_masks(found.others, {key_of(path, photos): path for path in image_tree(photos)})
    ]


def _unnamed_masks(folders: list[Path], photos: dict[str, Path]) -> list[Path]:
    def holds_masks(folder: Path) -> bool:
        sample = list(islice(image_tree(folder, MASK_SUFFIXES), _SAMPLED_FILES))
        paired = [path for path in sample if index(key_of(path, folder))]
        return len(paired) > len(sample) / 2 and all(map(looks_like_mask, paired[:3]))

    index = PhotoIndex(photos if folders else {})
    # Predictions that were written into the data set look like masks too.
    return [folder for folder in folders if holds_masks(folder) and not _holds_results(folder)]


def _holds_results(folder: Path) -> bool:
    return any(map(results_in, (folder, *subfolders(folder))))


def _kind(name: str) -> str:
    """A folder's name without its split, such as `masks` for `Train_Masks`."""
    return "_".join(word for word in re.split("[-_ ]", name.lower()) if not split_called(word))


def _folders(root: Path, suffixes: frozenset[str], pattern: str | None = None) -> dict[str, _SplitFolders]:
    """By split. The folders that fit `pattern`, if there is one, hold the masks whatever they are called."""
    splits: dict[str, _SplitFolders] = defaultdict(_SplitFolders)

    def offer(folder: Path, split: str, kind: str) -> bool:
        """File the folder under its split, and say whether its name tells what it holds."""
        is_chosen = folder.match(pattern) or kind == _kind(pattern) if pattern else kind in MASK_FOLDERS
        if is_chosen and holds_images(folder, suffixes):
            splits[split].masks.append(folder)
        elif kind in IMAGE_FOLDERS and holds_images(folder, IMAGE_SUFFIXES):
            splits[split].photos.append(folder)
        else:
            splits[split].others.append(folder)
            return False
        return True

    for folder in subfolders(root):
        name = folder.name.lower()
        if nnunet := re.fullmatch("(images|labels)(tr|ts)", name):
            has_test = child(root, "labelsTs")
            offer(folder, _NNUNET_SPLITS[nnunet[2]] if has_test or nnunet[2] == "ts" else UNSPLIT, nnunet[1])
            continue
        split = next(filter(None, map(split_called, re.split("[-_ ]", name))), UNSPLIT)
        if kind := _kind(name):
            offer(folder, split, kind)
        elif not [inner for inner in subfolders(folder) if offer(inner, split, _kind(inner.name))]:
            splits[split].others.clear()
            offer(folder, split, "images")
    shared = splits[UNSPLIT]
    for found in splits.values():
        if not shared.photos and not found.masks:
            found.masks = shared.masks
    return splits
