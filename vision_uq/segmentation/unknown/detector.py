"""The unknown map and a photo's novelty, from the distance between its patches and the prototypes."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.core.prototypes import Prototypes
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.runtime.devices import computing_in, to_device
from vision_uq.sampling.results import Classification
from vision_uq.sampling.scaling import scale_maps
from vision_uq.segmentation.unknown.content import Content, content_of
from vision_uq.segmentation.unknown.limits import BLANK_NOVELTY, MapWeights
from vision_uq.segmentation.unknown.smoothing import Affinity, sharpen

# The weight of RGB in [0, 1] in the guide, beside the roots of the probabilities.
_COLOUR_GAIN = 2.0
# The map has about one value for this many of the input's pixels along a side.
_STRIDE = 3.5


@dataclass(frozen=True, eq=False)
class Detector:
    """The fields are as in `UnknownCalibration`. `preprocessing` is the model's."""

    prototypes: Prototypes
    bandwidth: float
    unit: float
    least_content: Content
    weights: MapWeights
    preprocessing: Preprocessing


class Sighting:
    """What a detector makes of images (B, 3, H, W) before any sample, given the network's `inputs` and `embedding`.

    `novelty` (B,) is the mean distance of a photo's patches.
    """

    def __init__(self, detector: Detector, images: Tensor, inputs: Tensor, embedding: Tensor) -> None:
        grid, patches = embedding.shape[2:], embedding.permute(0, 2, 3, 1).contiguous()
        self._unit, self._weights = detector.unit, detector.weights
        self._factor = max(2, round(inputs.shape[2] / grid[0] / _STRIDE))
        least, std = to_device(torch.tensor([detector.least_content, detector.preprocessing.std]), images.device)
        with computing_in(torch.float32, images.device):
            self._distance = detector.prototypes.distance(patches, detector.bandwidth)
            self._affinity = Affinity(patches, detector.bandwidth)
        size = (grid[0] * self._factor, grid[1] * self._factor)
        self._colours = F.interpolate(inputs, size, mode="bilinear", antialias=True) * (
            _COLOUR_GAIN * std[:, None, None]
        )
        self.novelty = self._distance.mean(dim=(1, 2)).where((content_of(images) >= least).all(dim=1), BLANK_NOVELTY)

    def unknown(self, found: Classification, size: tuple[int, ...]) -> Tensor:
        """The map (B, *size), given the samples' statistics."""
        fine, most = self._colours.shape[2:], math.log(found.probabilities.shape[1])
        entropy, information = (scale_maps(x[:, None], fine) / most for x in (found.entropy, found.mutual_information))
        weights = self._weights
        doubt = F.avg_pool2d(weights.entropy * entropy + weights.information * information.sqrt(), self._factor)[:, 0]
        with computing_in(torch.float32, doubt.device):
            distance, doubt = self._affinity.spread(torch.stack([self._distance, doubt], dim=3)).unbind(3)
        guide = torch.cat([scale_maps(found.probabilities, fine).sqrt(), self._colours], dim=1)
        strange = distance * (1 + doubt) / self._unit
        strange = (strange - weights.scene * strange.mean(dim=(1, 2), keepdim=True)).clamp_min(0)
        return scale_maps(sharpen(strange, guide)[:, None], size)[:, 0]
