"""Spoilt copies of calibration frames, which show how a model errs on photos that are harder than those."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vision_uq.data.corruptions import add_noise, blur, darken, fog
from vision_uq.data.crops import crop, random_centre
from vision_uq.data.dataset import Sample

# Each takes a photo, a strength from 0 to 1, and random numbers.
_CORRUPTIONS: tuple[Callable[[np.ndarray, float, np.random.Generator], np.ndarray], ...] = (
    lambda image, strength, _: blur(image, _between(0.2, 1.5, strength)),
    lambda image, strength, rng: add_noise(image, _between(8, 60, strength), rng),
    lambda image, strength, rng: darken(image, _between(1.5, 4.5, strength), rng),
    lambda image, strength, rng: fog(image, 1 - _between(0.5, 0.05, strength), rng),
)
_ZOOMS = (1.3, 3.5)
KINDS = len(_CORRUPTIONS) + 1
# The multiples of this number spread evenly over 0 to 1, however few are taken.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def spoilt_copy(sample: Sample, number: int, void: int, most_size: tuple[int, int] | None = None) -> Sample:
    """The copy with this `number`: blurred, noisy, dark, foggy or zoomed. Successive numbers span kinds and strengths.

    With `most_size` (height, width), it is a crop of at most that size, which usually holds a class that matters.
    """
    rng = np.random.default_rng(number)
    kind = number % KINDS
    strength = (number + 1) * _GOLDEN_RATIO % 1
    height, width = np.minimum(sample.image.shape[:2], most_size or sample.image.shape[:2]).tolist()
    zoom = _between(*_ZOOMS, strength) if kind == len(_CORRUPTIONS) else 1.0
    centre = random_centre(sample, (round(height / zoom), round(width / zoom)), void, rng)
    view = crop(sample, (height, width), centre, zoom)
    if kind == len(_CORRUPTIONS):
        return view
    return replace(view, image=_CORRUPTIONS[kind](view.image, strength, rng))


def _between(mildest: float, harshest: float, strength: float) -> float:
    """On a logarithmic scale."""
    return mildest * (harshest / mildest) ** strength
