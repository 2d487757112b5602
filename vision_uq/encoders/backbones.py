"""Backbones as named blocks, each from one feature map (B, C, h, w) to the next."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.runtime.errors import ConfigError

# The commits of the model hub that these weights were tested at. Other weights come from their main branch.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-with-registers-small": "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/convnext_tiny.fb_in22k": "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
}


@dataclass(frozen=True)
class Backbone:
    blocks: dict[str, nn.Module]
    channels: dict[str, int]
    strides: dict[str, int]
    # Turns a block's output into a feature map, where it is not one already.
    as_map: Callable[[Tensor], Tensor] = field(default_factory=nn.Identity)
    # A block whose map tells strange things from familiar ones better than the last block's does.
    embedded: str | None = None


@contextmanager
def downloading(weights: str, offline: str = "train from scratch with model.pretrained=false") -> Iterator[None]:
    """Turn a failure to fetch pretrained weights into a message with the cure, and with the `offline` one."""
    try:
        yield
    except Exception as error:  # the hub's HTTP library has errors of its own, and differs between its releases
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 160)
        raise ConfigError(
            f"Could not get the pretrained weights of {weights} ({cause}). Connect to the internet once, through a "
            f"proxy that allows the download if you use one, or {offline}."
        ) from error


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, relu: bool = True) -> nn.Sequential:
    """Convolution, batch norm and ReLU, keeping the size apart from the stride."""
    layers = [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]
    return nn.Sequential(*layers, *([nn.ReLU(inplace=True)] if relu else []))


class FoldingBlock(nn.Sequential):
    """A `conv_block` that in evaluation folds its batch norm into the weights, which spares a pass over the map."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, relu: bool = True) -> None:
        super().__init__(*conv_block(inputs, outputs, kernel, relu=relu))

    def forward(self, x: Tensor) -> Tensor:
        convolution, norm, *relu = cast(Iterable[Any], self)
        if norm.training:
            return super().forward(x)
        gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        weight = convolution.weight * gain[:, None, None, None]
        bias = norm.bias - norm.running_mean * gain
        x = F.conv2d(x, weight, bias, padding=convolution.padding)
        return x.relu_() if relu else x


def small_cnn() -> Backbone:
    """A 0.3 M-parameter network that trains from scratch in a minute. Blocks: `stem`, `layer1` to `layer3`."""
    blocks: dict[str, nn.Module] = {"stem": conv_block(3, 16, stride=2)}
    channels = {"stem": 16, "layer1": 32, "layer2": 64, "layer3": 96}
    for (_, inputs), (name, outputs) in zip(channels.items(), list(channels.items())[1:], strict=False):
        blocks[name] = nn.Sequential(conv_block(inputs, outputs, stride=2), conv_block(outputs, outputs))
    return Backbone(blocks, channels, {name: 2 ** (index + 1) for index, name in enumerate(blocks)})
