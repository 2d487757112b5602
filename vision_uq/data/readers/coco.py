"""COCO annotations: a JSON file, or one for each split, with polygons and run-length codes.

What no annotation covers is `background`, or void where the categories include stuff. Small things lie over large ones.
"""

import mmap
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic

from vision_uq.data.dataset import UNSPLIT, Dataset, Frame
from vision_uq.data.images import check_size, subfolders
from vision_uq.data.masks import VOID, MaskCoding
from vision_uq.data.readers.labelling import named
from vision_uq.data.readers.paths import ImageFinder, files, frame_name
from vision_uq.data.readers.reading import Reading, split_called, split_within
from vision_uq.data.readers.text import read_json
from vision_uq.runtime.errors import DataError, needing_extra

# pycocotools takes memory in proportion to a polygon's length.
_Coordinate = Annotated[float, pydantic.Field(gt=-1e6, lt=1e6)]


@dataclass
class _Image:
    id: int | str
    file_name: str
    width: pydantic.PositiveInt
    height: pydantic.PositiveInt


@dataclass
class _Category:
    id: int
    name: str
    isthing: bool = True


@dataclass
class _RunLengths:
    size: tuple[int, int]
    counts: str | list[Annotated[int, pydantic.Field(ge=0, lt=2**32)]]


@dataclass
class _Annotation:
    image_id: int | str
    category_id: int
    segmentation: list[list[_Coordinate]] | _RunLengths | None = None


@dataclass
class _File:
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def recognises(root: Path) -> bool:
    return bool(_annotation_files(root))


def read(reading: Reading) -> Dataset:
    with needing_extra("coco", "COCO data"):
        import pycocotools.mask  # noqa: F401
    paths: dict[str, Path] = {}
    for path in _annotation_files(reading.root):
        split = split_within(path.stem) or split_called(path.parent.name) or UNSPLIT
        if paths.setdefault(split, path) != path:
            raise DataError(
                f"Either of {paths[split]} and {path} could be meant. Keep one, or name each after its split."
            )
    contents = {split: read_json(path, _File) for split, path in paths.items()}
    categories = sorted((entry for file in contents.values() for entry in file.categories), key=lambda entry: entry.id)
    has_stuff = not all(entry.isthing for entry in categories)
    names = list(dict.fromkeys([*([] if has_stuff else ["background"]), *(entry.name for entry in categories)]))
    uncovered = (VOID if reading.ignore_index is None else reading.ignore_index % 256) if has_stuff else 0
    frames = [
        frame
        for split, file in contents.items()
        for frame in _frames(reading, paths[split], file, split, names, uncovered)
    ]
    return named(reading, "coco", frames, names, MaskCoding())


def _annotation_files(root: Path) -> list[Path]:
    folders = [path for path in subfolders(root) if path.name.lower() == "annotations" or split_called(path.name)]
    found = [path for folder in (root, *folders) for path in files(folder, ".json") if _is_coco(path)]
    # COCO's own folder also has keypoint files, with the masks of people alone.
    return [path for path in found if path.name.startswith("instances")] or found


def _is_coco(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(key) >= 0 for key in (b'"images"', b'"segmentation"'))


def _frames(reading: Reading, path: Path, file: _File, split: str, names: list[str], uncovered: int) -> list[Frame]:
    labels, known = {entry.id: names.index(entry.name) for entry in file.categories}, {x.id for x in file.images}
    shapes, boxed = defaultdict(list), set()
    for index, annotation in enumerate(file.annotations):
        if annotation.category_id not in labels or annotation.image_id not in known:
            reading.problems.errors.append(f"{path}, annotations[{index}]: its category or its image is not listed.")
        elif annotation.segmentation:
            shapes[annotation.image_id].append((labels[annotation.category_id], annotation.segmentation))
        else:
            boxed.add(annotation.image_id)
    find, frames = _finder(reading.root, path, file, split), []
    for image in sorted(file.images, key=lambda image: image.file_name):
        source = f"{path}, image {image.id}"
        if image.id in boxed:
            reading.problems.left_out["with an object that has a box but no mask"].append(source)
            continue
        name = "/".join(filter(None, (split, frame_name(image.file_name))))
        draw = partial(_draw, image, shapes[image.id], uncovered, source)
        frames.append(Frame(name, split, find(image.file_name), draw_mask=draw, source=source))
    return frames


def _finder(root: Path, path: Path, file: _File, split: str) -> ImageFinder:
    """The file does not say where its photos are, so take the folder that has most of the first ones."""
    near = [path.parent, root, *(inner for folder in subfolders(root) for inner in (folder, *subfolders(folder)))]
    suitable = [folder for folder in near if folder == root or split_within(folder.name) in (None, split) or not split]
    finders = map(ImageFinder, sorted(suitable, key=lambda folder: "mask" in folder.name.lower()))
    return max(finders, key=lambda find: sum(find(image.file_name).is_file() for image in file.images[:50]))


def _draw(
    image: _Image, shapes: list[tuple[int, list[list[float]] | _RunLengths]], uncovered: int, source: str
) -> np.ndarray:
    from pycocotools import mask as codes

    check_size(image.width, image.height, source)
    size, coded = (image.height, image.width), []
    for label, shape in shapes:
        if not isinstance(shape, _RunLengths):
            # Four numbers would be taken for a box.
            polygons = [polygon for polygon in shape if len(polygon) >= 6]
            coded += [(label, codes.merge(codes.frPyObjects(polygons, *size)))] if polygons else []
        elif shape.size != size or (isinstance(shape.counts, list) and sum(shape.counts) != size[0] * size[1]):
            raise DataError(f"{source}: a run-length code is not of the image's size, {image.width}x{image.height}.")
        else:
            coded.append(
                (label, vars(shape) if isinstance(shape.counts, str) else codes.frPyObjects(vars(shape), *size))
            )
    mask = np.full(size, uncovered, np.uint8)
    try:
        for label, code in sorted(coded, key=lambda entry: -int(codes.area(entry[1]))):
            mask[codes.decode(code).astype(bool)] = label
    except ValueError as error:
        raise DataError(f"{source}: a run-length code is damaged.") from error
    return mask
