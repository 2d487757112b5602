"""Single poses as (4, 4) arrays, and small changes to them.

An *offset* (6,) is ordered as a covariance is: world x, y, z, then d in radians, where R = Exp(d) R_centre.
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

# The columns are a camera's optical axes (x right, y down, z ahead) in a body's (x ahead, y left, z up).
OPTICAL_IN_BODY = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def rigid_motion(positions: ArrayLike, quaternions: ArrayLike) -> np.ndarray:
    """Poses (..., 4, 4) from their positions (..., 3) and their rotations as x, y, z, w (..., 4)."""
    rotations = Rotation.from_quat(quaternions).as_matrix()
    poses = np.tile(np.eye(4), (*rotations.shape[:-2], 1, 1))
    poses[..., :3, :3] = rotations
    poses[..., :3, 3] = positions
    return poses


def is_rigid(matrix: np.ndarray) -> bool:
    """Whether this is a finite 4x4 pose, to within the rounding of numbers that were typed."""
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        return False
    rotation = matrix[:3, :3]
    is_rotation = np.abs(rotation @ rotation.T - np.eye(3)).max() < 1e-2 and np.linalg.det(rotation) > 0
    return bool(is_rotation and np.abs(matrix[3] - (0, 0, 0, 1)).max() < 1e-6)


def offset(pose: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """That of `pose` from `centre`."""
    turn = cv2.Rodrigues(pose[:3, :3] @ centre[:3, :3].T)[0][:, 0]  # many times as fast as SciPy's
    return np.concatenate([pose[:3, 3] - centre[:3, 3], turn])


def moved(pose: np.ndarray, step: ArrayLike) -> np.ndarray:
    """The reverse of `offset`."""
    step = np.asarray(step, np.float64)
    result = np.eye(4)
    result[:3, :3] = cv2.Rodrigues(step[3:])[0] @ pose[:3, :3]
    result[:3, 3] = pose[:3, 3] + step[:3]
    return result


def interpolated(start: np.ndarray, end: np.ndarray, share: float) -> np.ndarray:
    """The pose at this share of the straight way from `start` to `end`."""
    return moved(start, share * offset(end, start))


def lever(arm: np.ndarray) -> np.ndarray:
    """(6, 6): from a pose's offset to that of a frame that is fixed to it, `arm` (3,) away along the world's axes."""
    x, y, z = arm
    jacobian = np.eye(6)
    jacobian[:3, 3:] = [[0, z, -y], [-z, 0, x], [y, -x, 0]]
    return jacobian


def carried(pose: np.ndarray, covariance: np.ndarray, fixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pose and the covariance (6, 6) of a frame that is `fixed` at a pose (4, 4) within this one."""
    jacobian = lever(pose[:3, :3] @ fixed[:3, 3])
    return pose @ fixed, jacobian @ covariance @ jacobian.T
