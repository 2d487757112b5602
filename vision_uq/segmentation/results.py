"""What a Segmenter returns."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np
from torch import Tensor

from vision_uq.drawing.colours import Colour, heat_map
from vision_uq.drawing.overlays import blend_labels, panel
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.calibration import SegmentationCalibration

MEASURES = {"entropy": "entropy (nats)", "mutual_information": "mutual information (nats)", "variance": "variance"}
# The standard deviation of the blur in `regional_information`, as a share of the short side: 8 pixels of 360.
REGION = 1 / 45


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

    @property
    def score(self) -> Tensor:
        return self.entropy.mean(dim=(1, 2)) / math.log(self.probabilities.shape[1])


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
    calibration: SegmentationCalibration | None = field(default=None, repr=False)

    @property
    def score(self) -> float:
        """For the whole image, in [0, 1] and higher for less sure: the mean entropy, as a share of the largest."""
        return float(self.entropy.mean()) / math.log(len(self.classes))

    @property
    def regional_information(self) -> np.ndarray:
        """The mutual information averaged around each pixel, (H, W) in nats. It is for finding unknown things.

        Every edge between known classes is a thin unsure line. The blur fades those, and leaves unsure areas.
        """
        return cv2.GaussianBlur(self.mutual_information, (0, 0), REGION * min(self.labels.shape))

    def prediction_set(self, level: float = 0.95, by_class: bool = False) -> np.ndarray:
        """The classes that each pixel may be: boolean (C, H, W). A set always holds the pixel's label.

        On average over images that are like the calibration frames, at least `level` of an image's pixels have their
        true class in their set. With `by_class`, that holds for the pixels of each class, which protects rare ones.
        It does not hold for each pixel, nor for each image. Too few calibration frames for `level` is an error.
        """
        thresholds = self._calibration().set_thresholds(level, self.classes, by_class)
        sets = self.raw_probabilities >= thresholds[:, None, None]
        np.put_along_axis(sets, self.labels[None], True, axis=0)
        return sets

    def abstain(self, error_rate: float = 0.02) -> np.ndarray:
        """The pixels to distrust, boolean (H, W), so that about `error_rate` of the others are wrong.

        That was the rate over the calibration frames. It is an estimate, without the guarantee that sets have.
        """
        return self.raw_probabilities.max(axis=0) < np.float64(self._calibration().keep_threshold(error_rate))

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

    def _calibration(self) -> SegmentationCalibration:
        if self.calibration is None:
            raise ConfigError("The model holds no calibration. Run vision-uq calibrate, or call its calibrate().")
        return self.calibration
