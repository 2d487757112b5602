"""SIFT keypoints as rays, and matching them."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from vision_uq.geometry.cameras import Camera

# Lowe's test: the best match must be closer than this share of the second best.
RATIO = 0.85
# Far below OpenCV's default, since indoor video is blurred and dim.
CONTRAST_THRESHOLD = 0.01
ROWS_IN_CACHE = 256


@dataclass(frozen=True, eq=False)
class Keypoints:
    """`rays` (N, 2) meet the plane z = 1 of the `camera`, which has the size that the keypoints were found at.

    `places` (N, 2) are x and y as shares of the photo, and `descriptors` (N, 128) are RootSIFT as uint8.
    """

    rays: np.ndarray
    places: np.ndarray
    descriptors: np.ndarray
    camera: Camera

    @property
    def pixel(self) -> float:
        """What a pixel measures on that plane."""
        return 1 / self.camera.fx

    @property
    def pixels(self) -> np.ndarray:
        """(N, 2), in the camera's picture."""
        return self.places * (self.camera.width, self.camera.height) - 0.5

    def through(self, camera: Camera) -> "Keypoints":
        """The same keypoints, had that camera taken the photo."""
        if camera == self.camera or (camera := camera.resized(self.camera.width, self.camera.height)) == self.camera:
            return self
        return Keypoints(camera.rays(self.pixels), self.places, self.descriptors, camera)


def find_keypoints(image: np.ndarray, camera: Camera, short_side: int, count: int) -> Keypoints:
    """The strongest `count` keypoints of an RGB uint8 photo (H, W, 3), scaled down to at most `short_side`."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    scale = min(1, short_side / min(grey.shape))
    size = (round(grey.shape[1] * scale), round(grey.shape[0] * scale))
    sift = cv2.SIFT.create(count, contrastThreshold=CONTRAST_THRESHOLD, enable_precise_upscale=True)
    found, histograms = sift.detectAndCompute(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), None)
    histograms = histograms if found else np.zeros((0, 128))
    roots = np.sqrt(histograms / histograms.sum(axis=1, keepdims=True).clip(min=1))
    pixels, camera = np.array([point.pt for point in found]).reshape(-1, 2), camera.resized(*size)
    descriptors = (512 * roots).round().clip(max=255).astype(np.uint8)
    return Keypoints(camera.rays(pixels), (pixels + 0.5) / size, descriptors, camera)


def match(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices (M,) into two sets of descriptors, of pairs that are each other's best and pass Lowe's test."""
    if len(first) < 1 or len(second) < 2:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    ours, theirs = (F.normalize(torch.from_numpy(x).float(), dim=1) for x in (first, second))
    parts, best_of_column = [], np.full(len(second), -1, np.float32)
    for some in ours.split(ROWS_IN_CACHE):
        similarity = (some @ theirs.T).numpy()
        np.maximum(best_of_column, similarity.max(axis=0), out=best_of_column)
        cells = np.arange(len(some)), similarity.argmax(axis=1)
        best, similarity[cells] = similarity[cells], -1
        parts.append((cells[1], best, similarity.max(axis=1)))
    nearest, best, runner_up = map(np.concatenate, zip(*parts, strict=True))
    # For unit vectors, the squared distance is 2 - 2 similarity.
    kept = (best == best_of_column[nearest]) & (1 - best < RATIO**2 * (1 - runner_up))
    return np.flatnonzero(kept), nearest[kept]
