"""The unknown map and a photo's novelty, from the distance between its patches and the prototypes."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.runtime.devices import computing_in, to_device
from vision_uq.sampling.results import Classification
from vision_uq.sampling.scaling import scale_maps
from vision_uq.segmentation.unknown.content import Content, content_of
from vision_uq.segmentation.unknown.limits import BLANK_NOVELTY, MapWeights
from vision_uq.segmentation.unknown.prototypes import Prototypes
from vision_uq.segmentation.unknown.smoothing import Affinity, by_patch, sharpen

# The weight of RGB in [0, 1] in the guide, beside the roots of the probabilities.
_COLOUR_GAIN = 2.0
# The map has about one value for this many of the input's pixels along a side.
_STRIDE = 3.5


@dataclass(frozen=True, eq=False)
class Detector:
    """The fields are as in `UnknownCalibration`. `std` is what the model's preprocessing divides the colours by."""

    prototypes: Prototypes
    bandwidth: float
    unit: float
    least_content: Content
    weights: MapWeights
    std: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class PatchDistances:
    """What a detector finds before any sample: each patch's `distance` (B, h, w), and their mean, the `novelty` (B,).

    `colours` (B, 3, f h, f w) are the photos at the size of the unknown map.
    """

    detector: Detector
    distance: Tensor
    novelty: Tensor
    affinity: Affinity
    colours: Tensor

    @classmethod
    def of(cls, detector: Detector, images: Tensor, inputs: Tensor, embedding: Tensor) -> "PatchDistances":
        """From RGB images (B, 3, H, W), the network's `inputs` for them, and its `embedding` (B, D, h, w)."""
        patches = embedding.permute(0, 2, 3, 1).contiguous()
        with computing_in(torch.float32, images.device):
            distance = detector.prototypes.distance(patches, detector.bandwidth)
            affinity = Affinity(patches, detector.bandwidth)
        limits = to_device(torch.tensor([*detector.least_content, *detector.std]), images.device)
        least_content, std = limits.split([3, len(detector.std)])
        blank = ~(content_of(images) >= least_content).all(dim=1)
        novelty = distance.mean(dim=(1, 2)).masked_fill(blank, BLANK_NOVELTY)
        height, width = embedding.shape[2:]
        factor: Any = torch.sym_max(2, round(inputs.shape[2] / height / _STRIDE))
        colours = F.interpolate(inputs, (height * factor, width * factor), mode="bilinear", antialias=True)
        return cls(detector, distance, novelty, affinity, colours * (_COLOUR_GAIN * std[:, None, None]))

    def unknown_map(self, statistics: Classification) -> Tensor:
        """(B, f h, f w), given the samples' statistics."""
        size, weights = self.colours.shape[2:], self.detector.weights
        largest_entropy = math.log(statistics.probabilities.shape[1])
        entropy = scale_maps(statistics.entropy, size) / largest_entropy
        information = scale_maps(statistics.mutual_information, size) / largest_entropy
        pixel_doubt = weights.entropy * entropy + weights.information * information.sqrt()
        doubt = by_patch(pixel_doubt[:, None], self.distance.shape[1:]).mean(dim=2)[:, 0]
        with computing_in(torch.float32, doubt.device):
            distance, doubt = self.affinity.spread(torch.stack([self.distance, doubt], dim=3)).unbind(3)
        strangeness = distance * (1 + doubt) / self.detector.unit
        above_scene = (strangeness - weights.scene * strangeness.mean(dim=(1, 2), keepdim=True)).clamp_min(0)
        guide = torch.cat([scale_maps(statistics.probabilities, size).sqrt(), self.colours], dim=1)
        return sharpen(above_scene, guide)
