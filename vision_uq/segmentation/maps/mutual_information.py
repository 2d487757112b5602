"""The mutual information between the label and the weights: the model's share of the entropy."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.segmentation.maps.kinds import SampledMap

# The standard deviation of the blur in `regional`, as a share of the short side: 8 pixels of 360.
REGION = 1 / 45

MAP = SampledMap(
    name="mutual_information",
    title="mutual information",
    unit="nats",
    maximum=lambda classes: math.log(classes) / 4,  # it seldom comes near its bound
    compute=lambda given: given.statistics.mutual_information,
)


def regional(information: Tensor) -> Tensor:
    """Maps (B, H, W) under a Gaussian blur, which fades the thin unsure lines between known classes."""
    sigma = REGION * min(information.shape[1:])
    radius = round(8 * sigma + 1) // 2
    weights = torch.softmax(-((torch.arange(-radius, radius + 1) / sigma) ** 2) / 2, dim=0).tolist()
    padded = F.pad(information[:, None], [radius] * 4, "reflect")[:, 0]
    for axis in (1, 2):
        length = information.shape[axis]
        blurred = weights[0] * padded.narrow(axis, 0, length)
        for start, weight in enumerate(weights[1:], start=1):
            blurred.add_(padded.narrow(axis, start, length), alpha=weight)
        padded = blurred
    return padded
