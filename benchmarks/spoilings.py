"""Ways to spoil a photo that calibration does not use. Each takes RGB uint8 (H, W, 3) and random numbers."""

import cv2
import numpy as np


def jpeg(photo: np.ndarray, _: np.random.Generator) -> np.ndarray:
    """Saved at quality 6."""
    encoded = cv2.imencode(".jpg", photo[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 6])[1]
    return np.ascontiguousarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1])


def motion_blur(photo: np.ndarray, _: np.random.Generator) -> np.ndarray:
    """Smeared sideways over 3% of its width."""
    return cv2.blur(photo, (round(0.03 * photo.shape[1]) | 1, 1))


def night(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With crushed shadows, the orange of street lamps, and shot noise."""
    light = (photo / 255) ** 2.2 * [0.5, 0.38, 0.25]
    return (rng.poisson(light * 400) * (255 / 400)).clip(0, 255).astype(np.uint8)


def rain(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Crossed by pale slanting streaks."""
    drops = (rng.random(photo.shape[:2]) < 0.012).astype(np.float32)
    streak = cv2.line(np.zeros((21, 21), np.float32), (7, 0), (13, 20), 1.0)
    veil = 0.55 * cv2.GaussianBlur(cv2.filter2D(drops, -1, streak), (0, 0), 0.6).clip(0, 1)[..., None]
    return ((1 - veil) * photo + veil * 225).astype(np.uint8)


def glare(photo: np.ndarray, _: np.random.Generator) -> np.ndarray:
    """Overexposed, so that the highlights clip and bloom."""
    bright = photo * 2.8
    bloom = cv2.GaussianBlur((bright - 255).clip(0), (0, 0), 0.02 * photo.shape[0])
    return (bright + 0.4 * bloom).clip(0, 255).astype(np.uint8)


def snow(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Behind round white flakes."""
    flakes = np.zeros(photo.shape[:2], np.float32)
    for row, column in rng.integers(photo.shape[:2], size=(flakes.size // 400, 2)).tolist():
        cv2.circle(flakes, (column, row), int(rng.integers(1, 3)), 0.8, -1)
    veil = cv2.GaussianBlur(flakes, (0, 0), 1.0)[..., None]
    return ((1 - veil) * photo + veil * 245).astype(np.uint8)


def pixelation(photo: np.ndarray, _: np.random.Generator) -> np.ndarray:
    """From a camera with a quarter of the pixels along each side, enlarged without smoothing."""
    height, width = photo.shape[:2]
    small = cv2.resize(photo, (width // 4, height // 4), interpolation=cv2.INTER_AREA)
    return cv2.resize(small, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def dirt(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Behind soft brown smudges on the lens."""
    field = cv2.GaussianBlur(rng.normal(size=photo.shape[:2]), (0, 0), 0.04 * photo.shape[0])
    veil = 0.8 * (field / field.std() - 0.3).clip(0, 1)[..., None]
    return ((1 - veil) * photo + veil * [70, 55, 40]).astype(np.uint8)


def swapped_channels(photo: np.ndarray, _: np.random.Generator) -> np.ndarray:
    """With red and blue exchanged, as by a program that takes OpenCV's order for RGB."""
    return np.ascontiguousarray(photo[..., ::-1])


def interlacing(photo: np.ndarray, _: np.random.Generator) -> np.ndarray:
    """With every second row shifted by 1% of the width, as in an interlaced video of a turn."""
    combed = photo.copy()
    combed[1::2] = np.roll(photo[1::2], round(0.01 * photo.shape[1]), axis=1)
    return combed


SPOILINGS = {
    "JPEG at quality 6": jpeg,
    "Motion blur": motion_blur,
    "Night": night,
    "Rain": rain,
    "Glare": glare,
    "Snow": snow,
    "Pixelation": pixelation,
    "A dirty lens": dirt,
    "Swapped channels": swapped_channels,
    "Interlacing": interlacing,
}
