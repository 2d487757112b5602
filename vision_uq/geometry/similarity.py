"""Similarities between two frames: a scale, a rotation and a shift."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation


@dataclass(frozen=True, eq=False)
class Similarity:
    """It takes a point x to `scale` `rotation` x + `shift`."""

    scale: float
    rotation: np.ndarray
    shift: np.ndarray

    @classmethod
    def between(
        cls,
        points: np.ndarray,
        targets: np.ndarray,
        rotation: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> "Similarity":
        """The one that takes points (N, 3) closest to their targets in least squares, given its rotation or not."""
        weights = np.ones(len(points)) if weights is None else weights
        middle = np.average(points, axis=0, weights=weights)
        target_middle = np.average(targets, axis=0, weights=weights)
        centred, centred_targets = points - middle, targets - target_middle
        if rotation is None:
            rotation = Rotation.align_vectors(centred_targets, centred, weights)[0].as_matrix()
        scale = float((weights @ (centred @ rotation.T * centred_targets)).sum() / (weights @ centred**2).sum())
        return cls(scale, rotation, target_middle - scale * rotation @ middle)

    @classmethod
    def between_poses(cls, poses: np.ndarray, targets: np.ndarray) -> "Similarity":
        """For camera-to-world poses (N, 4, 4). Their orientations give the rotation, even on a straight path."""
        rotations = Rotation.from_matrix(targets[:, :3, :3] @ poses[:, :3, :3].swapaxes(1, 2))
        return cls.between(poses[:, :3, 3], targets[:, :3, 3], rotations.mean().as_matrix())

    def points(self, points: np.ndarray) -> np.ndarray:
        """(..., 3)."""
        return self.scale * points @ self.rotation.T + self.shift

    def poses(self, poses: np.ndarray) -> np.ndarray:
        """Camera-to-world (..., 4, 4)."""
        moved = poses.astype(np.float64)
        moved[..., :3, :3] = self.rotation @ poses[..., :3, :3]
        moved[..., :3, 3] = self.points(poses[..., :3, 3])
        return moved
