"""Spoilt copies of calibration frames, which show how a model errs on photos that are harder than those."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vision_uq.data.corruptions import add_noise, blur, darken, fog
from vision_uq.data.crops import crop, random_centre
from vision_uq.data.dataset import Sample

# Each takes a photo, a strength from 0 to 1, and random numbers.
CORRUPTIONS: tuple[Callable[[np.ndarray, float, np.random.Generator], np.ndarray], ...] = (
    lambda image, strength, _: blur(image, _between(0.3, 2.5, strength)),
    lambda image, strength, rng: add_noise(image, _between(10, 60, strength), rng),
    lambda image, strength, rng: darken(image, _between(1.5, 4.5, strength), rng),
    lambda image, strength, rng: fog(image, 1 - _between(0.4, 0.04, strength), rng),
    lambda image, strength, _: image,
)
_MOST_ZOOM, _MOST_DEGREES = 4.0, 45.0
# The multiples of these two numbers spread evenly over the unit square, however few are taken.
_STEPS = np.array([0.7548776662, 0.5698402910])


def spoilt_copy(sample: Sample, number: int, void: int, most_size: tuple[int, int] | None = None) -> Sample:
    """The copy with this `number`. Successive numbers span all kinds and strengths.

    It is zoomed and turned, which stands in for another scene, and then most are made blurred, noisy, dark or foggy.
    With `most_size` (height, width), it is a crop of at most that size, which usually holds a class that matters.
    """
    rng = np.random.default_rng(number)
    strength, change_of_view = _amounts(number)
    height, width = np.minimum(sample.image.shape[:2], most_size or sample.image.shape[:2]).tolist()
    zoom = _MOST_ZOOM**change_of_view
    degrees = rng.choice([-1, 1]) * _MOST_DEGREES * change_of_view**2
    centre = random_centre(sample, (round(height / zoom), round(width / zoom)), void, rng)
    view = crop(sample, (height, width), centre, zoom, degrees)
    return replace(view, image=CORRUPTIONS[number % len(CORRUPTIONS)](view.image, strength, rng))


def share_shown(number: int) -> float:
    """How much of its frame the copy with this `number` shows. One that shows little is as little evidence."""
    return _MOST_ZOOM ** (-2 * _amounts(number)[1])


def _amounts(number: int) -> list[float]:
    """The strength of the corruption and that of the change of view, each from 0 to 1."""
    return ((number + 1) * _STEPS % 1).tolist()


def _between(mildest: float, harshest: float, strength: float) -> float:
    """On a logarithmic scale."""
    return mildest * (harshest / mildest) ** strength
