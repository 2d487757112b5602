"""nerfstudio and instant-ngp: `transforms.json`, or one for each split, such as `transforms_train.json`.

Matrices are camera to world with y up and z back, at an arbitrary scale. The first pixel's centre is at (0.5, 0.5).
Poses stay in the world frame that the file has them in, which is COLMAP's after the file's `applied_transform`.
"""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from vision_uq.data.dataset import RELOCALISATION, SPLITS, UNSPLIT, Dataset, Frame
from vision_uq.data.images import read_header
from vision_uq.data.readers.paths import ImageFinder, child, files, frame_name, run_of
from vision_uq.data.readers.poses import UNSCALED, as_camera, pose_from_matrix
from vision_uq.data.readers.reading import Reading, split_called
from vision_uq.data.readers.text import read_json
from vision_uq.geometry.cameras import FISHEYE, Camera
from vision_uq.runtime.errors import warn

# The order of `distortion_params`, which is not OpenCV's.
_DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")
_PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")


class _Intrinsics(pydantic.BaseModel):
    """They stand at the top of the file, and a frame may replace any of them."""

    w: float | None = None
    h: float | None = None
    fl_x: float | None = None
    fl_y: float | None = None
    cx: float | None = None
    cy: float | None = None
    camera_angle_x: float | None = pydantic.Field(None, gt=0, lt=math.pi)
    camera_angle_y: float | None = pydantic.Field(None, gt=0, lt=math.pi)
    k1: float = 0.0
    k2: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    camera_model: str = "OPENCV"
    is_fisheye: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def _name_the_distortion(cls, given: Any) -> Any:
        if not isinstance(given, dict) or (listed := given.get("distortion_params")) is None:
            return given
        if not isinstance(listed, list) or len(listed) != len(_DISTORTION):
            raise ValueError(f"distortion_params must list {', '.join(_DISTORTION)}")
        return given | dict(zip(_DISTORTION, listed, strict=True))


class _View(_Intrinsics):
    file_path: str
    transform_matrix: list[list[float]]


class _Transforms(_Intrinsics):
    frames: list[_View]
    train_filenames: list[str] = []
    val_filenames: list[str] = []
    test_filenames: list[str] = []
    applied_transform: list[list[float]] | None = None
    applied_scale: float = pydantic.Field(1.0, gt=0, allow_inf_nan=False)


def recognises(root: Path) -> bool:
    return bool(_files(root))


def read(reading: Reading) -> Dataset:
    root = reading.root
    frames: list[Frame] = []
    paths = _files(root) or {root / "transforms.json": UNSPLIT}
    contents = {path: read_json(path, _Transforms) for path in paths}
    first = min(paths, key=lambda path: paths[path] not in ("train", UNSPLIT))
    for path, split in paths.items():
        file = contents[path]
        taken = {frame.name for frame in frames}
        listed = {frame_name(image): name for name in SPLITS for image in getattr(file, f"{name}_filenames")}
        # Beside files for other splits, transforms.json holds the training frames, or all.
        rest = "train" if not split and len(paths) > 1 and "train" not in paths.values() else split
        parse = partial(_frame, path, file, ImageFinder(root), listed, rest)
        found = [x for x in reading.problems.each(parse, range(len(file.frames))) if split or x.name not in taken]
        if path != first and file.applied_transform and contents[first].applied_transform:
            found = [_moved(frame, file, contents[first]) for frame in found]
        frames += sorted(found, key=lambda frame: frame.name)
    frames.sort(key=lambda frame: (*SPLITS, UNSPLIT).index(frame.split) if len(paths) > 1 else 0)
    return Dataset(root, "nerfstudio", RELOCALISATION, tuple(frames), units=UNSCALED, labels_on="stored")


def _files(root: Path) -> dict[Path, str]:
    """With their splits, and that of none last."""
    named = {path: split_called(path.stem.lower().removeprefix("transforms_")) for path in files(root, ".json")}
    found = {
        path: x for x in SPLITS for path in named if named[path] == x and path.stem.lower().startswith("transforms")
    }
    return found | ({whole: UNSPLIT} if (whole := child(root, "transforms.json")) else {})


def _moved(frame: Frame, own: _Transforms, other: _Transforms) -> Frame:
    """From the world frame of one file to that of another, by way of COLMAP's."""
    if (own.applied_transform, own.applied_scale) == (other.applied_transform, other.applied_scale):
        return frame
    where = f"{frame.source}, applied_transform"
    pose = np.array(frame.camera_to_world)
    undone, done = (pose_from_matrix([*(x.applied_transform or [])[:3], [0, 0, 0, 1]], where) for x in (own, other))
    pose[:3, 3] /= own.applied_scale
    pose = done @ np.linalg.inv(undone) @ pose
    pose[:3, 3] *= other.applied_scale
    return replace(frame, camera_to_world=pose)


def _frame(path: Path, file: _Transforms, find: ImageFinder, listed: dict[str, str], split: str, index: int) -> Frame:
    view = file.frames[index]
    source = f"{path}, frames[{index}]"
    rows = view.transform_matrix + [[0, 0, 0, 1]] * (len(view.transform_matrix) == 3)
    pose = pose_from_matrix(rows, source) * [1, -1, -1, 1]
    name = find.name(view.file_path)
    image = find(view.file_path)
    intrinsics = file.model_copy(update=view.model_dump(exclude_unset=True))
    camera = _camera(intrinsics, image, path) if image.is_file() else None
    return Frame(
        name, listed.get(frame_name(view.file_path), split), image, (), pose, run_of(name), camera=camera, source=source
    )


def _camera(given: _Intrinsics, image: Path, path: Path) -> Camera | None:
    is_fisheye = given.is_fisheye or given.camera_model == "OPENCV_FISHEYE"
    # A fisheye has no tangential terms. A pinhole's k4 is a term in r^8, which OpenCV's model lacks.
    if (given.p1 or given.p2) if is_fisheye else (given.k4 or given.camera_model not in _PINHOLE_MODELS):
        warn(
            f"{path}: panoramic cameras, a pinhole's k4 and a fisheye's p1 and p2 are not supported. The intrinsics "
            "count as unknown."
        )
        return None
    width, height = (given.w, given.h) if given.w and given.h else read_header(image)[0]
    fx = given.fl_x or (given.camera_angle_x and width / 2 / math.tan(given.camera_angle_x / 2))
    if not fx:
        return None
    cx, cy = (size / 2 if centre is None else centre for centre, size in ((given.cx, width), (given.cy, height)))
    fy = given.fl_y or (given.camera_angle_y and height / 2 / math.tan(given.camera_angle_y / 2)) or fx
    if is_fisheye:
        radial = (given.k1, given.k2, given.k3, given.k4)
        return as_camera(path, (width, height), (fx, fy, cx - 0.5, cy - 0.5), radial, FISHEYE)
    distortion = (given.k1, given.k2, given.p1, given.p2, *([given.k3] if given.k3 else []))
    return as_camera(path, (width, height), (fx, fy, cx - 0.5, cy - 0.5), distortion)
