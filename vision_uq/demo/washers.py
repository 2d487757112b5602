"""Steel washers that the project renders itself, with exact masks of their scratches and pits."""

import cv2
import numpy as np

CLASSES = ("background", "scratch", "pit")
GOOD, SCRATCH, PIT = range(3)
# In pixels: the photo's side, and the washer's radii.
SIDE = 128
INNER, OUTER = 17, 56
# How many grey levels darker a defect is. The faintest pits are hard to tell from the darkest harmless stains.
CONTRAST = (32, 110)
DARKEST_STAIN = 48
_STEEL, _BELT = np.array([172, 176, 184]), np.array([38, 46, 52])


def render_washer(rng: np.random.Generator, kind: int) -> tuple[np.ndarray, np.ndarray]:
    """The photo, RGB uint8 (SIDE, SIDE, 3), and the mask (SIDE, SIDE) of a washer. `kind` is its defect's class."""
    centre = SIDE / 2 + rng.uniform(-4, 4, 2)
    y, x = np.mgrid[:SIDE, :SIDE]
    radius = np.hypot(x - centre[0], y - centre[1])
    angle = np.arctan2(y - centre[1], x - centre[0])
    is_steel = np.clip(np.minimum(radius - INNER, OUTER - radius), 0, 1)

    turning_marks = np.interp(radius, np.arange(SIDE), rng.normal(0, 3.5, SIDE))
    sheen = 20 * np.cos(2 * angle + rng.uniform(0, 2 * np.pi))
    stain = DARKEST_STAIN * rng.uniform() ** 2 * _blurred(_spot(rng, centre), 1.0)
    defect = {SCRATCH: _scratch, PIT: _spot}[kind](rng, centre) if kind else np.zeros((SIDE, SIDE), np.uint8)
    shading = turning_marks + sheen - stain - rng.uniform(*CONTRAST) * _blurred(defect, 0.7)

    photo = _BELT + is_steel[..., None] * (_STEEL + shading[..., None] - _BELT)
    photo = rng.uniform(0.92, 1.08) * photo + rng.normal(0, 2.5, (SIDE, SIDE, 1))
    return photo.clip(0, 255).astype(np.uint8), (kind * defect * (is_steel > 0)).astype(np.uint8)


def _scratch(rng: np.random.Generator, centre: np.ndarray) -> np.ndarray:
    middle = _on_the_face(rng, centre)
    half = rng.uniform(8, 15) * _direction(rng)
    points = np.array([middle - half, middle + rng.uniform(-2, 2, 2), middle + half]).round().astype(np.int32)
    return cv2.polylines(np.zeros((SIDE, SIDE), np.uint8), [points], isClosed=False, color=1, thickness=2)


def _spot(rng: np.random.Generator, centre: np.ndarray) -> np.ndarray:
    middle = _on_the_face(rng, centre).round().astype(int).tolist()
    radii = rng.integers(3, 6, 2).tolist()
    return cv2.ellipse(np.zeros((SIDE, SIDE), np.uint8), middle, radii, rng.uniform(0, 180), 0, 360, 1, cv2.FILLED)


def _on_the_face(rng: np.random.Generator, centre: np.ndarray) -> np.ndarray:
    return centre + rng.uniform(INNER + 10, OUTER - 10) * _direction(rng)


def _direction(rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])


def _blurred(mask: np.ndarray, deviation: float) -> np.ndarray:
    return cv2.GaussianBlur(mask.astype(np.float32), (0, 0), deviation)
