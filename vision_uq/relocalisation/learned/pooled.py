"""The textbook pose regressor on any encoder: average the last map, then two layers."""

from torch import Tensor, nn

from vision_uq.encoders.settings import EncoderSettings
from vision_uq.relocalisation.learned.networks import IDENTITY_AS_MATRIX, EncoderPoseNetwork, PoseOutput
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Features


class PooledNet(EncoderPoseNetwork):
    def __init__(self, encoder: EncoderSettings, size: tuple[int, int], pretrained: bool, width: int, p: float) -> None:
        super().__init__(encoder, size, pretrained)
        self.regressor = nn.Sequential(
            nn.Linear(self.channels, width), nn.ReLU(), Dropout(p), PoseOutput(width, IDENTITY_AS_MATRIX)
        )

    def head(self, features: Features) -> Tensor:
        return self.regressor(self.deepest_map(features).mean(dim=(2, 3)))

    def training_outputs(self, frozen: Features) -> Features:
        return {"pose": self.head(self.shared(frozen))}
