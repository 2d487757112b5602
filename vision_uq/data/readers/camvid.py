"""CamVid in the SegNet split: `train/` with `trainannot/`, and the same for `val` and `test`.

A `classes.txt` beside them, with one name a line, puts other classes in the same layout.
"""

from pathlib import Path

from vision_uq.data.dataset import SEGMENTATION, SPLITS, Dataset, Frame
from vision_uq.data.images import image_files
from vision_uq.data.readers.text import child, read_lines
from vision_uq.drawing.colours import class_colours
from vision_uq.errors import DataError

CLASSES = (
    "sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car", "pedestrian", "bicyclist",
)  # fmt: skip
VOID = 11


def recognises(root: Path) -> bool:
    return any(child(root, split) and child(root, f"{split}annot") for split in SPLITS)


def read(root: Path) -> Dataset:
    frames = tuple(frame for split in SPLITS for frame in _read_split(root, split))
    listing = child(root, "classes.txt")
    classes = _read_classes(listing) if listing else CLASSES
    void = VOID if classes == CLASSES else 255
    return Dataset(root, "camvid", SEGMENTATION, frames, classes, class_colours(classes), void)


def _read_classes(path: Path) -> tuple[str, ...]:
    classes = tuple(line.text for line in read_lines(path))
    if not 2 <= len(classes) <= 255 or len(set(classes)) < len(classes):
        raise DataError(f"{path} must list 2 to 255 different classes, one a line, starting with that of value 0.")
    return classes


def _read_split(root: Path, split: str) -> list[Frame]:
    photos, labels = child(root, split), child(root, f"{split}annot")
    if not photos:
        return []
    if not labels:
        raise DataError(f"{photos} has no folder of masks beside it. Add {split}annot.")
    masks = _by_stem(labels)
    frames = []
    for stem, photo in _by_stem(photos).items():
        if stem not in masks:
            raise DataError(f"{photo} has no mask of the same name in {labels}. Add one, or remove the image.")
        # CamVid names a frame VIDEO_NUMBER.
        frames.append(Frame(f"{split}/{stem}", split, photo, masks[stem], run=stem.rpartition("_")[0]))
    return frames


def _by_stem(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in image_files(folder):
        if found.setdefault(path.stem, path) != path:
            raise DataError(f"{found[path.stem]} and {path.name} have one name. Remove one of them.")
    return found
