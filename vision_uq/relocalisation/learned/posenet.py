"""Bayesian PoseNet (Kendall and Cipolla, arXiv 1509.05909), on torchvision's GoogLeNet."""

import torch
from torch import Tensor, nn

from vision_uq.encoders.backbones import downloading
from vision_uq.relocalisation.learned.networks import IDENTITY_AS_QUATERNION, PoseNetwork, PoseOutput, pool_descriptor
from vision_uq.runtime.errors import ConfigError
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Features

# The auxiliary heads read the ends of the first two parts: the third and the sixth inception block.
_PARTS = (
    ("conv1", "maxpool1", "conv2", "conv3", "maxpool2", "inception3a", "inception3b", "maxpool3", "inception4a"),
    ("inception4b", "inception4c", "inception4d"),
    ("inception4e", "maxpool4", "inception5a", "inception5b"),
)


class PoseNet(PoseNetwork):
    """Dropout follows the ninth inception block and a 2048-wide layer. Two auxiliary heads help in training only."""

    def __init__(self, size: tuple[int, int], p: float, pretrained: bool) -> None:
        from torchvision.models import GoogLeNet, googlenet

        if min(size) < 96:
            raise ConfigError(f"PoseNet needs an input of at least 96 pixels a side, not {size}.")
        super().__init__()
        with downloading("GoogLeNet"):
            net = googlenet(weights="IMAGENET1K_V1") if pretrained else GoogLeNet(aux_logits=False, init_weights=False)
        self.parts = nn.ModuleList(nn.Sequential(*map(net.get_submodule, names)) for names in _PARTS)
        self.auxiliary = nn.ModuleList(_auxiliary_head(channels) for channels in (512, 528))
        self.regressor = nn.Sequential(
            Dropout(p),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(1024, 2048),
            nn.ReLU(),
            Dropout(p),
            PoseOutput(2048, IDENTITY_AS_QUATERNION),
        )

    @property
    def has_dropout(self) -> bool:
        """That of the auxiliary heads is never sampled."""
        return any(isinstance(layer, Dropout) and layer.p > 0 for layer in self.regressor)

    def shared(self, features: Features) -> Features:
        return {"inception9": self._maps(features["images"])[-1]}

    def head(self, features: Features) -> Tensor:
        return self.regressor(features["inception9"])

    def training_outputs(self, frozen: Features) -> Features:
        *middle, last = self._maps(frozen["images"])
        auxiliary = [head(x) for head, x in zip(self.auxiliary, middle, strict=True)]
        return {"pose": self.regressor(last), "auxiliary": torch.stack(auxiliary, dim=1)}

    def describe(self, features: Features) -> Tensor:
        return pool_descriptor(features["inception9"])

    def _maps(self, images: Tensor) -> list[Tensor]:
        # torchvision's weights expect pixels in [-1, 1], not ImageNet's normalisation.
        channels = zip(images.unbind(1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), strict=True)
        x = torch.stack([2 * (channel * std + mean) - 1 for channel, mean, std in channels], dim=-1).permute(0, 3, 1, 2)
        return [x := part(x) for part in self.parts]


def _auxiliary_head(channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.AvgPool2d(5, stride=3),
        nn.AdaptiveAvgPool2d(4),  # changes nothing at the published 224 pixels
        nn.Conv2d(channels, 128, 1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(128 * 4 * 4, 1024),
        nn.ReLU(),
        Dropout(0.7),
        PoseOutput(1024, IDENTITY_AS_QUATERNION),
    )
