"""How strange a whole photo may be, and still count as familiar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

FAMILIAR_SHARE = 0.95
FOLDS = 5


def folds_of(count: int, runs: int = 1) -> np.ndarray:
    """The fold of each of `count` photos in their order.

    A fold is `runs` runs of neighbours, since the frames of a video nearly repeat each other.
    """
    return np.arange(count) * min(FOLDS * runs, count) // count % FOLDS


@dataclass(frozen=True)
class NoveltyLimit:
    """The novelty up to which a photo is familiar, and the number of `frames` that it was taken from."""

    threshold: float
    frames: int

    @classmethod
    def fit(cls, novelty: Sequence[float] | np.ndarray) -> "NoveltyLimit":
        """The conformal quantile, or with too few photos the largest. None may be part of what it is measured from."""
        return cls(float(np.sort(novelty)[_rank(len(novelty)) - 1]), len(novelty))

    def widened(self, other: "NoveltyLimit") -> "NoveltyLimit":
        return NoveltyLimit(max(self.threshold, other.threshold), max(self.frames, other.frames))

    def most_unfamiliar(self, risk: float) -> float:
        """A bound on the share of like photos that are unfamiliar, which fails with probability `risk`."""
        rank = _rank(self.frames)
        return float(special.betaincinv(self.frames + 1 - rank, rank, 1 - risk))


def _rank(frames: int) -> int:
    return min(frames, math.ceil((frames + 1) * FAMILIAR_SHARE - 1e-9))
