"""Matching by mutual nearest neighbours, with Lowe's ratio test."""

import numpy as np
import torch
import torch.nn.functional as F

# The best match must be closer than this share of the distance to the second best.
RATIO = 0.85
# The same for learned descriptors, whose mutual neighbours are mostly right even where the second best is close. With a
# higher ratio, photos of different places get enough matches to be linked by chance.
LENIENT_RATIO = 0.9
# Similarities are computed for this many descriptors at a time, so that they stay in the processor's cache.
BLOCK_ROWS = 256


class MutualNearest:
    """A `Matcher` for any descriptors that are compared by their direction."""

    def __init__(self, ratio: float = RATIO) -> None:
        self.ratio = ratio

    def match(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(first) < 1 or len(second) < 2:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        rows, columns = (F.normalize(torch.from_numpy(x).float(), dim=1) for x in (first, second))
        best_of_column = np.full(len(second), -1, np.float32)
        blocks = []
        for block in rows.split(BLOCK_ROWS):
            similarity = (block @ columns.T).numpy()
            np.maximum(best_of_column, similarity.max(axis=0), out=best_of_column)
            nearest = similarity.argmax(axis=1)
            best = similarity[np.arange(len(block)), nearest]
            similarity[np.arange(len(block)), nearest] = -1
            blocks.append((nearest, best, similarity.max(axis=1)))
        nearest, best, second_best = map(np.concatenate, zip(*blocks, strict=True))
        # For unit vectors, the squared distance is 2 - 2 similarity.
        kept = (best == best_of_column[nearest]) & (1 - best < self.ratio**2 * (1 - second_best))
        return np.flatnonzero(kept), nearest[kept]
