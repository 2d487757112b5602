"""Pinhole cameras."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from vision_uq.runtime.errors import ConfigError


@dataclass(frozen=True)
class Camera:
    """The intrinsics of a pinhole camera, in pixels. The centre of the top left pixel is (0, 0).

    Attributes:
        width: Of the image that the other numbers are for. They are scaled for photos of another size.
        height: Likewise.
        fx: The focal length along x.
        fy: The focal length along y.
        cx: The principal point's x.
        cy: The principal point's y.
        distortion: OpenCV's coefficients (k1, k2, p1, p2[, k3[, k4, k5, k6]]), or nothing.

    Raises:
        ConfigError: The size or a focal length is not positive, or there is another number of coefficients.

    Example:
        ```python
        model.predict(photo, camera=vision_uq.Camera(640, 480, 525.0, 525.0, 319.5, 239.5))
        ```
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "distortion", tuple(self.distortion))  # a list could not be hashed
        if not (min(self.width, self.height, self.fx, self.fy) > 0 and np.isfinite(self.matrix).all()):
            raise ConfigError(f"A camera needs a positive size and positive, finite focal lengths: {self}.")
        if len(self.distortion) not in (0, 4, 5, 8):
            raise ConfigError("Give 4, 5 or 8 distortion coefficients, in OpenCV's order: k1, k2, p1, p2, k3, ...")

    @classmethod
    def centred(cls, width: int, height: int, focal: float) -> "Camera":
        """Square pixels, no distortion, and the optical axis through the middle of the image."""
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    @classmethod
    def from_matrix(cls, matrix: ArrayLike, width: int, height: int, distortion: ArrayLike = ()) -> "Camera":
        """Make a camera from what `cv2.calibrateCamera` returns.

        Args:
            matrix: K (3, 3), in pixels.
            width: Of the images that K was calibrated on.
            height: Likewise.
            distortion: 4, 5 or 8 coefficients in OpenCV's order, in an array of any shape.

        Returns:
            The camera.

        Raises:
            ConfigError: `matrix` is not [[fx, 0, cx], [0, fy, cy], [0, 0, 1]].

        Example:
            ```python
            camera = vision_uq.Camera.from_matrix(K, 1280, 720, distortion)
            ```
        """
        k = np.asarray(matrix, np.float64)
        if k.shape != (3, 3) or not np.allclose([k[0, 1], k[1, 0], *k[2]], [0, 0, 0, 0, 1]):
            raise ConfigError("A camera matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]].")
        fx, fy, cx, cy = k[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
        return cls(width, height, fx, fy, cx, cy, tuple(np.ravel(distortion).tolist()))

    @property
    def matrix(self) -> np.ndarray:
        """K, (3, 3)."""
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def resized(self, width: int, height: int) -> "Camera":
        """The same camera, for its image scaled to another size."""
        x, y = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * x - 0.5, (self.cy + 0.5) * y - 0.5
        return replace(self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=cx, cy=cy)

    def is_like(self, other: "Camera") -> bool:
        """Whether both see the same picture, apart from its size, to within a pixel of `other`."""
        matrix = self.resized(other.width, other.height).matrix
        return tuple(self.distortion) == tuple(other.distortion) and np.allclose(matrix, other.matrix, rtol=0, atol=1)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Where the rays of pixels (N, 2) meet the plane z = 1, (N, 2): distortion and intrinsics are taken out."""
        if not len(pixels):
            return np.zeros((0, 2))
        points = np.asarray(pixels, np.float64).reshape(-1, 1, 2)
        return cv2.undistortPoints(points, self.matrix, np.array(self.distortion, np.float64)).reshape(-1, 2)

    def sampling_grid(self, other: "Camera") -> np.ndarray:
        """For each pixel of `other`, where this camera sees the same ray: (H, W, 2) float32, from -1 to 1."""
        grid = np.empty((other.height, other.width, 2), np.float32)
        no_motion = np.zeros(3)
        # Row by row, since OpenCV also returns 30 derivatives for every point.
        for row in range(other.height):
            pixels = np.c_[np.arange(other.width), np.full(other.width, row)]
            rays = np.c_[other.rays(pixels), np.ones(other.width)]
            seen = cv2.projectPoints(rays, no_motion, no_motion, self.matrix, np.array(self.distortion, np.float64))[0]
            grid[row] = (seen[:, 0] + 0.5) / (self.width, self.height) * 2 - 1
        return grid
