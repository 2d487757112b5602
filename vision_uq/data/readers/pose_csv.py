"""A CSV file with the columns `image`, `x`, `y`, `z`, `qw`, `qx`, `qy` and `qz`, in any order.

Poses are camera to world, in OpenCV axes and metres. `split`, `run`, `units`, `fx`, `fy`, `cx`, `cy`, and with
those OpenCV's `k1`, `k2`, `p1`, `p2`, `k3` are optional. Where `camera_model` is `fisheye`, the coefficients are
`k1` to `k4`.
"""

import re
from functools import partial
from pathlib import Path

import numpy as np

from vision_uq.data.dataset import RELOCALISATION, UNSPLIT, Dataset, Frame
from vision_uq.data.readers.paths import IMAGE_FOLDERS, ImageFinder, child, files, run_of
from vision_uq.data.readers.poses import UNSCALED, as_camera, as_pose, rotation_from_wxyz, size_around
from vision_uq.data.readers.reading import Reading, split_called, split_within
from vision_uq.data.readers.tables import Header
from vision_uq.data.readers.text import Line, mentions, read_lines
from vision_uq.geometry.cameras import FISHEYE, PINHOLE
from vision_uq.geometry.geodesy import look_like_degrees
from vision_uq.runtime.errors import DataError

_POSE = ("x", "y", "z", "qw", "qx", "qy", "qz")
_INTRINSICS = ("fx", "fy", "cx", "cy")
_DISTORTION = ("k1", "k2", "p1", "p2", "k3", "k4")
_UNITS = {**dict.fromkeys(("", "m", "metre", "metres", "meter", "meters"), "metres"), UNSCALED: UNSCALED}
_NAMES = [
    ("image", "imagepath", "imagefile", "imagename", "file", "filename", "filepath", "path", "name"),
    *((axis, f"t{axis}") for axis in "xyz"),
    *((name,) for name in (*_POSE[3:], *_INTRINSICS, *_DISTORTION, "width", "height", "split", "units")),
    ("run", "sequence"),
    ("cameramodel",),
]


def recognises(root: Path) -> bool:
    return bool(_tables(root))


def read(reading: Reading) -> Dataset:
    root = reading.root
    tables = _tables(root)
    if not tables:
        raise DataError(f"{root} holds no .csv file with the columns image, {', '.join(_POSE)}.")
    if len(tables) > 1 and not all(split_within(path.stem) for path in tables):
        raise DataError(f"{' and '.join(map(str, tables))} hold poses. Keep one, or name each after its split.")
    find = ImageFinder(root, child(root, *IMAGE_FOLDERS))
    frames = []
    units: dict[str, Line] = {}
    for path in tables:
        lines = read_lines(path, comments=True)
        header = _header(path, lines)
        rows = header.rows(lines)
        _check_decimal_marks(header, rows)
        frames += reading.problems.each(partial(_frame, header, find, split_within(path.stem) or UNSPLIT), rows)
        units |= dict(reading.problems.each(partial(_units, header), rows if "units" in header.columns else []))
    if len(units) > 1:
        raise DataError(f"{units['metres']} is in metres, and {units[UNSCALED]} in {UNSCALED}. Give all rows one.")
    data = Dataset(root, "csv", RELOCALISATION, tuple(frames), units=next(iter(units), "metres"))
    centres = data.poses[np.isfinite(data.poses).all(axis=(1, 2)), :3, 3]
    if data.units == "metres" and len(centres) and look_like_degrees(centres):
        raise DataError(
            f"x and y in {tables[0]} look like a latitude and a longitude. Convert them to metres, as vision-uq map "
            "does for the columns latitude and longitude. If they are metres, move their origin to the cameras."
        )
    return data


def _units(header: Header, line: Line) -> tuple[str, Line]:
    if (text := header.cells(line)["units"]).lower() not in _UNITS:
        raise DataError(f"{line}, column units: expected metres or {UNSCALED}, not '{text[:40]}'. Convert the poses.")
    return _UNITS[text.lower()], line


def _tables(root: Path) -> list[Path]:
    found = files(root, ".csv") + files(root, ".tsv")
    return [path for path in found if path.stem.lower() == "poses" or mentions(path, r"(?i)\bq_?w\b")]


def _header(path: Path, lines: list[Line]) -> Header:
    header = Header.find(lines, _NAMES, lambda columns: len(columns & {*_POSE}) > 2)
    missing = [name for name in ("image", *_POSE) if not header or name not in header.columns]
    if header and header.columns.keys() & {*_INTRINSICS, *_DISTORTION}:
        missing += [name for name in _INTRINSICS if name not in header.columns]
    if missing or not header:
        raise DataError(f"{header.line if header else path}: the header has no column called {', '.join(missing)}.")
    if header.cells(header.line)["x"].lower().startswith("t"):
        raise DataError(
            f"{header.line}: tx, ty and tz may be the camera's centre, or COLMAP's t from world to camera. "
            "If the poses are camera to world, call the columns x, y and z. Otherwise invert the poses first."
        )
    return header


def _check_decimal_marks(header: Header, rows: list[Line]) -> None:
    """Among decimal points, 1,234 could be over a thousand, and so could 1.234 among decimal commas."""
    marks: dict[str, Line] = {}
    for line in rows:
        try:
            cells = header.cells(line)
        except DataError:
            continue  # named when the row is read
        for mark in re.findall("[.,]", "".join(cells.get(name, "") for name in (*_POSE, *_INTRINSICS, *_DISTORTION))):
            marks.setdefault(mark, line)
    if len(marks) > 1:
        raise DataError(
            f"{marks[',']} has a comma in a number, and line {marks['.'].number} a point. Use one decimal mark, and "
            "no thousands separator."
        )


def _frame(header: Header, find: ImageFinder, split: str, line: Line) -> Frame:
    cells = header.cells(line)

    def numbers(*names: str) -> list[float]:
        # An empty cell is how NaN is saved.
        return line.numbers([cells[name].replace(",", ".") or "nan" for name in names], names)

    if "split" in cells and not (split := split_called(cells["split"]) or ""):
        raise DataError(f"{line}: the split must be train, val or test, not '{cells['split'][:40]}'.")
    pose = as_pose(rotation_from_wxyz(numbers(*_POSE[3:]), line), numbers(*_POSE[:3]), line)
    name = find.name(cells["image"])
    image = find(cells["image"])
    camera = None
    if cells.get("fx") and image.is_file():
        sized = cells.get("width") and cells.get("height")
        size = numbers("width", "height") if sized else size_around(image, *numbers("cx", "cy"))
        k1, k2, p1, p2, k3, k4 = (numbers(name)[0] if cells.get(name) else 0.0 for name in _DISTORTION)
        model = cells.get("cameramodel", "").lower() or PINHOLE
        if (p1 or p2) if model == FISHEYE else k4:
            raise DataError(
                f"{line}: a {PINHOLE} has k1, k2, p1, p2 and k3. With k1 to k4, set camera_model to {FISHEYE}."
            )
        distortion = [k1, k2, k3, k4] if model == FISHEYE else [k1, k2, p1, p2, *([k3] if k3 else [])]
        camera = as_camera(line, size, numbers(*_INTRINSICS), distortion, model)
    return Frame(name, split, image, (), pose, cells.get("run") or run_of(name), camera=camera, source=str(line))
