"""How far a whole map may be from the user's world frame. No photo can show that, since every photo shares it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class MapError:
    """The map may be shifted, turned and scaled as a whole, and it may be bent. Lengths are in the model's units.

    Attributes:
        centre: (3,), the middle of the known positions.
        similarity_covariance: (7, 7), of the shift, of the turn about `centre` in radians, and of the log scale.
        position_std: What bending adds on each axis, anywhere in the map.
        rotation_std: The same, in radians.
    """

    centre: tuple[float, ...]
    similarity_covariance: tuple[tuple[float, ...], ...]
    position_std: float
    rotation_std: float

    def covariance(self, poses: Tensor) -> Tensor:
        """What it adds to the covariances (..., 6, 6) of camera-to-world poses (..., 4, 4). It grows outwards."""
        by_similarity = similarity_derivatives(poses[..., :3, 3].numpy() - self.centre)
        bending = np.diag(np.repeat([self.position_std, self.rotation_std], 3) ** 2)
        return torch.from_numpy(by_similarity @ self.similarity_covariance @ by_similarity.swapaxes(-1, -2) + bending)


def similarity_derivatives(arms: np.ndarray) -> np.ndarray:
    """How poses at these offsets (..., 3) from the centre move with a small similarity, (..., 6, 7)."""
    derivatives = np.tile(np.eye(6, 7), (*arms.shape[:-1], 1, 1))
    derivatives[..., :3, 3:6] = np.cross(np.eye(3), arms[..., None, :]).swapaxes(-1, -2)
    derivatives[..., :3, 6] = arms
    return derivatives
