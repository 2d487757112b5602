"""COCO annotations: a JSON file, or one for each split, with polygons and run-length codes.

What no annotation covers is `background`, or void where the categories include stuff. Small things lie over large ones.
"""

import math
import os
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic

from vision_uq.data.dataset import UNSPLIT, Dataset, Frame
from vision_uq.data.images import image_tree, read_header, subfolders
from vision_uq.data.masks import VOID, MaskCoding
from vision_uq.data.readers.class_lists import BACKGROUND, IGNORE, class_name
from vision_uq.data.readers.labelling import named
from vision_uq.data.readers.paths import IMAGE_FOLDERS, MASK_FOLDERS, ImageFinder, files, frame_name
from vision_uq.data.readers.reading import Reading, split_called, split_within
from vision_uq.data.readers.regions import Region, RunLengths, draw_regions, require_pycocotools
from vision_uq.data.readers.server_paths import match_by_name
from vision_uq.data.readers.text import holds_keys, read_json
from vision_uq.runtime.errors import DataError

# pycocotools takes memory in proportion to a polygon's length.
_Coordinate = Annotated[float, pydantic.Field(gt=-1e6, lt=1e6)]
_Coordinates = list[_Coordinate]
# A box fits a shape if each of its sides is within this many pixels.
BOX_TOLERANCE = 1.5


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
class _Annotation:
    image_id: int | str
    category_id: int
    # The standard is a list of polygons, each as x y x y ... Converters also write one polygon, and points as pairs.
    segmentation: list[_Coordinates] | _Coordinates | list[list[_Coordinates]] | RunLengths | None = None
    bbox: Any = None


@dataclass
class _File:
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]
    # That of pre-labels names the `background` class.
    info: Any = None


def recognises(root: Path) -> bool:
    return bool(_annotation_files(root))


def read(reading: Reading) -> Dataset:
    require_pycocotools("COCO data")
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
    for file in contents.values():
        # `data.classes` can keep a category that would otherwise be no class.
        kept = [entry for entry in file.categories if entry.name in (reading.classes or ())[1:]]
        file.categories = [
            entry if entry in kept else replace(entry, name=class_name(entry.name))
            for entry in file.categories
            if entry in kept or not _is_placeholder(entry, file)
        ]
    categories = sorted((entry for file in contents.values() for entry in file.categories), key=lambda entry: entry.id)
    has_stuff = not all(entry.isthing for entry in categories)
    names = [entry.name for entry in categories if entry.name != IGNORE]
    stated = (file.info.get(BACKGROUND) for file in contents.values() if isinstance(file.info, dict))
    background = next((name for name in stated if name and isinstance(name, str)), BACKGROUND)
    names = list(dict.fromkeys(names if has_stuff else [background, *names]))
    void = VOID if reading.ignore_index is None else reading.ignore_index % 256
    labels = {name: index for index, name in enumerate(names)} | {IGNORE: void}
    uncovered = void if has_stuff else 0
    frames = [
        frame
        for split, file in contents.items()
        for frame in _frames(reading, paths[split], file, split, labels, uncovered)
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


def _frames(
    reading: Reading, path: Path, file: _File, split: str, labels: dict[str, int], uncovered: int
) -> list[Frame]:
    categories = {entry.id: labels[entry.name] for entry in file.categories}
    images = {image.id: image for image in file.images}
    regions = defaultdict(list)
    boxed = set()
    for index, annotation in enumerate(file.annotations):
        where = f"{path}, annotations[{index}]"
        with reading.problems.noted():
            if annotation.category_id not in categories or annotation.image_id not in images:
                raise DataError(f"{where}: its category or its image is not listed.")
            if region := _region(annotation, images[annotation.image_id], where):
                regions[annotation.image_id].append((categories[annotation.category_id], region))
            else:
                boxed.add(annotation.image_id)
    photos = _photos(reading, path, file, split)
    frames = []
    for image in sorted(file.images, key=lambda image: image.file_name):
        source = f"{path}, image {image.id}"
        if image.id in boxed:
            reading.problems.left_out["with an object that has a box but no mask"].append(source)
            continue
        photo, name = photos[image.file_name]
        draw = partial(_draw, image, photo, regions[image.id], uncovered, source)
        frames.append(Frame("/".join(filter(None, (split, name))), split, photo, draw_mask=draw, source=source))
    return frames


def _region(annotation: _Annotation, image: _Image, where: str) -> Region:
    """The annotation's run-length code, or its polygons of three corners or more."""
    given: Any = annotation.segmentation or []
    if isinstance(given, RunLengths):
        return given
    is_one_polygon = given and all(
        isinstance(part, float) or (len(part) == 2 and isinstance(part[0], float)) for part in given
    )
    try:
        polygons = [np.reshape(part, (-1, 2)) for part in ([given] if is_one_polygon else given) if part]
    except ValueError:
        raise DataError(f"{where}: a polygon must list an x and a y for each corner.") from None
    # Tracing a mask leaves specks of one or two points beside its real outlines.
    outlines = [corners for corners in polygons if len(corners) > 2]
    outlines = outlines or [_two_point_shape(points, annotation.bbox, image, where) for points in polygons]
    return [corners.ravel().tolist() for corners in outlines]


def _two_point_shape(points: np.ndarray, box: Any, image: _Image, where: str) -> np.ndarray:
    """The outline (N, 2) of the rectangle with these corners, or of the circle with this centre and point on its rim.

    Converters from LabelMe leave such shapes. The annotation's box says which of the two it is.
    """
    (x1, y1), (x2, y2) = points[0], points[-1]
    angles = np.linspace(0, 2 * np.pi, 72, endpoint=False)
    circle = points[0] + math.dist(points[0], points[-1]) * np.c_[np.cos(angles), np.sin(angles)]
    rectangle = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
    if isinstance(box, list) and len(box) == 4 and all(isinstance(number, int | float) for number in box):
        size = (image.width or math.inf, image.height or math.inf)
        stated = np.clip([box[:2], np.add(box[:2], box[2:])], 0, size)
        for outline in (rectangle, circle):
            extent = np.clip([outline.min(axis=0), outline.max(axis=0)], 0, size)
            if np.ptp(outline, axis=0).all() and np.abs(extent - stated).max() <= BOX_TOLERANCE:
                return outline
    raise DataError(
        f"{where}: its polygon has {len(points)} point(s), and its bbox fits neither a rectangle nor a circle through "
        "them. Draw it as a polygon of three points or more, or remove it."
    )


def _photos(reading: Reading, path: Path, file: _File, split: str) -> dict[str, tuple[Path, str]]:
    """For each listed path, the photo or where it should be, and its frame's name."""
    find = _finder(reading.root, path, file, split)
    photos = {image.file_name: (find(image.file_name), find.name(image.file_name)) for image in file.images}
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


def _draw(image: _Image, photo: Path, regions: list[tuple[int, Region]], uncovered: int, source: str) -> np.ndarray:
    size = (image.width, image.height) if image.width and image.height else read_header(photo)[0]
    return draw_regions(size, regions, uncovered, source)
