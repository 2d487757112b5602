"""The test of a calibration's premise: how much harder than its frames a photo is, and whether it has seen the like.

Three things tell. A photo's *distance* is how far its patches lie from those of the calibration frames. Its *doubt* is
the mean of one minus its pixels' top probability. Its *oddness* is how far its brightness, contrast and roughness lie
outside those frames' range, which a small network's features may not show. Together they give its *difficulty*: but for
a constant, the logarithm of its expected error rate.

Spoilt copies show only a few of the ways in which a photo can change. So a photo that looks unlike the calibration
frames in any way gets a *caution* on top, in case the model errs there without showing it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import computing_in, to_device
from vision_uq.segmentation.calibration.looks import LookRange, with_own_texture
from vision_uq.segmentation.unknown.content import Content, content_of, pixel_mean
from vision_uq.segmentation.unknown.prototypes import Prototypes

# Doubt below this tells no more.
_LEAST_DOUBT = 1e-3
# Oddness goes by the first of the looks: brightness, contrast and roughness, which the spoilt copies vary.
_VARIED_LOOKS = 3
# Caution sets in where a look is this many deviations outside the range, and is full at one more.
_USUAL_DEVIATIONS = 1.0
# No difficulty is this far from 0.
_FAR = 1e4


@dataclass(frozen=True, eq=False)
class Measures:
    """Of photos: their `distance` and `doubt`, each (B,), their `looks_of` (B, 8) and their `content_of` (B, 3)."""

    distance: Tensor
    doubt: Tensor
    looks: Tensor
    content: Tensor

    @classmethod
    def of(cls, images: Tensor, confidence: Tensor, looks: Tensor, distance: Tensor | None = None) -> "Measures":
        """From RGB images (B, 3, H, W) and their pixels' raw top probabilities (B, H, W)."""
        doubt = pixel_mean(1 - confidence)
        return cls(torch.zeros_like(doubt) if distance is None else distance, doubt, looks, content_of(images))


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
    """The `weights` of a photo's `features`, and what is usual among the calibration frames.

    `usual_distance` and `usual_doubt` are their medians. `most_caution` is on the scale of the difficulty.
    With `at_photo_scale`, contrast and roughness are those of the photos' own pixels, and not of the network's.
    """

    weights: tuple[float, float, float]
    usual_distance: float
    usual_doubt: float
    looks: LookRange
    most_caution: float
    at_photo_scale: bool = False

    def __call__(self, photos: Measures) -> Tensor:
        """(B,)."""
        features = self.features(photos)
        return (features * to_device(torch.tensor(self.weights), features.device)).sum(dim=1)

    def features(self, photos: Measures) -> Tensor:
        """(B, 3): the distance, the logarithm of the doubt, and the oddness."""
        # Less doubt than usual earns nothing, since a model that has gone blind is often sure.
        doubt = photos.doubt.clamp_min(self.usual_doubt) + _LEAST_DOUBT
        return torch.stack([photos.distance, doubt.log(), self._oddness(photos)], dim=1)

    def caution(self, photos: Measures) -> Tensor:
        """(B,). What a photo's distance and oddness have added to its difficulty already counts towards it."""
        share = (self.looks.deviations_outside(self._looks_of(photos)) - _USUAL_DEVIATIONS).clamp(0.0, 1.0)
        distance_weight, _, oddness_weight = self.weights
        added = distance_weight * (photos.distance - self.usual_distance) + oddness_weight * self._oddness(photos)
        return share * (self.most_caution - added).clamp(0.0, self.most_caution)

    def _oddness(self, photos: Measures) -> Tensor:
        return self.looks.excess(self._looks_of(photos))[:, :_VARIED_LOOKS].sum(dim=1)

    def _looks_of(self, photos: Measures) -> Tensor:
        return with_own_texture(photos.looks, photos.content) if self.at_photo_scale else photos.looks


@dataclass(frozen=True)
class Premise:
    """The photos that a calibration holds for.

    Attributes:
        bandwidth: That of the `Reference`. It is None where the model has none, and every distance is 0.
        stages: The rising difficulties that thresholds were fitted at. Up to the first, the conformal ones hold.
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

    def place(self, photos: Measures) -> tuple[Tensor, Tensor]:
        """Whether each photo is within the calibration (B,), and the weights (B, stages) that interpolate its stage."""
        difficulty = self.difficulty(photos)
        device = difficulty.device
        shows_something = (photos.content >= to_device(torch.tensor(self.least_content), device)).all(dim=1)
        within = shows_something & (photos.distance <= self.most_distance) & (difficulty <= self.most_difficulty)

        # Ramp k rises from 0 to 1 between stages k - 1 and k. The first is always 1, and the last always 0.
        starts = [-_FAR, *self.stages[:-1], _FAR]
        widths = [1.0, *np.diff(self.stages).tolist(), 1.0]
        start, width = to_device(torch.tensor([starts, widths]), device)
        cautious = difficulty + self.difficulty.caution(photos)
        ramps = ((cautious[:, None] - start) / width).clamp(0.0, 1.0)
        return within, ramps[:, :-1] - ramps[:, 1:]
