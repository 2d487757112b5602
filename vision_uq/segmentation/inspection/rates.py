"""From a photo's presence to pass, fail or review, with both kinds of error bounded by conformal risk control."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.calibration.levels import frames_needed

# A decision's number in tensors and in ONNX files is its place here.
DECISIONS = ("pass", "review", "fail")
PASS, REVIEW, FAIL = range(3)
# Of escapes and of false rejects, unless others are asked for.
USUAL_RATE = 0.05
# The rates that reports and ONNX metadata list.
RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
# A photo whose log odds lie this far over those of every good calibration photo never passes.
_BEYOND_GOOD = 1.0


def parts_needed(rate: float, name: str = "A rate") -> int:
    """The fewest calibration parts that can bound an error at this rate."""
    if not 0 < rate < 1:
        raise ConfigError(f"{name} is a share between 0 and 1, such as 0.05, not {rate}.")
    return max(1, frames_needed(1 - rate))


@dataclass(frozen=True)
class PartScores:
    """The log odds of a defect in the calibration photos of one kind, good or defective, in rising order.

    A part counts once, so each photo's entry of `weights` is one over the number of such photos of its part.
    """

    log_odds: tuple[float, ...]
    weights: tuple[float, ...]

    @classmethod
    def of(cls, log_odds: np.ndarray, parts: np.ndarray) -> "PartScores":
        """From each photo's log odds and the number of its part, both (N,)."""
        order = np.argsort(log_odds)
        return cls(tuple(log_odds[order].tolist()), tuple(photo_weights(parts)[order].tolist()))

    @property
    def parts(self) -> int:
        return round(sum(self.weights))

    @property
    def least_rate(self) -> float:
        """The lowest error rate that so many parts can bound, rounded up to three places."""
        return math.ceil(1000 / (self.parts + 1)) / 1000

    def lower_bound(self, rate: float) -> float:
        """At most this share of a new part's photos are expected to lie under it."""
        return self.log_odds[self._beyond(self.weights, rate)]

    def upper_bound(self, rate: float) -> float:
        """At most this share of a new part's photos are expected to lie over it."""
        return self.log_odds[-1 - self._beyond(self.weights[::-1], rate)]

    def _beyond(self, weights: tuple[float, ...], rate: float) -> int:
        """How many of the first photos may be given up, if the new part is taken to be lost as well."""
        allowed = rate * (self.parts + 1) - 1
        return min(len(weights) - 1, int(np.searchsorted(np.cumsum(weights), allowed + 1e-9, side="right")))


def photo_weights(parts: np.ndarray) -> np.ndarray:
    """(N,), which add up to 1 for each of the photos' `parts` (N,)."""
    _, own, photos = np.unique(parts, return_inverse=True, return_counts=True)
    return 1 / photos[own]


@dataclass(frozen=True)
class Gates:
    """A photo passes if its log odds of a defect are under `passing`, and fails if they are over `failing`."""

    escapes: float
    false_rejects: float
    passing: float
    failing: float

    @classmethod
    def of(cls, good: PartScores, defective: PartScores, escapes: float, false_rejects: float) -> "Gates":
        """Too few parts for either rate is an error, which says how many it takes."""
        _require_parts("escapes", escapes, defective, "defective")
        _require_parts("false_rejects", false_rejects, good, "good")
        passing = defective.lower_bound(escapes)
        failing = good.upper_bound(false_rejects)
        if failing < passing:
            # Any one gate between the two keeps both rates. The nearest to even odds errs least.
            passing = failing = min(max(0.0, failing), passing)
        # Known defects may all be glaring, and a faint one of a new kind would then pass.
        return cls(escapes, false_rejects, min(passing, good.log_odds[-1] + _BEYOND_GOOD), failing)

    def decide(self, log_odds: Tensor, within_calibration: Tensor) -> Tensor:
        """Indices (B,) into `DECISIONS`."""
        passes = within_calibration & (log_odds < self.passing)
        fails = within_calibration & (log_odds > self.failing)
        return REVIEW - passes.to(torch.int64) + fails.to(torch.int64)


def _require_parts(name: str, rate: float, scores: PartScores, kind: str) -> None:
    needed = parts_needed(rate, name)
    if scores.parts < needed:
        other_cure = f", or ask for {name}={scores.least_rate:g} or more" if scores.parts else ""
        raise ConfigError(
            f"{name}={rate:g} takes {needed} {kind} parts to calibrate on, and the model had {scores.parts}. Train or "
            f"calibrate with more of them{other_cure}."
        )
