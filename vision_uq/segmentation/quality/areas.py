"""Intervals for a class's area, by conformal prediction on the error relative to the image's own doubt."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import to_device
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.calibration.levels import frames_needed
from vision_uq.segmentation.quality.sums import ClassSums

# An image's doubt counts as at least this share of the class's usual doubt, since a sure model can still be wrong.
_FLOOR, _LEAST = 0.2, 1e-6
# This margin covers any image, however little doubt there is.
_WIDEST = 2 / _LEAST


@dataclass(frozen=True)
class AreaModel:
    """For each class: the `floors` under its doubt, as shares of the image, and sorted errors in units of doubt.

    Doubt is the samples' deviation if the model is `sampled`, and otherwise the sum of p (1 - p). `errors` come from
    the frames that hold the class, and `invented` from those where it was only predicted. A frame where the class is
    rightly absent is left out, or the intervals of a rare class would shrink to nothing. A group gives one error.
    """

    frames: int
    sampled: bool
    floors: tuple[float, ...]
    errors: tuple[tuple[float, ...], ...]
    invented: tuple[tuple[float, ...], ...]

    @classmethod
    def fit(cls, sums: ClassSums, true_areas: np.ndarray, groups: np.ndarray) -> "AreaModel":
        """From the sums over each frame's labelled pixels, the true areas (N, C), and the frames' groups (N,)."""
        sampled = bool(sums.deviation.any())
        doubt = ((sums.deviation if sampled else sums.spread) / sums.pixels).double().numpy()
        present = true_areas > 0
        relevant = present | (sums.area > 0).numpy()
        usual = [np.median(own[chosen]) if chosen.any() else 0 for own, chosen in zip(doubt.T, relevant.T, strict=True)]
        floors = tuple(max(_LEAST, _FLOOR * float(x)) for x in usual)
        model = cls(len(np.unique(groups)), sampled, floors, (), ())
        errors = model.errors_of(sums, true_areas)

        def one_a_group(chosen: np.ndarray) -> tuple[tuple[float, ...], ...]:
            by_class = (
                own[rows][np.unique(groups[rows], return_index=True)[1]]
                for own, rows in zip(errors.T, chosen.T, strict=True)
            )
            return tuple(tuple(np.sort(own).tolist()) for own in by_class)

        return replace(model, errors=one_a_group(present), invented=one_a_group(relevant & ~present))

    def errors_of(self, sums: ClassSums, true_areas: np.ndarray) -> np.ndarray:
        """(N, C): how far each predicted area is off, in units of doubt."""
        return abs(true_areas - sums.area.double().numpy()) / self._doubt(sums).double().numpy()

    def supports(self, level: float) -> bool:
        return self.frames >= frames_needed(level)

    def require(self, level: float) -> None:
        """It is an error if there were too few calibration frames for this level."""
        if not self.supports(level):
            raise ConfigError(
                f"Area intervals at level {level} need {frames_needed(level)} calibration frames, and the model has "
                f"{self.frames}. Ask for a lower level, or calibrate on more frames."
            )

    def margins(self, level: float) -> np.ndarray:
        """(C,), in units of doubt. That of a class which too few frames hold is infinite.

        A margin holds among the photos with the class, and also among those where it is true or predicted.
        """
        pairs = zip(self.errors, self.invented, strict=True)
        return np.array([max(_conformal(own, level), _conformal(own + invented, level)) for own, invented in pairs])

    def intervals(self, sums: ClassSums, level: float, gain: Tensor) -> Tensor:
        """(B, C, 2): low and high, in pixels. Each photo's margins are multiplied by its `gain` (B,)."""
        self.require(level)
        margins = to_device(torch.tensor(self.margins(level).clip(max=_WIDEST).tolist()), sums.area.device)
        half = gain[:, None] * margins * self._doubt(sums)
        return torch.stack([(sums.area - half).clamp_min(0), torch.minimum(sums.area + half, sums.pixels)], dim=2)

    def _doubt(self, sums: ClassSums) -> Tensor:
        """(B, C), in pixels."""
        floors = to_device(torch.tensor(self.floors), sums.area.device)
        return (sums.deviation if self.sampled else sums.spread) + floors * sums.pixels


def _conformal(errors: tuple[float, ...], level: float) -> float:
    rank = math.ceil((len(errors) + 1) * level - 1e-9)
    return sorted(errors)[rank - 1] if rank <= len(errors) else math.inf
