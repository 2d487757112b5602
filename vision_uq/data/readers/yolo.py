"""YOLO's segmentation labels: for each photo in `images/`, a text file in `labels/` with lines `CLASS x y x y ...`.

Coordinates are shares of the upright photo's width and height. A photo without a file shows only `background`.
"""

from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from vision_uq.data.dataset import SPLITS, Dataset, Frame
from vision_uq.data.images import image_tree, upright_size
from vision_uq.data.masks import MaskCoding
from vision_uq.data.readers import folders
from vision_uq.data.readers.class_lists import BACKGROUND, class_list, class_name, read_class_list
from vision_uq.data.readers.labelling import named
from vision_uq.data.readers.paths import child, files, frame_name
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.regions import draw_regions, require_pycocotools
from vision_uq.data.readers.text import Line, mentions, read_lines, read_text
from vision_uq.runtime.errors import DataError

_TEXT = frozenset({".txt"})


def recognises(root: Path) -> bool:
    if not folders.recognises(root, _TEXT):
        return False
    return any(mentions(path, r"^\s*\d+([ \t]+[-+.\deE]+){4}") for path in islice(image_tree(root, _TEXT), 200))


def read(reading: Reading) -> Dataset:
    require_pycocotools("YOLO data")
    root = reading.root
    problems = reading.problems
    settings = _settings(root)
    names = _names(reading, settings)
    classes = list(dict.fromkeys([BACKGROUND, *names.values()]))
    labels = {number: classes.index(name) for number, name in names.items()}
    listed = {split: _listed_paths(root, settings.get(split)) for split in SPLITS}
    frames = []
    paired = folders.read_frames(reading, _TEXT, "background")
    labelled_splits = {_split_of(frame, root, listed) for frame in paired if frame.masks}
    for frame in paired:
        split = _split_of(frame, root, listed)
        lines = [line for file in frame.masks for line in read_lines(file.path)]
        if split not in labelled_splits:
            problems.left_out["of a split that has no labels"].append(frame.source)
        elif any(len(line.fields) == 5 for line in lines):
            problems.left_out["with an object that has a box but no polygon"].append(frame.source)
        else:
            draw = partial(_draw, frame.image_path, problems.each(partial(_polygon, labels), lines))
            frames.append(replace(frame, split=split, masks=(), draw_mask=draw))
    return replace(named(reading, "yolo", frames, classes, MaskCoding()), labels_on="upright")


def _settings(root: Path) -> dict[str, Any]:
    """The content of the YAML file that names the classes, if there is one."""
    found = [path for suffix in (".yaml", ".yml") for path in files(root, suffix) if mentions(path, r"^names\s*:")]
    try:
        # This loader gives only text, so that a class called `no` does not become False.
        contents = [yaml.load(read_text(path), yaml.BaseLoader) for path in found]
    except yaml.YAMLError as error:
        raise DataError(f"{' or '.join(map(str, found))} is not valid YAML: {' '.join(str(error).split())}") from None
    if not all(isinstance(content, dict) and isinstance(content.get("names"), list | dict) for content in contents):
        raise DataError(f"In {' and '.join(map(str, found))}, names must list the classes, as in names: [dent, rust].")
    if any(content["names"] != contents[0]["names"] for content in contents):
        raise DataError(f"{' and '.join(map(str, found))} name different classes. Keep one of them.")
    if any("kpt_shape" in content for content in contents):
        raise DataError(f"{found[0]} describes keypoints, and no masks. Export the data for segmentation.")
    return contents[0] if contents else {}


def _names(reading: Reading, settings: dict[str, Any]) -> dict[str, str]:
    """Each class's name, by its number as the label files write it."""
    names = settings.get("names")
    # LabelImg keeps its list among the labels.
    among_labels = (path for path in image_tree(reading.root, _TEXT) if path.name.lower() == "classes.txt")
    if not names and (
        listing := class_list(reading.root) or child(reading.root, "obj.names") or next(among_labels, None)
    ):
        names = [entry.name for entry in read_class_list(listing)]
    names = names or list((reading.classes or ())[1:])
    if not names:
        raise DataError(f"{reading.root} holds YOLO labels, but nothing names their classes. List them in classes.txt.")
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(number): class_name(str(name)) for number, name in numbered}


def _listed_paths(root: Path, entry: Any) -> set[str]:
    """The folders and photos that the YAML file gives a split, as every ending of each path that is in `root`."""
    written = [str(path) for path in (entry if isinstance(entry, list) else [entry]) if path]
    for listing in [child(root, Path(path).name) for path in written if path.endswith(".txt")]:
        written += [line.text for line in read_lines(listing)] if listing else []
    paths = [frame_name(path).split("/") for path in written]
    return {"/".join(parts[start:]) for parts in paths for start in range(max(1, len(parts) - 1))}


def _split_of(frame: Frame, root: Path, listed: dict[str, set[str]]) -> str:
    """The split that lists the photo or one of its folders. A folder that serves as both train and val is no split."""
    path = frame.image_path.relative_to(root)
    places = {path.with_suffix("").as_posix(), *(folder.as_posix() for folder in path.parents)}
    splits = [split for split in SPLITS if places & listed[split]]
    return splits[0] if splits and listed["train"] != listed["val"] else frame.split


def _polygon(labels: dict[str, int], line: Line) -> tuple[int, np.ndarray]:
    """The class's index, and the corners (N, 2)."""
    number, *coordinates = line.numbers(line.fields)
    if f"{number:g}" not in labels:
        raise DataError(f"{line}: the list of classes has no number {number:g}. Add it, or correct the line.")
    if len(coordinates) < 6 or len(coordinates) % 2 or not all(-0.5 <= value <= 1.5 for value in coordinates):
        raise DataError(f"{line}: expected 'CLASS x y x y x y ...', with coordinates from 0 to 1.")
    return labels[f"{number:g}"], np.reshape(coordinates, (-1, 2))


def _draw(photo: Path, polygons: list[tuple[int, np.ndarray]]) -> np.ndarray:
    size = upright_size(photo)
    regions = [(label, [(corners * size).ravel().tolist()]) for label, corners in polygons]
    return draw_regions(size, regions, 0, str(photo))
