"""SIFT keypoints with RootSIFT descriptors."""

import cv2
import numpy as np

# Far below OpenCV's default, since indoor video is blurred and dim.
CONTRAST_THRESHOLD = 0.01


class Sift:
    """An `Extractor` whose descriptors are uint8 (N, 128)."""

    def extract(self, image: np.ndarray, size: tuple[int, int], count: int) -> tuple[np.ndarray, np.ndarray]:
        grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        sift = cv2.SIFT.create(count, contrastThreshold=CONTRAST_THRESHOLD, enable_precise_upscale=True)
        points, histograms = sift.detectAndCompute(grey, None)
        if not points:
            return np.zeros((0, 2)), np.zeros((0, 128), np.uint8)
        roots = np.sqrt(histograms / histograms.sum(axis=1, keepdims=True).clip(min=1))
        return np.array([point.pt for point in points]), (512 * roots).round().clip(max=255).astype(np.uint8)
