"""Thin dark and bright lines, such as cracks and scratches. A hairline changes its patch's embedding too little."""

import math
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.runtime.devices import computing_in, to_device

_DIRECTIONS = 8
# In pixels of the network's input: a line's least length, and how far to each side it is compared.
_LENGTH, _REACH = 15, 2
# Added to the grey level, so that the noise in shadows does not pass for contrast.
_SHADOW = 0.04


def line_contrast(photos: Tensor) -> Tensor:
    """(B, 2, H, W): how much darker, and how much brighter, the best line through each pixel is than both its sides.

    The photos are RGB (B, 3, H, W) in [0, 1]. Contrast is the logarithm of a ratio of grey levels, so it does not
    depend on the exposure. An edge, which differs from one side only, has none.
    """
    height, width = photos.shape[2:]
    grey = (photos.mean(dim=1, keepdim=True) + _SHADOW).log()
    padded = F.pad(grey, [_REACH] * 4, "replicate")

    def rise(down: int, across: int) -> Tensor:
        top, left = _REACH + down, _REACH + across
        return padded[:, :, top : top + height, left : left + width] - grey

    sideways = [_step(direction + _DIRECTIONS // 2, _REACH) for direction in range(_DIRECTIONS)]
    one_side = torch.cat([rise(down, across) for down, across in sideways], dim=1)
    other_side = torch.cat([rise(-down, -across) for down, across in sideways], dim=1)
    darker = torch.minimum(one_side, other_side)
    brighter = -torch.maximum(one_side, other_side)

    kernels = to_device(torch.tensor(_line_kernels().tolist()), photos.device)
    with computing_in(torch.float32, photos.device):
        # On a CPU, a convolution that does this much padding itself is several times slower.
        along = [F.conv2d(F.pad(x, [_LENGTH // 2] * 4), kernels, groups=_DIRECTIONS) for x in (darker, brighter)]
    return torch.stack([x.amax(dim=1) for x in along], dim=1).clamp_min(0.0)


def _step(direction: int, distance: int) -> tuple[int, int]:
    """The whole pixels down and across that lie about this far in one of the directions."""
    angle = math.pi * direction / _DIRECTIONS
    return round(distance * math.sin(angle)), round(distance * math.cos(angle))


def _line_kernels() -> np.ndarray:
    """(directions, 1, length, length): the mean along a line through the centre."""
    kernels = np.zeros((_DIRECTIONS, 1, _LENGTH, _LENGTH))
    half = _LENGTH // 2
    for direction, distance in product(range(_DIRECTIONS), range(-half, half + 1)):
        down, across = _step(direction, distance)
        kernels[direction, 0, half + down, half + across] += 1 / _LENGTH
    return kernels
