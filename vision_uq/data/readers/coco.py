"""COCO annotations: a JSON file, or one for each split, with polygons and run-length codes.

What no annotation covers is `background`, or void where the categories include stuff. Small things lie over large ones.
"""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic

from vision_uq.data.dataset import UNSPLIT, Dataset, Frame
from vision_uq.data.images import check_size, image_tree, read_header, subfolders
from vision_uq.data.masks import VOID, MaskCoding
from vision_uq.data.readers.folders import MASK_FOLDERS
from vision_uq.data.readers.labelling import named
from vision_uq.data.readers.paths import IMAGE_FOLDERS, ImageFinder, files, frame_name
from vision_uq.data.readers.reading import Reading, split_called, split_within
from vision_uq.data.readers.server_paths import match_by_name
from vision_uq.data.readers.text import holds_keys, read_json
from vision_uq.runtime.errors import DataError, needing_extra

# pycocotools takes memory in proportion to a polygon's length.
_Coordinate = Annotated[float, pydantic.Field(gt=-1e6, lt=1e6)]


@dataclass
class _Image:
    id: int | str
    file_name: str
    # Label Studio gives no size for a photo on which nothing is drawn.
    width: pydantic.PositiveInt | None
    height: pydantic.PositiveInt | None


@dataclass
class _Category:
    id: int
    name: str
    isthing: bool = True
    supercategory: Any = None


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
    if len(paths) > 1 and "train" not in paths and UNSPLIT in paths and paths[UNSPLIT].stem.endswith("default"):
        paths = {"train": paths.pop(UNSPLIT), **paths}  # CVAT's name for what has no subset
    contents = {split: read_json(path, _File) for split, path in paths.items()}
    # A model that was trained with the placeholder as a class names it among its own.
    for file in contents.values():
        file.categories = [
            x for x in file.categories if x.name in (reading.classes or ()) or not _is_placeholder(x, file)
        ]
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
    found = [
        path
        for folder in (root, *folders)
        for path in files(folder, ".json")
        if holds_keys(path, "images", "segmentation")
    ]
    # COCO's own folder also has keypoint files, with the masks of people alone.
    return [path for path in found if path.name.startswith("instances")] or found


def _is_placeholder(category: _Category, file: _File) -> bool:
    """Roboflow lists the project itself as a first category, above all the others."""
    others = [entry.supercategory for entry in file.categories if entry is not category]
    is_top = category.supercategory == "none" and {*others} == {category.name}
    return is_top and all(annotation.category_id != category.id for annotation in file.annotations)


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
    photos, frames = _photos(reading, path, file, split), []
    for image in sorted(file.images, key=lambda image: image.file_name):
        source = f"{path}, image {image.id}"
        if image.id in boxed:
            reading.problems.left_out["with an object that has a box but no mask"].append(source)
            continue
        photo, name = photos[image.file_name]
        draw = partial(_draw, image, photo, shapes[image.id], uncovered, source)
        frames.append(Frame("/".join(filter(None, (split, name))), split, photo, draw_mask=draw, source=source))
    return frames


def _photos(reading: Reading, path: Path, file: _File, split: str) -> dict[str, tuple[Path, str]]:
    """For each listed path, the photo or where it should be, and its frame's name."""
    find = _finder(reading.root, path, file, split)
    photos = {image.file_name: (find(image.file_name), frame_name(image.file_name)) for image in file.images}
    if lost := [written for written, (photo, _) in photos.items() if not os.path.isfile(photo)]:  # noqa: PTH113
        taken = {photo for photo, _ in photos.values()}

        def may_be_meant(photo: Path) -> bool:
            folders = photo.relative_to(reading.root).parts[:-1]
            in_split = not split or all(split_within(folder) in (None, split) for folder in folders)
            return in_split and photo not in taken and not any(folder.lower() in MASK_FOLDERS for folder in folders)

        candidates = list(filter(may_be_meant, image_tree(reading.root)))
        for written, photo in match_by_name(lost, candidates, path, reading.problems).items():
            parts = photo.relative_to(reading.root).parts
            photos[written] = photo, frame_name("/".join(parts[parts[0].lower() in IMAGE_FOLDERS :]))
    return photos


def _finder(root: Path, path: Path, file: _File, split: str) -> ImageFinder:
    """The file does not say where its photos are, so take the folder that has most of the first ones."""
    near = [path.parent, root, *(inner for folder in subfolders(root) for inner in (folder, *subfolders(folder)))]
    suitable = [folder for folder in near if folder == root or split_within(folder.name) in (None, split) or not split]
    finders = map(ImageFinder, sorted(suitable, key=lambda folder: "mask" in folder.name.lower()))
    return max(finders, key=lambda find: sum(os.path.isfile(find(x.file_name)) for x in file.images[:50]))  # noqa: PTH113


def _draw(
    image: _Image, photo: Path, shapes: list[tuple[int, list[list[float]] | _RunLengths]], uncovered: int, source: str
) -> np.ndarray:
    from pycocotools import mask as codes

    width, height = (image.width, image.height) if image.width and image.height else read_header(photo)[0]
    check_size(width, height, source)
    size, coded = (height, width), []
    for label, shape in shapes:
        if not isinstance(shape, _RunLengths):
            # Four numbers would be taken for a box.
            polygons = [polygon for polygon in shape if len(polygon) >= 6]
            coded += [(label, codes.merge(codes.frPyObjects(polygons, *size)))] if polygons else []
        elif shape.size != size or (isinstance(shape.counts, list) and sum(shape.counts) != size[0] * size[1]):
            raise DataError(f"{source}: a run-length code is not of the image's size, {width}x{height}.")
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
