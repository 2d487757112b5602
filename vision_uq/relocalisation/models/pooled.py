"""The textbook pose regressor on any encoder: average the last map, then two layers."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from vision_uq.encoders.encoder import Encoder, build_encoder
from vision_uq.encoders.settings import EncoderSettings
from vision_uq.relocalisation.models.base import IDENTITY_AS_MATRIX, EncoderPoseNetwork, PoseOutput
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Features


@dataclass
class PooledSettings:
    architecture: str = "pooled"
    pretrained: bool = True
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    width: int = 1024
    # After the hidden layer.
    dropout: float = 0.1

    def build(self, size: tuple[int, int], pretrained: bool) -> "PooledNet":
        return PooledNet(build_encoder(self.encoder, size, pretrained), self.width, self.dropout)


class PooledNet(EncoderPoseNetwork):
    def __init__(self, encoder: Encoder, width: int, p: float) -> None:
        super().__init__(encoder)
        self.regressor = nn.Sequential(
            nn.Linear(self.channels, width), nn.ReLU(), Dropout(p), PoseOutput(width, IDENTITY_AS_MATRIX)
        )

    def head(self, features: Features) -> Tensor:
        return self.regressor(self.deepest_map(features).mean(dim=(2, 3)))

    def training_outputs(self, frozen: Features) -> Features:
        return {"pose": self.head(self.shared(frozen))}
