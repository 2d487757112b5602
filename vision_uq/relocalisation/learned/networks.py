"""What pose networks have in common."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.core.network import Network
from vision_uq.encoders.encoder import build_encoder
from vision_uq.encoders.settings import EncoderSettings
from vision_uq.runtime.devices import computing_in
from vision_uq.sampling.sampler import Features


class PoseNetwork(Network):
    """`head` gives (B, 3 + R): the position in the scene's normalised frame, then the camera-to-world rotation.

    The rotation is a quaternion x y z w (R = 4) or a matrix row by row (R = 9), and need not be normalised.
    `training_outputs` holds that as `pose`, and may hold `auxiliary` (B, A, 3 + R) and `votes` (B, N, 3 + R + 2).
    """


class EncoderPoseNetwork(PoseNetwork):
    """A pose network on the deepest map of a configurable encoder."""

    def __init__(self, encoder: EncoderSettings, size: tuple[int, int], pretrained: bool) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder, size, pretrained)
        self.channels = self.encoder.channels[self.encoder.deepest]

    @property
    def has_frozen_part(self) -> bool:
        return self.encoder.has_frozen_part

    def frozen(self, images: Tensor) -> Features:
        return self.encoder.frozen(images)

    def shared(self, features: Features) -> Features:
        return self.encoder.shared(features)

    def deepest_map(self, features: Features) -> Tensor:
        """(B, C, h, w), from the trunk's features."""
        return self.encoder.sampled(features)[self.encoder.deepest]

    def describe(self, features: Features) -> Tensor:
        return pool_descriptor(self.deepest_map(features))

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.encoder.parameters())


class PoseOutput(nn.Linear):
    """The last layer. It computes in float32 under any autocast: 16 bits would round positions by centimetres."""

    def __init__(self, inputs: int, start: list[float]) -> None:
        super().__init__(inputs, len(start))
        nn.init.normal_(self.weight, std=0.1 / inputs**0.5)
        self.bias.data.copy_(torch.tensor(start))

    def forward(self, x: Tensor) -> Tensor:
        with computing_in(torch.float32, x.device):
            return super().forward(x.float())


IDENTITY_AS_QUATERNION = [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]
IDENTITY_AS_MATRIX = [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]


def pool_descriptor(feature_map: Tensor) -> Tensor:
    """Averages over the four quarters of a map (B, C, h, w), as one unit vector (B, 4 C)."""
    # MPS has adaptive pooling only for even sides. Where a side is odd, both halves hold its middle.
    rows, columns = ((slice(-(-side // 2)), slice(side // 2, None)) for side in feature_map.shape[2:])
    quarters = [feature_map[:, :, down, across].float().mean(dim=(2, 3)) for down in rows for across in columns]
    return F.normalize(torch.stack(quarters, dim=2).flatten(1), dim=1)
