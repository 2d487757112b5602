"""Corrupting a photo by a stated amount, without moving anything in it. Images are RGB uint8 (H, W, 3)."""

import cv2
import numpy as np

# What each kind's amount measures, and the amounts that a stress test goes through.
LEVELS = {
    "occlusion": ("share of the frame covered", (0.1, 0.3, 0.5, 0.7)),
    "blur": ("blur, % of the short side", (0.25, 0.5, 1.0, 2.0)),
    "noise": ("noise, in grey levels", (5.0, 10.0, 20.0, 40.0)),
    "fog": ("share of contrast lost", (0.3, 0.6, 0.8, 0.9)),
    "darkness": ("halvings of brightness", (1.0, 2.0, 3.0, 4.0)),
}
# In grey levels. Without a sensor's noise, darkening would lose almost nothing.
READ_NOISE = 2.0
FOG_GREY = 200


def occlude(image: np.ndarray, share: float, other: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cover a random rectangle, `share` of the area, with part of the photo `other`."""
    height, width = image.shape[:2]
    rows, columns = round(height * share**0.5), round(width * share**0.5)
    top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
    window = np.s_[top : top + rows, left : left + columns]
    covered = image.copy()
    covered[window] = cv2.resize(other, (width, height))[window]
    return covered


def blur(image: np.ndarray, percent: float) -> np.ndarray:
    """A Gaussian blur whose standard deviation is `percent` of the short side."""
    return cv2.GaussianBlur(image, (0, 0), percent / 100 * min(image.shape[:2]))


def darken(image: np.ndarray, halvings: float, rng: np.random.Generator) -> np.ndarray:
    """Halve the pixel values so many times, and add a sensor's noise."""
    return add_noise(image / 2**halvings, READ_NOISE, rng)


def fog(image: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Blend with a pale grey, and add a sensor's noise. The veil is even, since depth is not known."""
    return add_noise((1 - share) * image + share * FOG_GREY, READ_NOISE, rng)


def add_noise(image: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    """Add Gaussian noise of this standard deviation, in grey levels."""
    return rng.normal(image, deviation).round().clip(0, 255).astype(np.uint8)
