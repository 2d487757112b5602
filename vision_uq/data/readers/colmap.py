"""A COLMAP model, as text or binary, with its photos in `images/`.

COLMAP keeps R and t from world to camera, at an arbitrary scale, and puts the first pixel's centre at (0.5, 0.5).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vision_uq.data.dataset import RELOCALISATION, UNSPLIT, Dataset, Frame
from vision_uq.data.images import subfolders
from vision_uq.data.readers.paths import IMAGE_FOLDERS, ImageFinder, child, frame_name, run_of
from vision_uq.data.readers.poses import UNSCALED, as_camera, as_pose, rotation_from_wxyz
from vision_uq.data.readers.reading import Problems, Reading
from vision_uq.data.readers.text import Line, from_first, read_lines
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.errors import DataError, needing_extra, warn

# Each camera model's parameters. Those past the principal point are in OpenCV's order.
_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
}
_MODEL_FOLDERS = ("colmap", "sparse", "reconstruction", "model", "text")
_ROW = r"^\W*[0-9]"


@dataclass(frozen=True)
class _View:
    image: str
    rotation: np.ndarray
    translation: np.ndarray
    camera: Camera | None
    source: str


def recognises(root: Path) -> bool:
    return bool(_models(root))


def read(reading: Reading) -> Dataset:
    root, models = reading.root, _models(reading.root)
    if not models:
        raise DataError(f"{root} holds no COLMAP model: cameras and images, as .txt or .bin, such as in sparse/0.")
    if len(models) > 1:
        sizes = {model: _size(model) for model in models}
        models.sort(key=lambda model: -sizes[model])
        warn(
            f"{root} holds {len(models)} COLMAP models, each in a frame of its own. Only the largest is read: "
            f"{models[0]}, with {sizes[models[0]]} of their {sum(sizes.values())} photos. For another, give its folder."
        )
    views = _binary(models[0]) if child(models[0], "images.bin") else _text(models[0], reading.problems)
    # Users also name the model's own folder, which lies one or two below that of the photos.
    near = [root, *root.resolve().parents[:2]] if models[0] == root else [root]
    find = ImageFinder(*(child(folder, *IMAGE_FOLDERS) for folder in near), root)

    def frame(view: _View) -> Frame:
        name, pose = frame_name(view.image), as_pose(view.rotation.T, -view.rotation.T @ view.translation, view.source)
        return Frame(name, UNSPLIT, find(view.image), None, pose, run_of(name), camera=view.camera, source=view.source)

    frames = tuple(reading.problems.each(frame, sorted(views, key=lambda view: view.image)))
    return Dataset(root, "colmap", RELOCALISATION, frames, units=UNSCALED, labels_on="stored")


def _models(folder: Path, depth: int = 3) -> list[Path]:
    if any(child(folder, f"images{suffix}") and child(folder, f"cameras{suffix}") for suffix in (".bin", ".txt")):
        return [folder]
    inner = [path for path in subfolders(folder) if path.name.lower().startswith(_MODEL_FOLDERS) or path.name.isdigit()]
    return [model for path in inner for model in _models(path, depth - 1)] if depth else []


def _size(model: Path) -> int:
    """The number of photos, which a binary model starts with."""
    if binary := child(model, "images.bin"):
        with binary.open("rb") as file:
            return int.from_bytes(file.read(8), "little")
    return len(_view_lines(model))


def _camera(model: str, size: Sequence[float], values: Sequence[float], where: object) -> Camera | None:
    if model not in _MODELS:
        warn(f"{where}: {model[:40]} cameras are not supported, so the intrinsics are unknown. Undistort the photos.")
        return None
    if len(values) != len(_MODELS[model].split()):
        raise DataError(f"{where}: a {model} camera has a width, a height and then {_MODELS[model]}.")
    fx, fy, cx, cy, *distortion = [values[0], *values] if _MODELS[model].startswith("f ") else values
    return as_camera(where, size, (fx, fy, cx - 0.5, cy - 0.5), distortion + [0.0] * (4 - len(distortion)))


def _binary(folder: Path) -> list[_View]:
    with needing_extra("colmap", "A binary COLMAP model"):
        import pycolmap
    try:
        model = pycolmap.Reconstruction(folder)
    except (ValueError, RuntimeError, IndexError, MemoryError) as error:
        raise DataError(f"The COLMAP model in {folder} is damaged or incomplete: {error}") from error
    cameras = {
        number: _camera(
            camera.model.name, (camera.width, camera.height), camera.params.tolist(), folder / "cameras.bin"
        )
        for number, camera in model.cameras.items()
    }
    matrices = {number: image.cam_from_world().matrix() for number, image in model.images.items() if image.has_pose}
    return [
        _View(image.name, matrix[:, :3], matrix[:, 3], cameras[image.camera_id], f"{folder}, image {number}")
        for number, matrix in matrices.items()
        for image in [model.images[number]]
    ]


def _text(folder: Path, problems: Problems) -> list[_View]:
    """Read here, not by pycolmap, so that a fault is named with its line."""

    def camera(line: Line) -> tuple[str, Camera | None]:
        if len(fields := line.fields) < 5 or not fields[0].isdigit():
            raise DataError(f"{line}: expected 'ID MODEL WIDTH HEIGHT PARAMETERS' separated by spaces.")
        return fields[0], _camera(fields[1].upper(), line.numbers(fields[2:4]), line.numbers(fields[4:]), line)

    def view(line: Line) -> _View:
        if len(fields := line.text.split(maxsplit=9)) != 10:
            raise DataError(f"{line}: expected 'ID QW QX QY QZ TX TY TZ CAMERA NAME' separated by spaces.")
        numbers = line.numbers(fields[1:8], ("QW", "QX", "QY", "QZ", "TX", "TY", "TZ"))
        if fields[8] not in cameras:
            raise DataError(f"{line}: cameras.txt has no camera {fields[8][:20]}.")
        rotation = rotation_from_wxyz(numbers[:4], line)
        return _View(fields[9], rotation, np.array(numbers[4:]), cameras[fields[8]], str(line))

    cameras = dict(problems.each(camera, _rows(folder, "cameras.txt")))
    return problems.each(view, _view_lines(folder))


def _rows(folder: Path, name: str) -> list[Line]:
    return from_first(_ROW, read_lines(child(folder, name) or folder / name))


def _view_lines(folder: Path) -> list[Line]:
    lines, after_view = [], False
    # Each view is followed by a line of its 2D points, which may be empty.
    for line in _rows(folder, "images.txt"):
        after_view = not (after_view and re.fullmatch(r"[-+.\deE\s]+", line.text))
        lines += [line] if after_view else []
    return lines
