"""How a photo is lit, so that a failure to match can be put down to the light."""

import numpy as np

# Two photos are lit alike if none of their measures differ by this factor.
MARGIN = 1.3
# Added to each measure, in grey levels, so that two that are nearly 0 count as alike.
FLOOR = 4


def lighting_of(photo: np.ndarray) -> np.ndarray:
    """The brightness, the contrast and the colourfulness (3,) of an RGB uint8 photo (H, W, 3), in grey levels."""
    pixels = photo[::8, ::8].reshape(-1, 3).astype(np.float32)
    grey = pixels.mean(axis=1)
    return np.array([grey.mean(), grey.std(), np.ptp(pixels, axis=1).mean()])


def may_be_other_light(photo: np.ndarray, mapped: np.ndarray) -> bool:
    """Whether the photo is lit like none of the `mapped` ones, given their `lighting_of` (N, 3). NaN is unknown."""
    ratios = (lighting_of(photo) + FLOOR) / (mapped + FLOOR)
    return not (np.abs(np.log(ratios)) < np.log(MARGIN)).all(axis=1).any()
