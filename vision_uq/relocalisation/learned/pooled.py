"""The textbook pose regressor on any encoder: average the last map, then two layers."""

from torch import Tensor, nn

from vision_uq.relocalisation.learned.networks import IDENTITY_AS_MATRIX, EncoderPoseNetwork, PoseOutput
from vision_uq.relocalisation.settings import PooledSettings
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Features


class PooledNet(EncoderPoseNetwork):
    def __init__(self, settings: PooledSettings, size: tuple[int, int], pretrained: bool) -> None:
        super().__init__(settings.encoder, size, pretrained)
        width, p = settings.width, settings.dropout
        self.regressor = nn.Sequential(
            nn.Linear(self.channels, width), nn.ReLU(), Dropout(p), PoseOutput(width, IDENTITY_AS_MATRIX)
        )

    def head(self, features: Features) -> Tensor:
        return self.regressor(self.deepest_map(features).mean(dim=(2, 3)))

    def training_outputs(self, frozen: Features) -> Features:
        return {"pose": self.head(self.shared(frozen))}
