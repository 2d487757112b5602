"""The Dice that masks really have, from their confusion matrices."""

from collections.abc import Sequence

import numpy as np

_BACKGROUNDS = ("background", "bg", "class 0")


def foreground(classes: Sequence[str]) -> tuple[int, ...]:
    """All classes but the background: the one that is so named, or else the first of two. A street scene has none."""
    named = [index for index, name in enumerate(classes) if name.strip("_").lower() in _BACKGROUNDS]
    background = named[:1] or ([0] if len(classes) == 2 else [])
    return tuple(index for index in range(len(classes)) if index not in background)


def class_dice(counts: np.ndarray) -> np.ndarray:
    """(..., C) from `counts[..., truth, prediction]`. It is NaN for a class that is absent from both."""
    sizes = counts.sum(axis=-1) + counts.sum(axis=-2)
    return np.where(sizes > 0, 2 * np.diagonal(counts, axis1=-2, axis2=-1) / sizes.clip(min=1), np.nan)


def image_dice(counts: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """(...,): the mean Dice of those of `classes` that the truth or the prediction holds.

    It is 1 where they are all rightly absent, and NaN where every pixel is void.
    """
    dice = class_dice(counts)[..., list(classes)]
    present = np.isfinite(dice).sum(axis=-1)
    mean = np.where(present > 0, np.nansum(dice, axis=-1) / present.clip(min=1), 1.0)
    return np.where(counts.any(axis=(-2, -1)), mean, np.nan)


def is_rightly_empty(counts: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """(...,): whether neither the truth nor the prediction holds any of `classes`.

    Means of Dice leave such images out, or a model that finds nothing would score as high as they are common.
    """
    return np.isnan(class_dice(counts)[..., list(classes)]).all(axis=-1)
