"""How strange a whole photo may be, and still count as familiar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

FAMILIAR_SHARE = 0.95
# A stream is held to a tighter limit than one photo, since many photos that are each a little strange are evidence too.
USUAL_SHARE = 0.9
FOLDS = 5


def folds_of(count: int, runs: int = 1) -> np.ndarray:
    """The fold of each of `count` photos in their order.

    A fold is `runs` runs of neighbours, since the frames of a video nearly repeat each other.
    """
    return np.arange(count) * min(FOLDS * runs, count) // count % FOLDS


@dataclass(frozen=True)
class NoveltyLimit:
    """The novelty up to which a photo is familiar, and the number of `frames` that it was taken from.

    `usual` is the lower one that a stream is held to.
    """

    threshold: float
    frames: int
    usual: float

    @classmethod
    def fit(cls, novelty: Sequence[float] | np.ndarray) -> "NoveltyLimit":
        """Conformal quantiles, or with too few photos the largest. None may be part of what it is measured from."""
        ordered = np.sort(novelty).tolist()
        count = len(novelty)
        return cls(ordered[_rank(count, FAMILIAR_SHARE) - 1], count, ordered[_rank(count, USUAL_SHARE) - 1])

    def widened(self, other: "NoveltyLimit") -> "NoveltyLimit":
        return NoveltyLimit(
            max(self.threshold, other.threshold), max(self.frames, other.frames), max(self.usual, other.usual)
        )

    def most_unusual(self, risk: float) -> float:
        """A bound on the share of like photos that pass `usual`, which fails with probability `risk`."""
        rank = _rank(self.frames, USUAL_SHARE)
        return float(special.betaincinv(self.frames + 1 - rank, rank, 1 - risk))


def _rank(frames: int, share: float) -> int:
    return min(frames, math.ceil((frames + 1) * share - 1e-9))
