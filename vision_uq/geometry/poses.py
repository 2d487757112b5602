"""Poses as (..., 4, 4) camera-to-world matrices, and statistics on the rotation group."""

import roma
import torch
from torch import Tensor

from vision_uq.geometry import portable


def compose_pose(rotation: Tensor, position: Tensor) -> Tensor:
    """Camera-to-world (..., 4, 4) from its rotation (..., 3, 3) and the camera's centre (..., 3)."""
    pose = rotation.new_zeros((*rotation.shape[:-2], 4, 4))
    pose[..., :3, :3] = rotation
    pose[..., :3, 3] = position
    pose[..., 3, 3] = 1
    return pose


def nearest_rotation(matrix: Tensor) -> Tensor:
    """The rotation closest to each (..., 3, 3) matrix in the Frobenius norm."""
    return (portable.nearest_rotation if torch.compiler.is_exporting() else roma.special_procrustes)(matrix)


def rotation_offset(rotation: Tensor, reference: Tensor) -> Tensor:
    """The d (..., 3), in radians and world axes, for which rotation = Exp(d) reference."""
    if torch.compiler.is_exporting():  # before 1.26, onnxruntime has no product with a transpose in float64
        return portable.rotation_vector((rotation.unsqueeze(-2) * reference.unsqueeze(-3)).sum(dim=-1))
    return roma.rotmat_to_rotvec(rotation @ reference.mT)


def pose_errors(estimate: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Distance between the centres (...), and geodesic angle in degrees (...), of poses (..., 4, 4)."""
    distance = (estimate[..., :3, 3] - truth[..., :3, 3]).norm(dim=-1)
    return distance, rotation_offset(estimate[..., :3, :3], truth[..., :3, :3]).norm(dim=-1).rad2deg()


def mean_pose(poses: Tensor) -> Tensor:
    """The mean (..., 4, 4) of poses (T, ..., 4, 4). The rotation is the chordal mean, which has no sign to flip."""
    mean = poses.mean(dim=0)
    return compose_pose(nearest_rotation(mean[..., :3, :3]), mean[..., :3, 3])


def pose_offsets(poses: Tensor, centre: Tensor) -> Tensor:
    """Poses (..., 4, 4) from `centre`, as (..., 6): world x, y, z, then d in radians, where R = Exp(d) R_centre."""
    shifts = poses[..., :3, 3] - centre[..., :3, 3]
    return torch.cat([shifts, rotation_offset(poses[..., :3, :3], centre[..., :3, :3])], dim=-1)


def pose_covariance(poses: Tensor, centre: Tensor) -> Tensor:
    """The covariance (..., 6, 6) of the `pose_offsets` of poses (T, ..., 4, 4) about `centre`, divided by T."""
    offsets = pose_offsets(poses, centre)
    return torch.einsum("t...i,t...j->...ij", offsets, offsets) / len(poses)
