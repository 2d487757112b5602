"""Rotation maths from products and sums alone, for export: ONNX has no SVD.

A rotation matrix is linear in q q^T, where q is its unit quaternion, and that map and its transpose do all the work.
"""

import numpy as np
import torch
from torch import Tensor

# Each doubles the power, so that even two eigenvalues within 1e-8 of each other come apart.
_SQUARINGS = 32


def _quaternion_basis() -> np.ndarray:
    """B (16, 9), for which R = (q q^T) B, with both flattened and q as x, y, z, w."""
    eye = np.eye(3)
    basis = np.zeros((4, 4, 3, 3))
    outer = np.einsum("ia,jb->ijab", eye, eye)
    basis[:3, :3] = outer + outer.transpose(1, 0, 2, 3) - np.einsum("ij,ab->ijab", eye, eye)
    basis[:3, 3] = basis[3, :3] = np.cross(eye[None], eye[:, None])
    basis[3, 3] = eye
    return basis.reshape(16, 9)


_BASIS = _quaternion_basis()


def _davenport(matrix: Tensor) -> Tensor:
    """K (..., 4, 4), for which q^T K q is the inner product of q's rotation and `matrix` (..., 3, 3)."""
    return (matrix.flatten(-2) @ matrix.new_tensor(_BASIS.T.tolist())).unflatten(-1, (4, 4))


def nearest_rotation(matrix: Tensor) -> Tensor:
    """The rotation closest to each (..., 3, 3) matrix: K's top eigenvector, by repeated squaring."""
    eye = torch.eye(4, dtype=matrix.dtype, device=matrix.device)
    power = _davenport(matrix) + (3 * (matrix * matrix).sum((-2, -1), keepdim=True)).sqrt() * eye  # all are >= 0
    for _ in range(_SQUARINGS):
        power = power @ power
        power = power / (power * eye).sum((-2, -1), keepdim=True)
    return (power.flatten(-2) @ matrix.new_tensor(_BASIS.tolist())).unflatten(-1, (3, 3))


def rotation_vector(rotation: Tensor) -> Tensor:
    """Axis times angle in radians (..., 3), of rotations (..., 3, 3) by less than half a turn."""
    row = _davenport(rotation)[..., 3, :]  # 4 w (x, y, z), and 4 w w - 1
    axis = row[..., :3]
    cosine = (row[..., 3:] + 1).clamp_min(1e-30)
    sine = (axis * axis).sum(-1, keepdim=True).sqrt().clamp_min(1e-30)
    # onnxruntime has no arc tangent in float64.
    return axis / sine * 2 * (sine / cosine).float().atan().to(rotation.dtype)
