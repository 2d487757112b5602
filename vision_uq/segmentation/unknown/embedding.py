"""What a network sees in each patch of a photo, as one unit vector."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The sides of a patch, in the input's pixels. Finer maps are pooled, and coarser ones describe the whole photo.
SMALLEST_PATCH, LARGEST_PATCH = 8, 64


def as_embedding(maps: Sequence[Tensor], size: Sequence[int], lengths: bool = True) -> Tensor:
    """Float32 (B, D, h, w), from feature maps of an input of `size`. Each weighs alike, and the last gives the grid.

    How strongly a convolutional network responds says much, so with `lengths` each vector gets one more entry, the
    photo's mean length, and its direction then tells its own. A transformer's lengths say little.
    """
    last = maps[-1].float()
    step = int(round(SMALLEST_PATCH * last.shape[2] / size[0]))  # noqa: RUF046 (it may be a symbol)
    if step > 1:
        last = F.avg_pool2d(last, step, ceil_mode=True)
    others = [x.float() for x in maps[:-1]]
    others = [
        x if x.shape[2:] == last.shape[2:] else F.interpolate(x, last.shape[2:], mode="bilinear", antialias=True)
        for x in others
    ]
    parts = (_with_mean_length(x) if lengths else x for x in (*others, last))
    return torch.cat([F.normalize(x, dim=1) for x in parts], dim=1) / len(maps) ** 0.5


def _with_mean_length(x: Tensor) -> Tensor:
    lengths = x.square().sum(dim=1, keepdim=True).sqrt()
    return torch.cat([x, lengths.mean(dim=(2, 3), keepdim=True).expand_as(lengths)], dim=1)


class WidestMap(TorchFunctionMode):
    """Finds the feature map with the most channels that a convolution reads, which in most networks is the deepest.

    It watches functions and not modules, so it finds the same `map` in a traced graph as in the module's own code.
    """

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.map = images
        self._size = images.shape[2:]

    @property
    def embedding(self) -> Tensor:
        return as_embedding([self.map], self._size)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").startswith(("conv2d", "conv_transpose2d", "convolution")) and args:
            x = args[0]
            local = x.ndim == 4 and x.shape[0] == self.map.shape[0] and x.shape[2] * LARGEST_PATCH >= self._size[0]
            if local and x.shape[1:3] >= self.map.shape[1:3]:
                self.map = x
        return func(*args, **(kwargs or {}))
