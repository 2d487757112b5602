"""Which camera took a photo: the one given, else that of its EXIF tags, else the model's."""

import math
from dataclasses import dataclass, replace

from vision_uq.data.exif import Exif
from vision_uq.data.orientation import camera_for
from vision_uq.geometry.cameras import FISHEYE, Camera
from vision_uq.runtime.errors import ConfigError

# EXIF rounds focal lengths to millimetres, and makers differ on what a 35 mm equivalent is. As a share.
EXIF_FOCAL_STD = 0.03
# A focal length in EXIF that is this close to the model's is taken for the same lens.
SAME_LENS = 0.08
# How far a lens's axis usually is from where it is assumed to be, in radians.
AXIS_STD = 0.005
# Of the logarithm of a focal length that is only a guess.
GUESSED_FOCAL_STD = 0.5
_SAME_SHAPE = 0.015
NO_TRAINING_CAMERA = (
    "The model does not know its training camera, so it cannot adapt to another. Leave camera= out, or train it with "
    "data.camera."
)


@dataclass(frozen=True)
class Intrinsics:
    """The `cameras` that may have taken a photo, at any size. There are none if nothing is known.

    `focal_std` is the focal length's relative standard deviation, and `axis_std` that of the optical axis in radians.
    Cameras are `guessed` if neither the user, EXIF nor the photo's shape supports them. One is `certain` if the map was
    built with it for this very photo, so that a small change of lens could only fit the map's own errors.
    """

    cameras: tuple[Camera, ...] = ()
    focal_std: float = 0.0
    axis_std: float = 0.0
    guessed: bool = False
    certain: bool = False

    @property
    def camera(self) -> Camera | None:
        return self.cameras[0] if self.cameras else None


def choose_intrinsics(width: int, height: int, given: Camera | None, exif: Exif, known: Camera | None) -> Intrinsics:
    """For an upright photo of this size. `known` is the camera that the model was trained with."""
    if not isinstance(given, Camera | None):
        raise ConfigError("camera must be a vision_uq.Camera, such as Camera.from_matrix(K, width, height).")
    if given:
        return _turned_to_fit(given, width, height, exif.orientation) or Intrinsics((given,))
    if not known:
        return Intrinsics()
    own = _turned_to_fit(known, width, height, exif.orientation)
    # A fisheye's 35 mm equivalent says little of its focal length in pixels.
    if exif.focal and not (own and known.model == FISHEYE):
        own = _by_exif(exif.focal * math.hypot(width, height), width, height, own)
    if own and own.camera and exif.digital_zoom > 1:
        # The focal length may include the zoom already, so the prior spans both.
        cameras = (_zoomed(own.camera.resized(width, height), exif.digital_zoom), own.camera)
        return Intrinsics(cameras, math.hypot(own.focal_std, math.log(exif.digital_zoom)), AXIS_STD)
    cropped = Camera.centred(width, height, known.fx * max(width, height) / max(known.width, known.height))
    return own or Intrinsics((known, cropped), GUESSED_FOCAL_STD, AXIS_STD, guessed=True)


def _by_exif(focal: float, width: int, height: int, own: Intrinsics | None) -> Intrinsics:
    if not (own and own.camera):
        return Intrinsics((Camera.centred(width, height, focal),), EXIF_FOCAL_STD, AXIS_STD)
    camera = own.camera.resized(width, height)
    if (difference := abs(math.log(focal / camera.fx))) < SAME_LENS:
        return Intrinsics(own.cameras, difference if difference > EXIF_FOCAL_STD else 0.0, own.axis_std)
    # A photo of the same shape is most often from the same camera, zoomed.
    return Intrinsics((replace(_zoomed(camera, focal / camera.fx), distortion=()),), EXIF_FOCAL_STD, AXIS_STD)


def _zoomed(camera: Camera, zoom: float) -> Camera:
    """With its picture enlarged about the middle."""
    x, y = (camera.width - 1) / 2, (camera.height - 1) / 2
    cx, cy = x + zoom * (camera.cx - x), y + zoom * (camera.cy - y)
    return replace(camera, fx=zoom * camera.fx, fy=zoom * camera.fy, cx=cx, cy=cy)


def _turned_to_fit(camera: Camera, width: int, height: int, orientation: int) -> Intrinsics | None:
    """The camera, upright or on its side, if that gives the photo's shape. Only EXIF can tell on which side."""
    turned = camera_for(camera, (width, height), orientation)
    if abs(math.log(turned.width * height / (turned.height * width))) > _SAME_SHAPE:
        return None
    off_centre = math.hypot(camera.cx - (camera.width - 1) / 2, camera.cy - (camera.height - 1) / 2) / camera.fx
    return Intrinsics((turned,), axis_std=0.0 if turned is camera or orientation in (6, 8) else off_centre)
