"""Intervals for a class's area, by conformal prediction on the error relative to the image's own doubt."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import to_device
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.calibration.levels import frames_needed
from vision_uq.segmentation.quality.sums import ClassSums

# An image's doubt counts as at least this share of the class's usual doubt, since a sure model can still be wrong.
_FLOOR, _LEAST = 0.2, 1e-6


@dataclass(frozen=True)
class AreaModel:
    """For each class: the `floors` under its doubt, as shares of the image, and the sorted `errors` in units of doubt.

    Doubt is the samples' deviation if the model is `sampled`, and otherwise the sum of p (1 - p). A frame where the
    class is rightly absent has no error and is left out, or the intervals of a rare class would shrink to nothing.
    """

    frames: int
    sampled: bool
    floors: tuple[float, ...]
    errors: tuple[tuple[float, ...], ...]

    @classmethod
    def fit(cls, sums: ClassSums, true_areas: np.ndarray) -> "AreaModel":
        """From the sums over each frame's labelled pixels, and the true areas (N, C)."""
        sampled = bool(sums.deviation.any())
        pixels, areas = sums.pixels.double().numpy(), sums.area.double().numpy()
        doubt = (sums.deviation if sampled else sums.spread).numpy() / pixels
        floors, errors = [], []
        for index, held in enumerate((true_areas + areas > 0).T):
            floors.append(max(_LEAST, _FLOOR * float(np.median(doubt[held, index]))) if held.any() else _LEAST)
            missed = (abs(true_areas - areas) / pixels)[held, index]
            errors.append(tuple(np.sort(missed / (doubt[held, index] + floors[-1])).tolist()))
        return cls(len(areas), sampled, tuple(floors), tuple(errors))

    def supports(self, level: float) -> bool:
        return self.frames >= frames_needed(level)

    def margins(self, level: float) -> list[float]:
        """For each class, in units of doubt. One that few frames hold gets their largest error."""
        if not self.supports(level):
            raise ConfigError(
                f"Area intervals at level {level} need {frames_needed(level)} calibration frames, and the model has "
                f"{self.frames}. Ask for a lower level, or calibrate on more frames."
            )
        ranks = (min(len(own), math.ceil((len(own) + 1) * level - 1e-9)) for own in self.errors)
        return [own[rank - 1] if own else 0.0 for own, rank in zip(self.errors, ranks, strict=True)]

    def intervals(self, sums: ClassSums, level: float) -> Tensor:
        """(B, C, 2): low and high, in pixels."""
        margins, floors = to_device(torch.tensor([self.margins(level), self.floors]), sums.area.device)
        half = margins * ((sums.deviation if self.sampled else sums.spread) + floors * sums.pixels)
        return torch.stack([(sums.area - half).clamp_min(0), torch.minimum(sums.area + half, sums.pixels)], dim=2)
