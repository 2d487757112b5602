"""Painted textures, as RGB uint8 (rows, columns, 3). Sizes are in metres."""

from collections.abc import Sequence

import cv2
import numpy as np

TEXELS_A_METRE = 40
Colour = Sequence[float] | np.ndarray


def mottled(rng: np.random.Generator, width: float, height: float, colour: Colour, contrast: float = 6) -> np.ndarray:
    """One colour with stains of several sizes."""
    size = (max(2, round(width * TEXELS_A_METRE)), max(2, round(height * TEXELS_A_METRE)))
    stains = np.zeros(size[::-1], np.float32)
    for cell in (3, 9, 40):
        coarse = rng.normal(0, contrast, (size[1] // cell + 2, size[0] // cell + 2)).astype(np.float32)
        stains += cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)
    return (np.asarray(colour, np.float32) + stains[..., None]).clip(0, 255).astype(np.uint8)


def paint(texture: np.ndarray, left: float, top: float, width: float, height: float, colour: Colour) -> None:
    """Fill a rectangle."""
    x0, y0, x1, y1 = (max(0, round(edge * TEXELS_A_METRE)) for edge in (left, top, left + width, top + height))
    texture[y0:y1, x0:x1] = np.clip(colour, 0, 255)


def facade(rng: np.random.Generator, width: float, height: float) -> np.ndarray:
    """A wall with uneven windows above a row of posters, so that no two places look alike."""
    wall = rng.uniform(110, 200) + rng.uniform(-45, 45, 3) + (20, 0, -20)
    texture = mottled(rng, width, height, wall)
    spacing = rng.uniform(1.3, 2.0)
    for top in np.arange(0.6, height - 4.2, 2.2):
        for left in np.arange(0.5, width - 1.2, spacing):
            paint(texture, left - 0.08, top - 0.08, 0.96, 1.36, wall + 45)
            paint(texture, left, top, 0.8, 1.2, rng.uniform(25, 90) * np.array([0.8, 1.0, 1.3]))
            paint(texture, left, top, rng.uniform(0.2, 0.8), rng.uniform(0, 0.9), rng.uniform(120, 240, 3))
    for left in np.arange(0.2, width - 1.4, 1.6):
        top = height - rng.uniform(2.4, 3.2)
        paint(texture, left, top, 1.35, 1.9, rng.uniform(30, 240, 3))
        for x, y, across, down in rng.uniform((0, 0, 0.1, 0.1), (0.9, 1.4, 0.45, 0.5), (9, 4)):
            paint(texture, left + x, top + y, across, down, rng.uniform(0, 255) + rng.uniform(-60, 60, 3))
    return texture


def asphalt(rng: np.random.Generator, length: float, width: float) -> np.ndarray:
    texture = mottled(rng, length, width, (78, 78, 84), contrast=4)
    for x, y, across, down in rng.uniform((0, 0, 0.2, 0.2), (length, width, 1.2, 0.7), (int(length * 2), 4)):
        paint(texture, x, y, across, down, np.full(3, rng.uniform(50, 105)))
    for left in np.arange(0, length, 3.0):
        paint(texture, left, width / 2 - 0.07, 1.5, 0.14, (230, 230, 220))
    return texture


def paving(rng: np.random.Generator, length: float, width: float) -> np.ndarray:
    texture = mottled(rng, length, width, (120, 116, 110))
    for left in np.arange(0, length, 0.8):
        for top in np.arange(0, width, 0.5):
            paint(texture, left, top, 0.74, 0.45, np.array([170, 165, 155]) + rng.uniform(-18, 18))
    return texture


def car_side(rng: np.random.Generator, width: float, height: float, colour: Colour) -> np.ndarray:
    texture = mottled(rng, width, height, colour, contrast=2)
    paint(texture, 0.15 * width, 0.1, 0.7 * width, 0.4, (35, 48, 62))
    for left in (0.1 * width, 0.72 * width):
        paint(texture, left, height - 0.4, 0.18 * width, 0.4, (18, 18, 18))
    return texture
