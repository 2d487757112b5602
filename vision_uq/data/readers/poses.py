"""Checks that every reader of poses makes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.data.dataset import Frame
from vision_uq.data.images import read_header
from vision_uq.data.orientation import QUARTER_TURNS, UPRIGHT, camera_for, lies_across, made_on_stored, turn_camera
from vision_uq.data.readers.reading import Problems
from vision_uq.geometry.cameras import PINHOLE, Camera
from vision_uq.runtime.errors import ConfigError, DataError

UNSCALED = "scene units"
# Beyond any map's coordinates, in millimetres.
FARTHEST = 1e12
# A camera this many times farther out than nine in ten of the others is a slip of the reconstruction.
OUTLIER_FACTOR = 1e4
# Rounding a resized photo's sides changes its shape by less than this.
SHAPE_TOLERANCE = 0.02


def as_pose(rotation: np.ndarray, centre: Sequence[float] | np.ndarray, where: object) -> np.ndarray:
    """Camera-to-world (4, 4), with rounding taken out of the rotation. Non-finite input gives NaN throughout."""
    if not (np.isfinite(rotation).all() and np.isfinite(centre).all()):
        return np.full((4, 4), np.nan)
    if (
        np.abs(rotation).max() > 2
        or np.abs(rotation @ rotation.T - np.eye(3)).max() > 0.05
        or np.linalg.det(rotation) < 0
    ):
        raise DataError(f"{where}: the pose does not hold a rotation (it is scaled, sheared or mirrored).")
    left, _, right = np.linalg.svd(rotation)  # older SciPy does not take the nearest rotation
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_matrix(left @ right).as_matrix()
    pose[:3, 3] = centre
    return pose


def pose_from_matrix(rows: Sequence[Sequence[float]], where: object) -> np.ndarray:
    """As `as_pose`, from the four rows of a camera-to-world matrix."""
    if [len(row) for row in rows] != [4] * 4:
        raise DataError(f"{where} must hold a 4x4 camera-to-world matrix, a row a line.")
    matrix = np.array(rows)
    if np.isfinite(matrix).all() and not np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-4):
        raise DataError(f"{where}: the last row must be 0 0 0 1. Is the matrix transposed?")
    return as_pose(matrix[:3, :3], matrix[:3, 3], where)


def rotation_from_wxyz(quaternion: Sequence[float], where: object) -> np.ndarray:
    """The matrix (3, 3) of a unit quaternion w x y z. Non-finite input gives NaN throughout."""
    if not np.isfinite(quaternion).all():
        return np.full((3, 3), np.nan)
    if np.abs(quaternion).max() > 2 or abs(np.linalg.norm(quaternion) - 1) > 0.05:
        raise DataError(f"{where}: the quaternion is not of unit length. Check the order of the columns.")
    return Rotation.from_quat(np.roll(quaternion, -1)).as_matrix()


def as_camera(
    where: object,
    size: Sequence[float],
    focal_and_centre: Sequence[float],
    distortion: Sequence[float] = (),
    model: str = PINHOLE,
) -> Camera:
    """From (width, height) and (fx, fy, cx, cy). Coefficients that are all 0 are no distortion."""
    try:
        if not np.isfinite([*size, *distortion]).all():
            raise ConfigError("A camera's numbers must be finite.")
        fx, fy, cx, cy = focal_and_centre
        return Camera(int(size[0]), int(size[1]), fx, fy, cx, cy, tuple(distortion) if any(distortion) else (), model)
    except ConfigError as error:
        raise DataError(f"{where}: {error}") from None


def usable_frames(frames: Sequence[Frame], problems: Problems) -> list[Frame]:
    """Leave out the frames whose pose is not finite or absurdly far."""
    centres = np.array([frame.camera_to_world for frame in frames]).reshape(-1, 4, 4)[:, :3, 3]
    usable = (np.abs(centres) < FARTHEST).all(axis=1)
    if usable.any():
        reach = np.abs(centres - np.quantile(centres[usable], 0.5, axis=0, method="lower")).max(axis=1)
        typical = np.quantile(reach[usable], 0.9, method="lower")
        usable &= reach <= OUTLIER_FACTOR * max(typical, 1.0)
    for index in np.flatnonzero(~usable).tolist():
        problems.left_out["whose pose is not finite or absurdly far"].append(frames[index].source)
    return [frames[index] for index in np.flatnonzero(usable).tolist()]


def size_around(image: Path, cx: float, cy: float) -> tuple[int, int]:
    """The (width, height) that a principal point is for: the stored photo's, unless it is central only when turned."""
    width, height = read_header(image)[0]
    own, turned = (math.hypot(cx - x / 2, cy - y / 2) for x, y in ((width, height), (height, width)))
    return (height, width) if turned < own / 3 else (width, height)


def upright_frame(frame: Frame, labels_on: str | None, camera: Camera | None = None, certain: bool = False) -> Frame:
    """The frame with the pose and the camera of its photo as an EXIF tag turns it. `camera` replaces its own.

    The shape of the frame's own camera tells which pixels the pose was made on, unless `labels_on` is `certain`.
    """
    assert frame.camera_to_world is not None
    pose = frame.camera_to_world
    stored, turn = read_header(frame.image_path)
    # The camera whose shape shows which pixels the pose was made on.
    witness = None if certain else frame.camera or (None if labels_on else camera)
    label_size = (witness.width, witness.height) if witness else None
    camera = camera or frame.camera
    if turn != UPRIGHT and made_on_stored(frame.image_path, label_size, stored, turn, labels_on):
        if turn not in QUARTER_TURNS:
            raise DataError(f"{frame.image_path} is mirrored by its EXIF tag, and so has no true pose. Remove the tag.")
        pose, turned = turn_camera(pose, camera, turn)
        camera = camera if camera and turn > 4 and lies_across(camera, stored) else turned
    width, height = stored[::-1] if turn > 4 else stored
    camera = camera and camera_for(camera, (width, height), turn)
    if camera and abs(camera.width * height / (camera.height * width) - 1) > SHAPE_TOLERANCE:
        raise DataError(
            f"{frame.image_path} is {width}x{height}, but its intrinsics are for {camera.width}x{camera.height}, which "
            "is another shape. If it was cropped or stretched, give its own as data.camera=[width,height,fx,fy,cx,cy]."
        )
    return replace(frame, camera_to_world=pose, camera=camera)
