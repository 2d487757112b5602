"""What `trusted` means, and why a pose is not."""

import math
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from vision_uq.runtime.errors import ConfigError

DEFAULT_METRES, DEFAULT_DEGREES = 0.25, 5.0
# Each held-out error's logarithm is smoothed by a Gaussian this wide, so that probabilities change gradually.
KERNEL_WIDTH = 0.2
_TINY = 1e-30


class Doubt(IntEnum):
    """Why a pose is not trusted. Where several apply, a failure comes before a doubt about the camera or the fit."""

    NONE = 0
    BLANK = 1
    NO_MATCH = 2
    UNSTABLE = 3
    MIRRORED = 4
    OTHER_SHAPE = 5
    DIGITAL_ZOOM = 6
    OTHER_FOCAL = 7
    OTHER_LENS = 8
    POOR_FIT = 9
    UNCALIBRATED = 10
    ONE_SAMPLE = 11
    UNSURE = 12
    OTHER_LIGHT = 13


# With these, the pose is only a guess.
FAILURES = (Doubt.NO_MATCH, Doubt.OTHER_LIGHT, Doubt.UNSTABLE, Doubt.MIRRORED)
REASONS = {
    Doubt.BLANK: "The photo is blank.",
    Doubt.NO_MATCH: "Too few keypoints agree with the map: the photo is blurred or hidden, or shows another place.",
    Doubt.OTHER_LIGHT: "Too few keypoints agree with the map. If the light has changed, map with features=aliked.",
    Doubt.UNSTABLE: "The pose rests on too small a part of the photo or of the map.",
    Doubt.MIRRORED: "The photo is mirrored. Flip it from left to right.",
    Doubt.OTHER_SHAPE: "The photo has another shape than the model's, and no focal length in EXIF. Give its camera.",
    Doubt.DIGITAL_ZOOM: "The photo is zoomed digitally, so EXIF leaves its focal length open. Give its camera.",
    Doubt.OTHER_FOCAL: "The photo does not fit its camera's focal length, so that was estimated. Give its camera.",
    Doubt.OTHER_LENS: "The photo seems cut, slid, sheared or distorted, unlike its stated camera. Give its camera.",
    Doubt.POOR_FIT: "The keypoints miss by more than in calibration: the photo is blurred or warped, or things moved.",
    Doubt.UNCALIBRATED: "The model holds no calibration. Call its calibrate(frames).",
    Doubt.ONE_SAMPLE: "One sample has no spread.",
}
UNSURE = "The chance of being within"


def unsure_reason(probability: float, tolerance: tuple[float, float], units: str) -> str:
    """The reason for `Doubt.UNSURE`."""
    length, degrees = tolerance
    return f"{UNSURE} {length:g} {units} and {degrees:g} degrees is only {math.floor(100 * probability)}%."


def default_tolerance(size: float, units: str) -> tuple[float, float]:
    """For a scene of this size: 25 cm from a room to a courtyard, and otherwise a share of the size."""
    length = min(max(DEFAULT_METRES, 0.01 * size), 0.5 * size) if units == "metres" else 0.1 * size
    return float(f"{length:.2g}"), DEFAULT_DEGREES


def checked_tolerance(tolerance: object) -> tuple[float, float]:
    try:
        length, degrees = map(float, tolerance)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        length = degrees = math.nan
    if isinstance(tolerance, str) or not (0 < length < math.inf and 0 < degrees < math.inf):
        raise ConfigError(f"A tolerance is a positive length and degrees, such as (0.25, 5.0), not {tolerance}.")
    return length, degrees


@dataclass(frozen=True)
class TrustModel:
    """A pose is trusted if it is within the model's tolerance with at least `least_probability`.

    `ratios` pairs each held-out frame's position and rotation errors, each over the root of its covariance's trace.
    """

    ratios: tuple[tuple[float, float], ...]
    least_probability: float

    def probability(self, covariance: Tensor, length: float, degrees: float) -> Tensor:
        """(...): the share of held-out frames that would be within these limits, had they these covariances."""
        variances = covariance.diagonal(dim1=-2, dim2=-1).unflatten(-1, (2, 3)).sum(dim=-1).clamp_min(_TINY)
        limits = covariance.new_tensor([length, math.inf if degrees >= 180 else math.radians(degrees)])
        log_ratios = covariance.new_tensor(self.ratios).clamp_min(_TINY).log()
        log_margins = limits.log() - variances.log()[..., None, :] / 2 - log_ratios
        # ONNX has no erf in float64.
        inside = (1 + torch.erf(log_margins.float() / (KERNEL_WIDTH * math.sqrt(2)))).to(limits.dtype) / 2
        # The next frame may be worse than all so far, so certainty is never reached.
        return (inside[..., 0] * inside[..., 1]).sum(dim=-1) / (len(self.ratios) + 0.5)
