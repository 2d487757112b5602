"""Which camera took a photo: the one given, else that of its EXIF tags, else the model's."""

import math
from dataclasses import dataclass

from vision_uq.data.exif import Exif
from vision_uq.data.orientation import camera_for
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.errors import ConfigError

# EXIF rounds focal lengths to millimetres, and makers differ on what a 35 mm equivalent is. As a share.
EXIF_FOCAL_STD = 0.03
# A focal length in EXIF that is this close to the model's is taken for the same lens.
SAME_LENS = 0.08
# How far a lens's axis usually is from where it is assumed to be, in radians.
AXIS_STD = 0.005
_SAME_SHAPE = 0.015


@dataclass(frozen=True)
class Intrinsics:
    """The `cameras` that may have taken a photo, at any size. There are none if nothing is known.

    `focal_std` is the focal length's relative standard deviation, and `axis_std` that of the optical axis in radians.
    Cameras are `guessed` if neither the user, EXIF nor the photo's shape supports them.
    """

    cameras: tuple[Camera, ...] = ()
    focal_std: float = 0.0
    axis_std: float = 0.0
    guessed: bool = False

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
    if exif.focal:
        return _by_exif(exif.focal * math.hypot(width, height), width, height, own)
    cropped = Camera.centred(width, height, known.fx * max(width, height) / max(known.width, known.height))
    return own or Intrinsics((known, cropped), math.inf, AXIS_STD, guessed=True)


def _by_exif(focal: float, width: int, height: int, own: Intrinsics | None) -> Intrinsics:
    if not (own and own.camera):
        return Intrinsics((Camera.centred(width, height, focal),), EXIF_FOCAL_STD, AXIS_STD)
    camera = own.camera.resized(width, height)
    if (difference := abs(math.log(focal / camera.fx))) < SAME_LENS:
        return Intrinsics(own.cameras, difference if difference > EXIF_FOCAL_STD else 0.0, own.axis_std)
    # A photo of the same shape is most often from the same camera, zoomed.
    zoom = focal / camera.fx
    x, y = (width - 1) / 2, (height - 1) / 2
    zoomed = Camera(width, height, focal, zoom * camera.fy, x + zoom * (camera.cx - x), y + zoom * (camera.cy - y))
    return Intrinsics((zoomed,), EXIF_FOCAL_STD, AXIS_STD)


def _turned_to_fit(camera: Camera, width: int, height: int, orientation: int) -> Intrinsics | None:
    """The camera, upright or on its side, if that gives the photo's shape. Only EXIF can tell on which side."""
    turned = camera_for(camera, (width, height), orientation)
    if abs(math.log(turned.width * height / (turned.height * width))) > _SAME_SHAPE:
        return None
    off_centre = math.hypot(camera.cx - (camera.width - 1) / 2, camera.cy - (camera.height - 1) / 2) / camera.fx
    return Intrinsics((turned,), axis_std=0.0 if turned is camera or orientation in (6, 8) else off_centre)
