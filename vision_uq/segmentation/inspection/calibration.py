"""What a model file holds for inspecting parts, and what it says of a photo."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vision_uq.segmentation.inspection.rates import RATES, USUAL_RATE, Gates, PartScores, parts_needed
from vision_uq.segmentation.quality.logistic import Logistic

# Outside the calibration nothing is ruled out, so no probability of a defect is lower than this.
EVEN_ODDS = 0.5


@dataclass(frozen=True, eq=False)
class Presence:
    """The `probability` (B,) that photos hold any defect, and that of each class, `by_class` (B, C).

    The background's is that of no defect. Decisions go by the `log_odds` (B,), which do not saturate.
    """

    probability: Tensor
    by_class: Tensor
    log_odds: Tensor


@dataclass(frozen=True)
class InspectionCalibration:
    """Regressions from the signs of a defect to the truth, and the scores of the `good` and the `defective` photos.

    They give the probability of `any_defect` in a photo, of `each_class` in it, and that a region is a `real_object`.
    """

    background: int
    any_defect: Logistic
    each_class: Logistic
    real_object: Logistic
    good: PartScores
    defective: PartScores

    @property
    def is_for_inspection(self) -> bool:
        """Whether the frames were those of an inspection: some defective, and enough good ones for a rate."""
        return self.defective.parts > 0 and self.good.parts >= parts_needed(max(RATES))

    def summary(self) -> str:
        return (
            f"Decisions are calibrated on {self.good.parts} good and {self.defective.parts} defective parts, which "
            f"allow escapes={self.defective.least_rate:g} and false_rejects={self.good.least_rate:g} or more."
        )

    def supports(self, escapes: float, false_rejects: float) -> bool:
        return self.defective.parts >= parts_needed(escapes) and self.good.parts >= parts_needed(false_rejects)

    def gates(self, escapes: float, false_rejects: float) -> Gates:
        return Gates.of(self.good, self.defective, escapes, false_rejects)

    def usual_gates(self, escapes: float | None, false_rejects: float | None) -> Gates | None:
        """A rate that is not given is the usual one. With neither given, too few parts are no error, and give None."""
        if (escapes, false_rejects) == (None, None) and not self.supports(USUAL_RATE, USUAL_RATE):
            return None
        return self.gates(*(USUAL_RATE if rate is None else rate for rate in (escapes, false_rejects)))

    def presence(self, signs: Tensor, within_calibration: Tensor) -> Presence:
        """From the photos' `photo_signs` (B, C, 2)."""
        classes = signs.shape[1]
        log_odds = self.any_defect.log_odds(signs[:, self.background, None])
        least = EVEN_ODDS * ~within_calibration[:, None]
        any_defect = torch.maximum(log_odds.sigmoid(), least)
        by_class = any_defect if classes == 2 else torch.maximum(self.each_class(signs), least).minimum(any_defect)
        is_background = torch.arange(classes, device=signs.device) == self.background
        return Presence(any_defect[:, 0], (1 - any_defect).where(is_background, by_class), log_odds[:, 0])
