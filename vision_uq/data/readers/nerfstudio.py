"""nerfstudio and instant-ngp: `transforms.json`, or one for each split, such as `transforms_train.json`.

Matrices are camera to world with y up and z back, at an arbitrary scale. The first pixel's centre is at (0.5, 0.5).
"""

import math
from functools import partial
from pathlib import Path

import pydantic

from vision_uq.data.dataset import RELOCALISATION, SPLITS, UNSPLIT, Dataset, Frame
from vision_uq.data.images import read_header
from vision_uq.data.readers.paths import ImageFinder, child, frame_name, run_of
from vision_uq.data.readers.poses import UNSCALED, as_camera, pose_from_matrix
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.text import read_json
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.errors import warn


class _Intrinsics(pydantic.BaseModel):
    """They stand at the top of the file, and a frame may replace any of them."""

    w: float | None = None
    h: float | None = None
    fl_x: float | None = None
    fl_y: float | None = None
    cx: float | None = None
    cy: float | None = None
    camera_angle_x: float | None = pydantic.Field(None, gt=0, lt=math.pi)
    k1: float = 0.0
    k2: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    k3: float = 0.0
    camera_model: str = "OPENCV"
    is_fisheye: bool = False


class _View(_Intrinsics):
    file_path: str
    transform_matrix: list[list[float]]


class _Transforms(_Intrinsics):
    frames: list[_View]
    train_filenames: list[str] = []
    val_filenames: list[str] = []
    test_filenames: list[str] = []


def recognises(root: Path) -> bool:
    return bool(child(root, "transforms.json", *(f"transforms_{split}.json" for split in SPLITS)))


def read(reading: Reading) -> Dataset:
    root, frames = reading.root, []
    files = {split: path for split in SPLITS if (path := child(root, f"transforms_{split}.json"))}
    for split, path in (files or {UNSPLIT: child(root, "transforms.json") or root / "transforms.json"}).items():
        file = read_json(path, _Transforms)
        listed = {frame_name(image): name for name in SPLITS for image in getattr(file, f"{name}_filenames")}
        parse = partial(_frame, path, file, ImageFinder(root), listed, split)
        frames += sorted(reading.problems.each(parse, range(len(file.frames))), key=lambda frame: frame.name)
    return Dataset(root, "nerfstudio", RELOCALISATION, tuple(frames), units=UNSCALED, labels_on="stored")


def _frame(path: Path, file: _Transforms, find: ImageFinder, listed: dict[str, str], split: str, index: int) -> Frame:
    view, source = file.frames[index], f"{path}, frames[{index}]"
    rows = view.transform_matrix + [[0, 0, 0, 1]] * (len(view.transform_matrix) == 3)
    pose, name, image = (
        pose_from_matrix(rows, source) * [1, -1, -1, 1],
        frame_name(view.file_path),
        find(view.file_path),
    )
    intrinsics = file.model_copy(update=view.model_dump(exclude_unset=True))
    camera = _camera(intrinsics, image, path) if image.is_file() else None
    return Frame(name, listed.get(name, split), image, None, pose, run_of(name), camera=camera, source=source)


def _camera(given: _Intrinsics, image: Path, path: Path) -> Camera | None:
    if given.is_fisheye or given.camera_model not in ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"):
        warn(f"{path}: fisheye and panoramic cameras are not supported, so the intrinsics are unknown.")
        return None
    width, height = (given.w, given.h) if given.w and given.h else read_header(image)[0]
    fx = given.fl_x or (given.camera_angle_x and width / 2 / math.tan(given.camera_angle_x / 2))
    if not fx:
        return None
    cx, cy = (size / 2 if centre is None else centre for centre, size in ((given.cx, width), (given.cy, height)))
    distortion = (given.k1, given.k2, given.p1, given.p2, *([given.k3] if given.k3 else []))
    return as_camera(path, (width, height), (fx, given.fl_y or fx, cx - 0.5, cy - 0.5), distortion)
