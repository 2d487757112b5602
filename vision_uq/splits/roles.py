"""Which held-out frames select a segmenter's weights, and which calibrate it. None should do both."""

from dataclasses import dataclass

from vision_uq.data.dataset import Dataset

# The calibration groups that sets at 95% need, those with which the sets are no longer large, and those for 99%.
FEWEST = 19
PLENTY = 2 * FEWEST
FOR_99 = 99
# Fewer groups than this would pick the weights by chance.
FEWEST_TO_PICK = 5
FOLDS = 4


@dataclass(frozen=True)
class Roles:
    """At most `calibrating` groups calibrate. With `cheap_heads`, folds cost only their heads.

    `earlier` groups calibrated the model that training starts from.
    """

    calibrating: int
    cheap_heads: bool
    earlier: int = 0

    def folds(self, held_out: int) -> int:
        """How many to cross-validate in, where so many groups would be held out instead."""
        return FOLDS if self.cheap_heads and held_out < max(FEWEST, min(self.earlier, self.calibrating)) else 0

    def divide(self, held_out: Dataset) -> tuple[Dataset, Dataset]:
        """The frames that pick the weights, which may be none, and those that calibrate.

        Groups that are too few for sets at 95% in any case do both.
        """
        total = held_out.group_count
        if total < FEWEST:
            return held_out, held_out
        wanted = max(PLENTY, self.earlier, total * 2 // 3, FOR_99 if total >= FOR_99 else 0)
        count = min(total, self.calibrating, wanted)
        if total - count < FEWEST_TO_PICK:
            return held_out[:0], held_out
        calibrating = held_out.evenly(count)
        chosen = set(calibrating.frames)
        return held_out.where(frame not in chosen for frame in held_out.frames), calibrating
