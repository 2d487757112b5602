"""The test of fit: whether a photo's inliers miss by more, or in more of a pattern, than the held-out frames' did.

Samples cannot show a fault that every part of the photo shares, such as an unknown lens. The residuals do.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vision_uq.relocalisation.uncertainty.evidence import PoseEvidence

# A limit is this many times this quantile of the held-out frames.
MARGIN = 2.0
QUANTILE = 0.95
# Chance alone gives patterns up to this.
LEAST_PATTERN = 60.0
# In pixels. Keypoints of any sharp photo may miss by this much, however exact the training photos were.
LEAST_RESIDUAL = 0.5


@dataclass(frozen=True)
class FitLimits:
    """The largest `residual` and `pattern` of a `PoseEvidence` that pass. Without a `residual`, any size does."""

    residual: float | None
    pattern: float

    @classmethod
    def fit(cls, held_out: PoseEvidence) -> "FitLimits":
        residual = _limit(held_out.residual)
        pattern = _limit(held_out.pattern)
        return cls(None if residual is None else max(residual, LEAST_RESIDUAL), max(pattern or 0, LEAST_PATTERN))

    def excess(self, evidence: PoseEvidence) -> tuple[Tensor, Tensor]:
        """Each photo's residual and its pattern (B,), over their limits. Both are 0 if it has no inliers to test."""
        if evidence.residual is None or evidence.pattern is None:
            return torch.zeros_like(evidence.novelty), torch.zeros_like(evidence.novelty)
        return evidence.residual / (self.residual or math.inf), evidence.pattern / self.pattern


def _limit(values: Tensor | None) -> float | None:
    """NaN stands for a frame whose value was not kept."""
    if values is None or values.isnan().all():
        return None
    return MARGIN * values.nanquantile(QUANTILE).item()
