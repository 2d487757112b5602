"""Choosing a few of many items, evenly."""

import numpy as np


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """The rising indices of at most `most` of `count` items, spread from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
