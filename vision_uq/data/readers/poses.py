"""Checks that every reader of poses makes."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.data.dataset import Frame
from vision_uq.errors import DataError, warn

# A camera this many times farther out than nine in ten of the others is a slip of the reconstruction.
OUTLIER_FACTOR = 1e4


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
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_matrix(rotation).as_matrix(), centre
    return pose


def rotation_from_wxyz(quaternion: Sequence[float], where: object) -> np.ndarray:
    """The matrix (3, 3) of a unit quaternion w x y z. Non-finite input gives NaN throughout."""
    if not np.isfinite(quaternion).all():
        return np.full((3, 3), np.nan)
    if np.abs(quaternion).max() > 2 or abs(np.linalg.norm(quaternion) - 1) > 0.05:
        raise DataError(f"{where}: the quaternion is not of unit length. Check the order of the columns.")
    return Rotation.from_quat(np.roll(quaternion, -1)).as_matrix()


def usable_frames(frames: Sequence[tuple[Frame, object]]) -> tuple[Frame, ...]:
    """Leave out, with a warning that says where each stands, frames whose pose is not finite or absurdly far."""
    centres = np.array([frame.camera_to_world for frame, _ in frames]).reshape(-1, 4, 4)[:, :3, 3]
    usable = np.isfinite(centres).all(axis=1)
    if usable.any():
        reach = np.abs(centres - np.median(centres[usable], axis=0)).max(axis=1)
        typical = np.quantile(reach[usable], 0.9, method="lower")
        usable &= reach <= OUTLIER_FACTOR * max(typical, 1.0)
    if left_out := [str(where) for (_, where), keep in zip(frames, usable, strict=True) if not keep]:
        shown = "; ".join(left_out[:10]) + ("; ..." if len(left_out) > 10 else "")
        warn(f"Left out {len(left_out)} frame(s) whose pose is not finite or absurdly far: {shown}")
    return tuple(frame for (frame, _), keep in zip(frames, usable, strict=True) if keep)
