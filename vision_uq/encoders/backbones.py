"""Backbones as named blocks, each from one feature map (B, C, h, w) to the next."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.runtime.errors import ConfigError


@dataclass(frozen=True)
class Backbone:
    blocks: dict[str, nn.Module]
    channels: dict[str, int]
    strides: dict[str, int]
    # Turns a block's output into a feature map, where it is not one already.
    as_map: Callable[[Tensor], Tensor] = field(default=lambda x: x)
    # A block whose map tells strange things from familiar ones better than the last block's does.
    embedded: str | None = None


@contextmanager
def downloading(weights: str) -> Iterator[None]:
    """Turn a failure to fetch pretrained weights into a message with the cure."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise ConfigError(
            f"Could not get the pretrained weights of {weights} ({type(error).__name__}). Connect to the internet "
            "once, or train from scratch with model.pretrained=false."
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
        weight, bias = convolution.weight * gain[:, None, None, None], norm.bias - norm.running_mean * gain
        x = F.conv2d(x, weight, bias, padding=convolution.padding)
        return x.relu_() if relu else x


def small_cnn() -> Backbone:
    """A 0.3 M-parameter network that trains from scratch in a minute. Blocks: `stem`, `layer1` to `layer3`."""
    blocks: dict[str, nn.Module] = {"stem": conv_block(3, 16, stride=2)}
    channels = {"stem": 16, "layer1": 32, "layer2": 64, "layer3": 96}
    for (_, inputs), (name, outputs) in zip(channels.items(), list(channels.items())[1:], strict=False):
        blocks[name] = nn.Sequential(conv_block(inputs, outputs, stride=2), conv_block(outputs, outputs))
    return Backbone(blocks, channels, {name: 2 ** (index + 1) for index, name in enumerate(blocks)})
