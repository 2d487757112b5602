"""Position error plus weighted rotation error."""

from collections.abc import Sequence

import numpy as np
import roma
import torch
from torch import Tensor, nn

from vision_uq.data.dataset import Sample
from vision_uq.geometry.poses import pose_errors
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.settings import PoseLossSettings
from vision_uq.runtime.devices import to_device
from vision_uq.sampling.sampler import Features
from vision_uq.training.objective import Objective, Validation

# Of the negative log-likelihood of each vote's error, under the scale that its patch predicts.
SCALE_LOSS_WEIGHT = 0.02


class PoseObjective(Objective):
    """Distances, not their squares, so that a few bad frames do not rule. Validated by the median errors."""

    def __init__(self, settings: PoseLossSettings, scene: SceneFrame) -> None:
        super().__init__()
        self._settings = settings
        self._scene = scene
        self.log_variances = nn.Parameter(torch.tensor([0.0, -3.0]), requires_grad=settings.learn_weights)
        self.observed: list[Tensor] = []

    @staticmethod
    def target(view: Sample) -> np.ndarray:
        return np.asarray(view.camera_to_world, np.float64)

    def forward(self, outputs: Features, targets: np.ndarray) -> Tensor:
        parts = self._scene.normalise(torch.from_numpy(targets))
        position, rotation = (to_device(part.float().unsqueeze(1), outputs["pose"].device) for part in parts)
        loss = self._weigh(_distances(outputs["pose"].unsqueeze(1), position, rotation))
        if "auxiliary" in outputs:
            loss = loss + self._settings.auxiliary_weight * self._weigh(
                _distances(outputs["auxiliary"], position, rotation)
            )
        if "votes" in outputs:
            poses, log_scales = outputs["votes"][..., :-2], outputs["votes"][..., -2:]
            errors = _distances(poses, position, rotation)
            # The error is detached here, so that a patch cannot lower its pose's loss by expecting a large error.
            scale_loss = errors.detach() * torch.exp(-log_scales) + log_scales
            loss = loss + self._settings.vote_weight * (errors + SCALE_LOSS_WEIGHT * scale_loss).sum(dim=-1).mean()
        return loss

    def _weigh(self, distances: Tensor) -> Tensor:
        """The sum over heads of the batch's mean, for distances (B, heads, 2)."""
        position, rotation = distances.mean(dim=0).unbind(dim=1)
        if self._settings.in_data_units:
            position = position * self._scene.radius
        if not self._settings.learn_weights:
            return (position + self._settings.beta * rotation).sum()
        return (torch.stack([position, rotation], dim=1) * torch.exp(-self.log_variances) + self.log_variances).sum()

    def observe(self, outputs: Tensor, targets: np.ndarray) -> None:
        errors = pose_errors(self._scene.to_world(outputs.cpu()), torch.from_numpy(targets))
        self.observed.append(torch.stack(errors, dim=1))

    def validation(self, observed: Sequence[list[Tensor]]) -> Validation:
        position, rotation = torch.cat([errors for part in observed for errors in part]).quantile(0.5, dim=0).tolist()
        self.observed = []
        # The product needs no rate of exchange between lengths and degrees.
        return Validation(position * rotation, {"median_position": position, "median_rotation_deg": rotation})


def _distances(poses: Tensor, position: Tensor, rotation: Tensor) -> Tensor:
    """Position and rotation distances (B, N, 2) of outputs (B, N, 3 + R) from (B, 1, 3) and (B, 1, 3, 3)."""
    numbers = poses[..., 3:]
    if numbers.shape[-1] == 4:
        quaternion = roma.rotmat_to_unitquat(rotation)  # q and -q are one rotation
        rotation_distance = torch.minimum((numbers - quaternion).norm(dim=-1), (numbers + quaternion).norm(dim=-1))
    else:
        rotation_distance = (numbers - rotation.flatten(-2)).norm(dim=-1)
    return torch.stack([(poses[..., :3] - position).norm(dim=-1), rotation_distance], dim=-1)
