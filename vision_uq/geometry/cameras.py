"""Pinhole and fisheye cameras."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from vision_uq.runtime.errors import ConfigError

PINHOLE, FISHEYE = "pinhole", "fisheye"
# The ray of a fisheye's pixel that looks sideways or back is taken to be this far from the axis, in radians.
_WIDEST_ANGLE = np.radians(89)
# ROS's names for lens models. A camera without distortion may name none.
_ROS_MODELS = {
    "": PINHOLE,
    "plumb_bob": PINHOLE,
    "rational_polynomial": PINHOLE,
    "equidistant": FISHEYE,
    "fisheye": FISHEYE,
}


@dataclass(frozen=True)
class Camera:
    """The intrinsics of a camera, in pixels. The centre of the top left pixel is (0, 0).

    Attributes:
        width: Of the image that the other numbers are for. They are scaled for photos of another size.
        height: Likewise.
        fx: The focal length along x.
        fy: The focal length along y.
        cx: The principal point's x.
        cy: The principal point's y.
        distortion: OpenCV's coefficients (k1, k2, p1, p2[, k3[, k4, k5, k6]]), or nothing. A fisheye's are
            (k1, k2, k3, k4).
        model: `pinhole`, or `fisheye` for the equidistant model of `cv2.fisheye`.

    Raises:
        ConfigError: The size or a focal length is not positive, or the model or the number of coefficients is unknown.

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
    model: str = PINHOLE

    def __post_init__(self) -> None:
        object.__setattr__(self, "distortion", tuple(self.distortion))  # a list could not be hashed
        if not (min(self.width, self.height, self.fx, self.fy) > 0 and np.isfinite(self.matrix).all()):
            raise ConfigError(f"A camera needs a positive size and positive, finite focal lengths: {self}.")
        if self.model not in (PINHOLE, FISHEYE):
            raise ConfigError(f"A camera's model is {PINHOLE} or {FISHEYE}, not '{self.model}'.")
        if self.model == FISHEYE and len(self.distortion) not in (0, 4):
            raise ConfigError("A fisheye has 4 distortion coefficients, as in cv2.fisheye: k1, k2, k3, k4.")
        if len(self.distortion) not in (0, 4, 5, 8):
            raise ConfigError("Give 4, 5 or 8 distortion coefficients, in OpenCV's order: k1, k2, p1, p2, k3, ...")

    @classmethod
    def centred(cls, width: int, height: int, focal: float) -> "Camera":
        """Square pixels, no distortion, and the optical axis through the middle of the image."""
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    @classmethod
    def from_matrix(
        cls, matrix: ArrayLike, width: int, height: int, distortion: ArrayLike = (), model: str = PINHOLE
    ) -> "Camera":
        """Make a camera from what `cv2.calibrateCamera` or `cv2.fisheye.calibrate` returns.

        Args:
            matrix: K (3, 3), in pixels.
            width: Of the images that K was calibrated on.
            height: Likewise.
            distortion: 4, 5 or 8 coefficients in OpenCV's order, in an array of any shape. A fisheye has 4.
            model: `pinhole` or `fisheye`.

        Returns:
            The camera.

        Raises:
            ConfigError: `matrix` is not [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], or the model has other coefficients.

        Example:
            ```python
            camera = vision_uq.Camera.from_matrix(K, 1280, 720, distortion)
            ```
        """
        k = np.asarray(matrix, np.float64)
        if k.shape != (3, 3) or not np.allclose([k[0, 1], k[1, 0], *k[2]], [0, 0, 0, 0, 1]):
            raise ConfigError("A camera matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]].")
        fx, fy, cx, cy = k[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
        return cls(width, height, fx, fy, cx, cy, tuple(np.ravel(distortion).tolist()), model)

    @classmethod
    def from_camera_info(cls, message: Any, rectified: bool = False) -> "Camera":
        """Make a camera from ROS's `sensor_msgs/CameraInfo`, with its binning and its region of interest applied.

        Args:
            message: The message of ROS 1 or 2 as an object or a dict, or the content of a calibration's YAML file.
            rectified: Whether the camera is for the `image_rect` topics, which have the projection P and no distortion.

        Returns:
            The camera of the images as they are published.

        Raises:
            ConfigError: The message is no `CameraInfo`, its camera is not calibrated, or its lens model is unknown.

        Example:
            ```python
            tracker = vision_uq.Tracker(model, camera=vision_uq.Camera.from_camera_info(info))
            ```
        """
        width = _field(message, "width", "image_width")
        height = _field(message, "height", "image_height")
        names = ("p", "P", "projection_matrix") if rectified else ("k", "K", "camera_matrix")
        matrix = _numbers(message, *names)
        if width is None or height is None or matrix.size != (12 if rectified else 9):
            raise ConfigError(f"A CameraInfo has a width, a height and the matrix {names[0]}.")
        if not matrix[0]:
            raise ConfigError("The CameraInfo's camera is not calibrated. Calibrate it, or leave it out.")
        model, distortion = (PINHOLE, ()) if rectified else _ros_lens(message)
        return _as_published(cls.from_matrix(matrix.reshape(3, -1)[:, :3], width, height, distortion, model), message)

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
        is_same_lens = (self.model, self.distortion) == (other.model, other.distortion)
        return is_same_lens and np.allclose(matrix, other.matrix, rtol=0, atol=1)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Where the rays of pixels (N, 2) meet the plane z = 1, (N, 2): distortion and intrinsics are taken out."""
        if not len(pixels):
            return np.zeros((0, 2))
        points = np.asarray(pixels, np.float64).reshape(-1, 1, 2)
        if self.model == PINHOLE:
            return cv2.undistortPoints(points, self.matrix, np.array(self.distortion, np.float64)).reshape(-1, 2)
        # OpenCV gives no direction for the pixels beyond a right angle, so the angle is read from a table.
        centred = (points[:, 0] - (self.cx, self.cy)) / (self.fx, self.fy)
        radii = np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-12)
        angles = np.linspace(0, _WIDEST_ANGLE, 4000)
        table = np.maximum.accumulate(angles * np.polynomial.polynomial.polyval(angles**2, (1, *self.distortion)))
        return centred / radii * np.tan(np.interp(radii, table, angles))

    def pixels(self, rays: np.ndarray) -> np.ndarray:
        """The reverse of `rays`."""
        rays = np.asarray(rays, np.float64)
        if not len(rays):
            return np.zeros((0, 2))
        distortion = np.array(self.distortion or [0.0] * 4, np.float64)
        if self.model == FISHEYE:
            return cv2.fisheye.distortPoints(rays[:, None], self.matrix, distortion)[:, 0]
        no_motion = np.zeros(3)
        return cv2.projectPoints(np.c_[rays, np.ones(len(rays))], no_motion, no_motion, self.matrix, distortion)[0][
            :, 0
        ]

    def sampling_grid(self, other: "Camera") -> np.ndarray:
        """For each pixel of `other`, where this camera sees the same ray: (H, W, 2) float32, from -1 to 1."""
        grid = np.empty((other.height, other.width, 2), np.float32)
        # Row by row, since OpenCV also returns 30 derivatives for every point.
        for row in range(other.height):
            seen = self.pixels(other.rays(np.c_[np.arange(other.width), np.full(other.width, row)]))
            grid[row] = (seen + 0.5) / (self.width, self.height) * 2 - 1
        return grid


def _ros_lens(message: Any) -> tuple[str, tuple[float, ...]]:
    """A `CameraInfo`'s model and its coefficients."""
    name = _field(message, "distortion_model") or ""
    distortion = tuple(_numbers(message, "d", "D", "distortion_coefficients").tolist())
    if name not in _ROS_MODELS and any(distortion):
        raise ConfigError(f"The distortion model '{name}' is not plumb_bob, rational_polynomial or equidistant.")
    model = _ROS_MODELS.get(name, PINHOLE)
    most = 4 if model == FISHEYE else 8
    if not any(distortion[most:]):  # some drivers pad the list with zeros
        distortion = distortion[:most]
    return model, distortion if any(distortion) else ()


def _as_published(camera: Camera, message: Any) -> Camera:
    """A `CameraInfo`'s camera is the whole sensor's, and its images may be a region of that, or binned."""
    region = _field(message, "roi")
    if _field(region, "width") and _field(region, "height"):
        cx = camera.cx - (_field(region, "x_offset") or 0)
        cy = camera.cy - (_field(region, "y_offset") or 0)
        camera = replace(camera, width=_field(region, "width"), height=_field(region, "height"), cx=cx, cy=cy)
    across = _field(message, "binning_x") or 1
    down = _field(message, "binning_y") or 1
    return camera if across == down == 1 else camera.resized(camera.width // across, camera.height // down)


def _field(message: Any, *names: str) -> Any:
    """The first of these that an object or a dict has, or None."""
    values = (message.get(name) if isinstance(message, Mapping) else getattr(message, name, None) for name in names)
    return next((value for value in values if value is not None), None)


def _numbers(message: Any, *names: str) -> np.ndarray:
    """A field as a flat array, which is empty if it is missing. A YAML file holds its matrices under `data`."""
    value = _field(message, *names)
    value = value.get("data") if isinstance(value, Mapping) else value
    return np.ravel(np.asarray(() if value is None else value, np.float64))
