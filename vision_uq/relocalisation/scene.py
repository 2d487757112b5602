"""The frame in which networks work, so that map coordinates of 5,000 km lose nothing to float32."""

from dataclasses import dataclass

import numpy as np
import roma
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.geometry.poses import compose_pose, mean_pose, nearest_rotation


@dataclass(frozen=True)
class SceneFrame:
    """The mean training pose `origin` (4x4, camera-to-world), and the cameras' RMS distance from it, `radius`.

    Its tensors are on the host, like all poses: they are a dozen numbers each, and not every device has float64.
    """

    origin: tuple[tuple[float, ...], ...]
    radius: float

    @classmethod
    def fit(cls, poses: np.ndarray) -> "SceneFrame":
        """From training poses (N, 4, 4)."""
        origin = mean_pose(torch.from_numpy(poses)).numpy()
        radius = float(np.sqrt(np.square(poses[:, :3, 3] - origin[:3, 3]).sum(axis=1).mean()))
        return cls(tuple(map(tuple, origin.tolist())), radius if radius > 1e-6 else 1.0)

    def normalise(self, poses: Tensor) -> tuple[Tensor, Tensor]:
        """World poses (..., 4, 4), float64, to positions (..., 3) and rotations (..., 3, 3) in this frame."""
        rotation, centre = self._origin()
        return (poses[..., :3, 3] - centre) @ rotation / self.radius, rotation.T @ poses[..., :3, :3]

    def to_world(self, outputs: Tensor) -> Tensor:
        """A pose network's outputs (..., 3 + R) to float64 camera-to-world poses (..., 4, 4)."""
        outputs = outputs.double()
        rotation, centre = self._origin()
        return compose_pose(
            rotation @ as_rotation(outputs[..., 3:]), self.radius * outputs[..., :3] @ rotation.T + centre
        )

    def _origin(self) -> tuple[Tensor, Tensor]:
        origin = torch.tensor(self.origin, dtype=torch.float64)
        return origin[:3, :3], origin[:3, 3]


def as_rotation(numbers: Tensor) -> Tensor:
    """The rotation (..., 3, 3) that a network's 4 or 9 numbers stand for."""
    if numbers.shape[-1] == 4:
        return roma.unitquat_to_rotmat(F.normalize(numbers, dim=-1))
    return nearest_rotation(numbers.unflatten(-1, (3, 3)))
