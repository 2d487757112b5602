"""Keypoints, and the two interfaces through which they are found and matched."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vision_uq.geometry.cameras import Camera

# Keypoints farther from the axis are dropped, since their errors on the plane z = 1 grow without bound.
WIDEST_DEGREES = 70


class Extractor(Protocol):
    """Finds and describes keypoints. One extractor may be called from several threads."""

    def extract(self, image: np.ndarray, size: tuple[int, int], count: int) -> tuple[np.ndarray, np.ndarray]:
        """Find about the `count` strongest keypoints of a photo.

        Args:
            image: The photo, RGB uint8 (H, W, 3).
            size: The (width, height) to scale the photo to first.
            count: How many keypoints are wanted.

        Returns:
            Their x and y (N, 2) in pixels of the scaled photo, whose top left pixel is centred on (0, 0), and their
            descriptors (N, D), in the number type that the model file is to store. N may be 0.
        """


class Matcher(Protocol):
    """Pairs the keypoints of two photos. One matcher may be called from several threads."""

    def match(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices (M,) into each of two sets of descriptors (N, D), of the pairs that match."""


@dataclass(frozen=True, eq=False)
class Keypoints:
    """The keypoints of one photo.

    Attributes:
        rays: (N, 2), where each keypoint's ray meets the camera's plane z = 1.
        fractions: (N, 2), x and y as shares of the photo's width and height.
        descriptors: (N, D), as the extractor gave them.
        camera: The photo's camera, at the size at which the keypoints were found.
    """

    rays: np.ndarray
    fractions: np.ndarray
    descriptors: np.ndarray
    camera: Camera

    @classmethod
    def find(cls, extractor: Extractor, image: np.ndarray, camera: Camera, short_side: int, count: int) -> "Keypoints":
        """The strongest `count` keypoints of an RGB uint8 photo (H, W, 3), scaled down to at most `short_side`."""
        size = working_size(image.shape[1], image.shape[0], short_side)
        pixels, descriptors = extractor.extract(image, size, count)
        camera = camera.resized(*size)
        rays = camera.rays(pixels)
        kept = np.linalg.norm(rays, axis=1) < np.tan(np.radians(WIDEST_DEGREES))
        return cls(rays[kept], (pixels[kept] + 0.5) / size, descriptors[kept], camera)

    @property
    def pixel_size(self) -> float:
        """The width of a pixel on the plane z = 1."""
        return 1 / self.camera.fx

    def with_camera(self, camera: Camera) -> "Keypoints":
        """The same keypoints, had that camera taken the photo."""
        size = (self.camera.width, self.camera.height)
        resized = camera.resized(*size)
        if self.camera in (camera, resized):
            return self
        return Keypoints(resized.rays(self.fractions * size - 0.5), self.fractions, self.descriptors, resized)


def working_size(width: int, height: int, short_side: int) -> tuple[int, int]:
    """The (width, height) at which a photo's keypoints are found. A photo is never enlarged."""
    scale = min(1, short_side / min(width, height))
    return round(width * scale), round(height * scale)
