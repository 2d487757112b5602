"""LabelMe: a JSON file of shapes for each photo, beside it or in a folder of their own.

Shapes are drawn as LabelMe's converters draw them, later ones over earlier ones. What none covers is `background`.
"""

import base64
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import numpy as np
import pydantic
from PIL import Image, ImageDraw

from vision_uq.data.dataset import UNSPLIT, Dataset, Frame
from vision_uq.data.images import IMAGE_SUFFIXES, check_size, image_tree, natural_key, subfolders, upright_size
from vision_uq.data.masks import VOID, MaskCoding
from vision_uq.data.readers.class_lists import BACKGROUND, IGNORE, class_list, class_name, read_class_list
from vision_uq.data.readers.labelling import named
from vision_uq.data.readers.paths import IMAGE_FOLDERS, ImageFinder, child, files
from vision_uq.data.readers.reading import Reading, split_called
from vision_uq.data.readers.split_lists import apply_split_lists, split_lists
from vision_uq.data.readers.text import holds_keys, read_json
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.progress import track

LINE_WIDTH = 10
POINT_RADIUS = 5
_Coordinate = Annotated[float, pydantic.Field(gt=-1e6, lt=1e6)]
# The fewest and the most points of each kind of shape.
_POINTS = {
    "polygon": (3, math.inf), "rectangle": (2, 4), "rotation": (4, 4), "oriented_rectangle": (4, 4), "circle": (2, 2),
    "line": (2, 2), "linestrip": (2, math.inf), "point": (1, 1), "mask": (2, 2),
}  # fmt: skip


@dataclass
class _Shape:
    label: str
    points: list[tuple[_Coordinate, _Coordinate]]
    shape_type: str | None = None
    # A PNG in Base64, for the box of the two points.
    mask: str | None = None

    @property
    def name(self) -> str:
        return class_name(self.label)


@dataclass
class _File:
    shapes: list[_Shape]
    imagePath: str
    imageWidth: pydantic.PositiveInt | None = None
    imageHeight: pydantic.PositiveInt | None = None
    # Of pre-labels: the model's classes, of which the first is what no shape covers.
    classes: Any = None


def recognises(root: Path) -> bool:
    """Further down, the files may be those of several data sets."""
    near = [root, *subfolders(root)]
    near += [inner for folder in near[1:] if split_called(folder.name) for inner in subfolders(folder)]
    return any(_is_labelme(path) for folder in near for path in islice(files(folder, ".json"), 20))


def read(reading: Reading) -> Dataset:
    root = reading.root
    problems = reading.problems
    paths = list(filter(_is_labelme, image_tree(root, frozenset({".json"}))))
    if not paths:
        raise DataError(f"{root} holds no JSON file of LabelMe's, with shapes and an imagePath.")
    contents = dict(problems.each(lambda path: (path, read_json(path, _File)), track(paths, "Reading the shapes")))
    names = _classes(reading, contents)
    labels = {BACKGROUND: 0} | {class_name(name): index for index, name in enumerate(names)}
    labels[IGNORE] = VOID if reading.ignore_index is None else reading.ignore_index % 256
    find = ImageFinder(root)
    frames = []
    for path, file in contents.items():
        places = [find(str(place.relative_to(root))) for place in _places(root, path, file)]
        photo = next((place for place in places if place.is_file()), path.with_suffix(".jpg"))
        parts = path.relative_to(root).with_suffix("").parts
        split = next(filter(None, map(split_called, parts[:-1])), UNSPLIT)
        draw = partial(_draw, file, photo, labels, path)
        frames.append(Frame("/".join(parts), split, photo, draw_mask=draw, source=str(path)))
    labelled = {frame.image_path.resolve() for frame in frames}
    for photo in (photo for photo in image_tree(root) if photo.resolve() not in labelled):
        problems.left_out["that have no JSON file"].append(str(photo))
    frames = apply_split_lists(frames, {} if any(frame.split for frame in frames) else split_lists(root), problems)
    return replace(named(reading, "labelme", frames, names, MaskCoding()), labels_on="upright")


