"""What a Segmenter returns."""

import math
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from vision_uq.drawing.colours import Colour, heat_map
from vision_uq.drawing.overlays import blend_labels, panel
from vision_uq.errors import ConfigError

MEASURES = {"entropy": "entropy (nats)", "mutual_information": "mutual information (nats)", "variance": "variance"}


def measure_maximum(measure: str, classes: int) -> float:
    """The top of a measure's heat scale. It depends on the number of classes alone, so frames can be compared.

    Entropy's is its largest possible value. The model's share is far smaller, so the other two end at a quarter of
    theirs, and saturate above it.
    """
    if measure not in MEASURES:
        raise ConfigError(f"Unknown uncertainty measure '{measure}'. Choose from: {', '.join(MEASURES)}.")
    largest = (classes - 1) / classes**2 if measure == "variance" else math.log(classes)
    return largest if measure == "entropy" else largest / 4


@dataclass(frozen=True, eq=False)
class SegmentationBatch:
    """The fields of `Segmentation` as tensors on the model's device, with the batch first."""

    labels: Tensor
    probabilities: Tensor
    raw_probabilities: Tensor
    entropy: Tensor
    mutual_information: Tensor
    variance: Tensor
    samples: int


@dataclass(frozen=True, eq=False)
class Segmentation:
    """One image's result, at the image's own size.

    `labels` (H, W) index `classes`. `probabilities` (C, H, W) are calibrated where the model holds a calibration;
    `raw_probabilities`, the samples' mean, never are. `entropy` (total uncertainty) and `mutual_information` (the
    model's share) are (H, W), in nats. `variance` (H, W) is that of the probabilities, averaged over classes.
    """

    labels: np.ndarray = field(repr=False)
    probabilities: np.ndarray = field(repr=False)
    raw_probabilities: np.ndarray = field(repr=False)
    entropy: np.ndarray = field(repr=False)
    mutual_information: np.ndarray = field(repr=False)
    variance: np.ndarray = field(repr=False)
    samples: int
    image: np.ndarray = field(repr=False)
    classes: tuple[str, ...]
    colours: tuple[Colour, ...] = field(repr=False)

    def overlay(self) -> np.ndarray:
        """The labels' colours over the photo: RGB uint8 (H, W, 3)."""
        return blend_labels(self.image, self.labels, self.colours)

    def heat_map(self, measure: str = "entropy") -> np.ndarray:
        """One of the uncertainty maps as RGB uint8 (H, W, 3), on a scale that is the same for every image."""
        maximum = measure_maximum(measure, len(self.classes))
        return heat_map(getattr(self, measure), maximum)

    def panel(self, measure: str = "entropy") -> np.ndarray:
        """Photo, labels and heat map side by side, with legend and colour bar: RGB uint8."""
        maximum = measure_maximum(measure, len(self.classes))
        tiles = {"photo": self.image, "labels": self.overlay(), MEASURES[measure]: self.heat_map(measure)}
        return panel(tiles, self.classes, self.colours, maximum)
