"""The test of a calibration's premise: how much harder than its frames a photo is, and whether it has seen the like.

A photo's *distance* is how far its patches lie from those of the calibration frames, and its *doubt* is the mean of one
minus its pixels' top probability. Together they give its *difficulty*: but for a constant, the logarithm of its
expected error rate.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import computing_in, to_device
from vision_uq.segmentation.unknown.content import Content
from vision_uq.segmentation.unknown.prototypes import Prototypes

# Doubt below this tells no more.
LEAST_DOUBT = 1e-3
# No difficulty is this far from 0.
_FAR = 1e4


def doubt_of(confidence: Tensor) -> Tensor:
    """(B,), from the pixels' raw top probabilities (B, H, W)."""
    return (1 - confidence).mean(dim=2).mean(dim=1)  # by rows, or a runtime that adds in order would lose small terms


@dataclass(frozen=True, eq=False)
class Reference:
    """What the calibration frames look like. Unlike the prototypes of novelty, only calibrating changes these."""

    prototypes: Prototypes
    bandwidth: float

    def __call__(self, patches: Tensor) -> Tensor:
        """The distance (B,) of photos, from unit vectors (B, N, D) of their patches."""
        with computing_in(torch.float32, patches.device):
            return self.prototypes.distance(patches, self.bandwidth).mean(dim=1)


@dataclass(frozen=True)
class Difficulty:
    """A photo's difficulty is `distance` times its distance, plus `doubt` times the logarithm of its doubt."""

    distance: float
    doubt: float

    def __call__(self, distance: Tensor, doubt: Tensor) -> Tensor:
        return self.distance * distance + self.doubt * (doubt + LEAST_DOUBT).log()


@dataclass(frozen=True)
class Premise:
    """The photos that a calibration holds for.

    Attributes:
        bandwidth: That of the `Reference`. It is None where the model has none, and every distance is 0.
        stages: The rising difficulties that thresholds were fitted at. The first is that of the calibration frames.
        most_distance: Past this distance, a photo is outside the calibration.
        most_difficulty: So it is past this difficulty.
        least_content: And so it is if it shows less than this, as a blank frame does.
    """

    bandwidth: float | None
    difficulty: Difficulty
    stages: tuple[float, ...]
    most_distance: float
    most_difficulty: float
    least_content: Content

    def place(self, distance: Tensor, doubt: Tensor, content: Tensor) -> tuple[Tensor, Tensor]:
        """From the photos' distance (B,), doubt (B,) and `content_of` (B, 3).

        Returns:
            Whether each is within the calibration (B,), and the weights (B, stages) that interpolate between stages.
        """
        difficulty = self.difficulty(distance, doubt)
        shows_something = (content >= to_device(torch.tensor(self.least_content), content.device)).all(dim=1)
        within = shows_something & (distance <= self.most_distance) & (difficulty <= self.most_difficulty)

        # Ramp k rises from 0 to 1 between stages k - 1 and k. The first is always 1, and the last always 0.
        starts = [-_FAR, *self.stages[:-1], _FAR]
        widths = [1.0, *np.diff(self.stages).tolist(), 1.0]
        start, width = to_device(torch.tensor([starts, widths]), distance.device)
        ramps = ((difficulty[:, None] - start) / width).clamp(0.0, 1.0)
        return within, ramps[:, :-1] - ramps[:, 1:]