def _is_labelme(path: Path) -> bool:
    return holds_keys(path, "shapes", "imagePath")


def _places(root: Path, path: Path, file: _File) -> Iterator[Path]:
    """A photo that was renamed or moved with its JSON file no longer has the path that is written there."""
    written = PureWindowsPath(file.imagePath)
    own = path.stem + (written.suffix if written.suffix.lower() in IMAGE_SUFFIXES else ".jpg")
    yield path.parent / own
    if not written.anchor:
        yield path.parent.joinpath(*written.parts)
    above = [path.parent, *([path.parent.parent] if path.parent != root else [])]
    for folder in filter(None, (child(folder, *IMAGE_FOLDERS, "JPEGImages") for folder in above)):
        yield from (folder / own, folder / written.name)
    yield path.parent / written.name


def _classes(reading: Reading, contents: dict[Path, _File]) -> list[str]:
    """In the order of `data.classes` or of a list, if there is one that holds the labels, and else by name."""
    used = {shape.name: path for path, file in contents.items() for shape in file.shapes if shape.name != IGNORE}
    if reading.classes and used.keys() <= {*reading.classes} and reading.classes[0] not in used.keys() - {BACKGROUND}:
        return [BACKGROUND if BACKGROUND not in reading.classes else reading.classes[0], *reading.classes[1:]]
    if of_model := next((file.classes for file in contents.values() if isinstance(file.classes, list)), None):
        names = [str(name) for name in of_model]
        return names + sorted(used.keys() - {BACKGROUND, *map(class_name, names)}, key=natural_key)
    listing = class_list(reading.root)
    names = [class_name(entry.name) for entry in read_class_list(listing)] if listing else sorted(used, key=natural_key)
    if unlisted := sorted(used.keys() - {*names, BACKGROUND}):
        raise DataError(f"{used[unlisted[0]]} has the label '{unlisted[0]}', which {listing} lacks. Add or correct it.")
    return list(dict.fromkeys([BACKGROUND, *(name for name in names if name != IGNORE)]))


def _draw(file: _File, photo: Path, labels: dict[str, int], path: Path) -> np.ndarray:
    size = (file.imageWidth, file.imageHeight) if file.imageWidth and file.imageHeight else upright_size(photo)
    check_size(*size, str(path))
    canvas = Image.new("L", size, 0)
    for index, shape in enumerate(file.shapes):
        kind = shape.shape_type or "polygon"
        where = f"{path}, shapes[{index}] ('{shape.label}')"
        if kind not in _POINTS or not _POINTS[kind][0] <= len(shape.points) <= _POINTS[kind][1]:
            raise DataError(f"{where}: a {kind} of {len(shape.points)} point(s) cannot be drawn. Draw it as a polygon.")
        if kind == "mask":
            _paste(canvas, shape, labels[shape.name], where)
        else:
            _draw_shape(ImageDraw.Draw(canvas), kind, shape.points, labels[shape.name])
    return np.array(canvas)


def _draw_shape(pen: ImageDraw.ImageDraw, kind: str, points: list[tuple[float, float]], label: int) -> None:
    if kind == "rectangle":
        pen.rectangle([*np.min(points, axis=0).tolist(), *np.max(points, axis=0).tolist()], label, label)
    elif kind in ("circle", "point"):
        x, y = points[0]
        radius = math.dist(*points) if kind == "circle" else POINT_RADIUS
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], label, label)
    elif kind in ("line", "linestrip"):
        pen.line(points, label, LINE_WIDTH)
    else:
        pen.polygon(points, label, label)


def _paste(canvas: Image.Image, shape: _Shape, label: int, where: str) -> None:
    try:
        with Image.open(io.BytesIO(base64.b64decode(shape.mask or ""))) as patch:
            inside = Image.fromarray(np.array(patch.convert("L")) > 0)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(f"{where}: its mask is damaged. Draw it again.") from error
    left, top = np.min(shape.points, axis=0).astype(int).tolist()
    canvas.paste(label, (left, top, left + inside.width, top + inside.height), inside)
