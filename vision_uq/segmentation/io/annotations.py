"""Pre-labels: a model's labels, with their photos, in a form that a labelling tool opens for correction.

They are exact to the pixel. The first class is what no shape covers.
"""

import io
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin
from scipy import ndimage

from vision_uq.data.dataset import Sample
from vision_uq.data.images import encode_image, image_files
from vision_uq.data.readers.class_lists import BACKGROUND, CLASSES_CHUNK, IGNORE
from vision_uq.data.readers.paths import frame_name
from vision_uq.runtime.files import write_text

FOLDER = "annotations"
# The cell of a frame's row that carries its part of the COCO file. It is a list, so it is not in frames.csv.
_COCO_CELL = "coco"
_LABELME_VERSION = "5.0.1"
_LONGEST_NAME = 200


@dataclass(frozen=True)
class PreLabels:
    """For one frame: its `files` by their paths below the output folder, and the `cells` to add to its row."""

    files: dict[str, bytes]
    cells: dict[str, Any]


class PreLabeller:
    """`kind` is `labelme` or `coco`. `bands` are the channels that the model chooses of a photo, if it does."""

    def __init__(self, kind: str, classes: Sequence[str], bands: Sequence[int] | None = None) -> None:
        self._bands = bands
        self._kind = kind
        self._classes = classes
        self._stems_in = cache(lambda folder: Counter(path.stem.casefold() for path in image_files(folder)))

    def __call__(self, sample: Sample, labels: np.ndarray) -> PreLabels:
        """The photo is written as the model saw it: upright, in 8 bits, without loss and without its tags."""
        name = self._file_stem(sample)
        height, width = labels.shape
        photo = encode_image(self._in_own_bands(sample.image), ".png")
        if self._kind == "coco":
            image = {"file_name": f"{name}.png", "width": width, "height": height}
            return PreLabels({f"{FOLDER}/images/{name}.png": photo}, {_COCO_CELL: [image, *_coco_objects(labels)]})
        names = _labelme_names(self._classes)
        shapes: list[dict[str, Any]] = [
            {"label": names[label], "points": points, "group_id": None, "shape_type": "polygon", "flags": {}}
            for label, points in _polygons(labels)
        ]
        content = {
            "version": _LABELME_VERSION,
            "flags": {},
            "shapes": shapes,
            "imagePath": f"{name}.png",
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
            "classes": list(self._classes),  # LabelMe keeps a key that it does not know
        }
        return PreLabels({f"{FOLDER}/{name}.png": photo, f"{FOLDER}/{name}.json": json.dumps(content).encode()}, {})

    def conclude(self, rows: Iterable[dict[str, Any]], out: Path) -> None:
        """Write what the frames share: LabelMe's list of labels, or the COCO file."""
        if self._kind == "labelme":
            write_text(out / FOLDER / "labels.txt", "".join(f"{x}\n" for x in (IGNORE, *_labelme_names(self._classes))))
            return
        images: list[dict[str, Any]] = []
        objects: list[dict[str, Any]] = []
        for image, *own in (row[_COCO_CELL] for row in rows):
            images.append({"id": len(images) + 1, **image})
            objects += [{"id": number, "image_id": len(images), **x} for number, x in enumerate(own, len(objects) + 1)]
        categories = [{"id": index, "name": name, "supercategory": ""} for index, name in enumerate(self._classes)]
        content = {
            "info": {"description": "Pre-labels", "task": "segmentation", "background": self._classes[0]},
            "licenses": [],
            "categories": categories[1:],
            "images": images,
            "annotations": objects,
        }
        write_text(out / FOLDER / "instances_default.json", json.dumps(content))

    def _in_own_bands(self, image: np.ndarray) -> np.ndarray:
        """Where the model reorders three channels, they go back, or the next training would reorder them again."""
        if not self._bands or len(self._bands) == 1 or max(self._bands) > 2:
            return image
        restored = image.copy()
        restored[..., list(self._bands)] = image
        return restored

    def _file_stem(self, sample: Sample) -> str:
        """The input's name without folders, which a reader could take for splits. A suffix stays if it is needed."""
        has_namesake = sample.path and self._stems_in(sample.path.parent)[sample.path.stem.casefold()] > 1
        name = (sample.name if has_namesake else frame_name(sample.name)).replace("/", "__")
        if len(name.encode()) <= _LONGEST_NAME:
            return name
        return f"{zlib.crc32(name.encode()):08x}~{name.encode()[-_LONGEST_NAME:].decode(errors='ignore')}"


def label_file(labels: np.ndarray, classes: Sequence[str]) -> bytes:
    """A PNG of class indices that also names the classes, so that it can be read as a mask."""
    text = PngImagePlugin.PngInfo()
    text.add_text(CLASSES_CHUNK, json.dumps(list(classes)))
    content = io.BytesIO()
    Image.fromarray(labels).save(content, "PNG", pnginfo=text, compress_level=1)
    return content.getvalue()


def _labelme_names(classes: Sequence[str]) -> list[str]:
    return ["_background_" if name == BACKGROUND else name for name in classes]


def _regions(labels: np.ndarray, chosen: np.ndarray) -> Iterator[tuple[int, tuple[slice, slice], np.ndarray]]:
    """Each connected region of one class among the `chosen` pixels: its class, its box, and its pixels in the box."""
    for label in np.unique(labels[chosen]).tolist():
        numbers, _ = ndimage.label(chosen & (labels == label), structure=np.ones((3, 3)))
        for number, box in enumerate(ndimage.find_objects(numbers), 1):
            yield label, box, numbers[box] == number


def _polygons(labels: np.ndarray) -> Iterator[tuple[int, list[list[int]]]]:
    """Classes and outlines that give the labels when they are filled in this order.

    A polygon has no holes, so each round outlines what the earlier ones have covered wrongly.
    """
    canvas = Image.new("L", labels.shape[::-1], 0)
    pen = ImageDraw.Draw(canvas)
    while (wrong := np.array(canvas) != labels).any():
        outlines = []
        for label, (rows, columns), inside in _regions(labels, wrong):
            (outline,), _ = cv2.findContours(inside.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            corners = outline[:, 0] + (columns.start, rows.start)
            # A pixel or a straight line has fewer corners than a polygon needs.
            outlines.append((inside.size, label, np.resize(corners, (max(3, len(corners)), 2))))
        for _, label, corners in sorted(outlines, key=lambda entry: -entry[0]):
            pen.polygon(corners.ravel().tolist(), label, label)
            yield label, corners.tolist()


def _coco_objects(labels: np.ndarray) -> Iterator[dict[str, Any]]:
    """As run lengths down the columns, which can have holes. COCO and CVAT mark those as crowds."""
    height, width = labels.shape
    for label, (rows, columns), inside in _regions(labels, labels > 0):
        x, y = np.nonzero(inside.T)
        places = (x + columns.start) * height + y + rows.start
        is_last = np.diff(places, append=-1) != 1
        edges = np.c_[places[np.roll(is_last, 1)], places[is_last] + 1].ravel()
        yield {
            "category_id": label,
            "segmentation": {"size": [height, width], "counts": np.diff([0, *edges, labels.size]).tolist()},
            "area": len(places),
            "bbox": [columns.start, rows.start, *inside.shape[::-1]],
            "iscrowd": 1,
        }
