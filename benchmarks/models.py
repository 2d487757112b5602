"""The plain modules that `benchmarks.speed` samples.

Each also has a hand-made split into `trunk` and `head`. Only the floor uses it: the libraries see `forward` alone.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import resnet18, resnet34

from vision_uq.encoders.backbones import conv_block
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Features
from vision_uq.segmentation.settings import SegNetSettings


class PoseNet(nn.Module):
    """ResNet-34 with PoseNet's head: dropout on the pooled features and after a 2048-wide layer."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(*list(resnet34().children())[:-1], nn.Flatten())
        self.regressor = nn.Sequential(
            nn.Dropout(0.5), nn.Linear(512, 2048), nn.ReLU(), nn.Dropout(0.5), nn.Linear(2048, 7)
        )

    def trunk(self, images: Tensor) -> Features:
        return {"pooled": self.encoder(images)}

    def head(self, features: Features) -> Tensor:
        return self.regressor(features["pooled"])

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.trunk(images))


class Segmenter(nn.Module):
    """ResNet-18, dropout after its last block, and a light decoder with skips down to stride 4."""

    def __init__(self, classes: int = 11, width: int = 64) -> None:
        super().__init__()
        net = resnet18()
        first = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1)
        self.blocks = nn.ModuleList([first, net.layer2, net.layer3, net.layer4])
        self.skips = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in (64, 128, 256))
        self.top = nn.Sequential(nn.Dropout(0.5), nn.Conv2d(512, width, 1))
        self.stages = nn.ModuleList(conv_block(width, width, kernel) for kernel in (1, 3, 3))
        self.classifier = nn.Conv2d(width, classes, 1)

    def trunk(self, images: Tensor) -> Features:
        x, maps = images, []
        for block in self.blocks:
            maps.append(x := block(x))
        skips = {f"skip{level}": skip(maps[level]) for level, skip in enumerate(self.skips)}
        return {"deepest": x, **skips}

    def head(self, features: Features) -> Tensor:
        x = self.top(features["deepest"])
        for level, stage in reversed(list(enumerate(self.stages))):
            skip = features[f"skip{level}"]
            x = stage(F.interpolate(x, skip.shape[2:], mode="bilinear") + skip)
        return F.interpolate(self.classifier(x), scale_factor=4, mode="bilinear")

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.trunk(images))


def segnet() -> nn.Module:
    """The published Bayesian SegNet, with torch's own dropout layers, which every library recognises."""
    net = SegNetSettings().build(11, (360, 480), pretrained=False)
    for layers in (net.encoder_dropouts, net.decoder_dropouts):
        for index, layer in enumerate(layers):
            if isinstance(layer, Dropout):
                layers[index] = nn.Dropout(layer.p)
    return net


@dataclass(frozen=True)
class Case:
    title: str
    build: Callable[[], nn.Module]
    size: tuple[int, int]
    classifies: bool
    # The floor on a CPU is the best of these numbers of samples in a pass.
    floor_chunks: tuple[int, ...]
    # How often the contenders take turns.
    rounds: int = 9

    def model(self, device: str) -> nn.Module:
        """The same random weights in every process."""
        torch.manual_seed(0)
        return self.build().to(device).eval()


CASES = {
    "pose": Case("ResNet-34 pose net, 341x256", PoseNet, (256, 341), False, (1000,)),
    "segmenter": Case("ResNet-18 segmenter, 480x360", Segmenter, (360, 480), True, (1, 2, 4)),
    "segnet": Case("Bayesian SegNet, 480x360", segnet, (360, 480), True, (1,), rounds=1),
}
