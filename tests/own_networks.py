"""Networks as users bring them. Each is untrained, and small enough to trace quickly."""

import segmentation_models_pytorch as smp
import torch
from torch import nn
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.segmentation.deeplabv3 import DeepLabHead, DeepLabV3
from torchvision.models.segmentation.fcn import FCNHead

import vision_uq


def tiny(channels=2, p=0.3, stride=2):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(p), nn.Conv2d(8, channels, 1)
    )


def unet():
    net = smp.Unet("resnet18", encoder_depth=3, encoder_weights=None, decoder_channels=(16, 8, 8), classes=2)
    return vision_uq.add_dropout(net, after="decoder.blocks.0")


def deeplab():
    """torchvision's, on a small backbone. It returns a dict of `out` and `aux`, and has dropout of its own."""
    layers = nn.Sequential(nn.Conv2d(3, 8, 5, 4, 2), nn.Conv2d(8, 8, 3, 2, 1))
    return DeepLabV3(IntermediateLayerGetter(layers, {"0": "aux", "1": "out"}), DeepLabHead(8, 2, (2,)), FCNHead(8, 2))


def sigmoid():
    return tiny(channels=1, stride=1)


def ensemble():
    return [tiny(p=0) for _ in range(3)]


class Poses(nn.Module):
    """Returns a dict, of which `pose` is x y z qw qx qy qz."""

    def __init__(self, p=0.3):
        super().__init__()
        self.layers = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Dropout(p), nn.Linear(48, 7))

    def forward(self, x):
        pose = self.layers(x)
        return {"pose": pose, "norm": torch.linalg.vector_norm(pose[:, 3:], dim=1)}
