"""The records of a COLMAP model's files, as text or binary.

They are read here and not by pycolmap. That names a fault by its line, and keeps pycolmap's OpenMP out of a process
that has torch's. A binary record is given as the line that the text file would have for it.
"""

import mmap
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vision_uq.data.readers.paths import child
from vision_uq.data.readers.text import Line, from_first, read_lines
from vision_uq.runtime.errors import DataError

# Each camera model and its count of parameters, in the order of COLMAP's numbers for them.
_MODELS = (
    ("SIMPLE_PINHOLE", 3), ("PINHOLE", 4), ("SIMPLE_RADIAL", 4), ("RADIAL", 5), ("OPENCV", 8), ("OPENCV_FISHEYE", 8),
    ("FULL_OPENCV", 12), ("FOV", 5), ("SIMPLE_RADIAL_FISHEYE", 4), ("RADIAL_FISHEYE", 5), ("THIN_PRISM_FISHEYE", 12),
    ("RAD_TAN_THIN_PRISM_FISHEYE", 16), ("SIMPLE_DIVISION", 4), ("DIVISION", 5), ("SIMPLE_FISHEYE", 3), ("FISHEYE", 4),
    ("EUCM", 6), ("EQUIRECTANGULAR", 2),
)  # fmt: skip
_SENSORS = ("CAMERA", "IMU")
# A 2D point is two doubles and the number of its 3D point.
_POINT_BYTES = 24


def records(model: Path, kind: str) -> list[Line]:
    """The `cameras`, `images`, `rigs` or `frames` of a model. Older models have none of the last two."""
    is_binary = child(model, "images.bin") and child(model, "cameras.bin")
    path = child(model, f"{kind}.bin" if is_binary else f"{kind}.txt")
    if not path:
        return []
    if is_binary:
        return _binary_records(path, _BINARY[kind])
    lines = from_first(r"^\W*[0-9]", read_lines(path))
    return _without_points(lines) if kind == "images" else lines


def _without_points(lines: list[Line]) -> list[Line]:
    """Each image's line is followed by one of its 2D points, which may be empty."""
    images = []
    follows_image = False
    for line in lines:
        is_points = follows_image and re.fullmatch(r"[-+.\deE\s]+", line.text)
        if not is_points:
            images.append(line)
        follows_image = not is_points
    return images


def _binary_records(path: Path, record: Callable[[mmap.mmap], list[Any]]) -> list[Line]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            (count,) = _take(content, "Q")
            return [Line(path, number + 1, " ".join(map(str, record(content)))) for number in range(count)]
    except (struct.error, ValueError, IndexError, OverflowError) as error:
        raise DataError(f"{path} is damaged or incomplete. Copy it again, or export the model as text.") from error


def _take(content: mmap.mmap, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", content.read(struct.calcsize(f"<{layout}")))


def _camera(content: mmap.mmap) -> list[Any]:
    number, model, width, height = _take(content, "IIQQ")
    name, parameters = _MODELS[model]
    return [number, name, width, height, *_take(content, f"{parameters}d")]


def _image(content: mmap.mmap) -> list[Any]:
    fields = _take(content, "I7dI")
    name = content.read(content.find(b"\0") - content.tell())
    (points,) = _take(content, "xQ")
    content.seek(points * _POINT_BYTES, 1)
    return [*fields, name.decode(errors="surrogateescape")]


def _rig(content: mmap.mmap) -> list[Any]:
    fields = list(_take(content, "II"))
    for place in range(fields[1]):
        kind, number = _take(content, "II")
        fields += [_SENSORS[kind], number]
        # The first sensor is the rig's reference, and needs no pose.
        if place:
            (has_pose,) = _take(content, "B")
            fields += [has_pose, *_take(content, "7d" * has_pose)]
    return fields


def _frame(content: mmap.mmap) -> list[Any]:
    fields = list(_take(content, "II7dI"))
    for _ in range(fields[-1]):
        kind, sensor, image = _take(content, "IIQ")
        fields += [_SENSORS[kind], sensor, image]
    return fields


_BINARY = {"cameras": _camera, "images": _image, "rigs": _rig, "frames": _frame}
