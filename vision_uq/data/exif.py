"""What a photo's EXIF tags say of its camera, and of where it stood."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image

from vision_uq.data.images import opened
from vision_uq.data.orientation import UPRIGHT
from vision_uq.runtime.errors import DataError

FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MM_BY_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
# A larger digital zoom is taken for a placeholder or a percentage.
_MOST_ZOOM = 100


@dataclass(frozen=True)
class Exif:
    """`focal` is the focal length as a share of the photo's diagonal, so that it holds at any size.

    Makers differ on whether it includes the `digital_zoom`.
    """

    focal: float | None = None
    orientation: int = UPRIGHT
    digital_zoom: float = 1.0


@dataclass(frozen=True)
class GpsFix:
    """In decimal degrees on WGS 84, and in metres. `accuracy` is the receiver's own estimate, if it gave one."""

    latitude: float
    longitude: float
    altitude: float
    accuracy: float | None = None


def read_gps(path: Path) -> GpsFix | None:
    """None unless the photo's tags hold all three coordinates, from a receiver that had a fix."""
    names = ExifTags.GPS

    def degrees(tag: int, hemisphere_tag: int, signs: dict[str, int]) -> float:
        size = sum(float(part) / 60**place for place, part in enumerate(tags[tag]))
        return size * signs[tags[hemisphere_tag].strip("\0 ").upper()]

    try:
        with opened(path, "image") as image:
            tags = image.getexif().get_ifd(ExifTags.IFD.GPSInfo)
        latitude = degrees(names.GPSLatitude, names.GPSLatitudeRef, {"N": 1, "S": -1})
        longitude = degrees(names.GPSLongitude, names.GPSLongitudeRef, {"E": 1, "W": -1})
        is_below_sea = tags.get(names.GPSAltitudeRef) in (1, b"\x01")
        altitude = float(tags[names.GPSAltitude]) * (-1 if is_below_sea else 1)
        accuracy = float(tags.get(names.GPSHPositioningError, 0))
    except (DataError, KeyError, AttributeError, TypeError, ValueError):
        return None
    # Without a fix, receivers write zeros, or mark the measurement as void.
    has_fix = (latitude or longitude) and tags.get(names.GPSStatus) != "V"
    if not (has_fix and abs(latitude) <= 90 and abs(longitude) <= 180 and math.isfinite(altitude)):
        return None
    return GpsFix(latitude, longitude, altitude, accuracy if accuracy > 0 else None)


def read_exif(source: object) -> Exif:
    """Of a path or a PIL image. Anything else has no tags."""
    if isinstance(source, Image.Image):
        return _parse(source)
    if not isinstance(source, str | os.PathLike):
        return Exif()
    try:
        with opened(Path(source), "image") as image:
            return _parse(image)
    except DataError:  # a scientific TIFF, which another library decodes
        return Exif()


def _parse(image: Image.Image) -> Exif:
    if image.format == "PNG" and "exif" not in image.info:
        return Exif()  # or Pillow would decode the whole file to look for tags
    main = image.getexif()
    tags = {**main, **main.get_ifd(ExifTags.IFD.Exif)}
    names = ExifTags.Base

    def number(tag: int) -> float:
        try:
            return value if (value := float(tags.get(tag, 0))) > 0 else 0.0
        except (TypeError, ValueError):
            return 0.0

    focal = number(names.FocalLengthIn35mmFilm) / FULL_FRAME_DIAGONAL_MM
    if not focal and (unit := _MM_BY_UNIT.get(int(number(names.FocalPlaneResolutionUnit)) or 2)):
        # The resolution is that of the photo as it was taken, which may have been scaled since.
        diagonal = math.hypot(number(names.ExifImageWidth), number(names.ExifImageHeight)) or math.hypot(*image.size)
        focal = number(names.FocalLength) * number(names.FocalPlaneXResolution) / unit / diagonal
    zoom = number(names.DigitalZoomRatio)
    return Exif(focal or None, int(number(names.Orientation)) or UPRIGHT, zoom if 1 < zoom < _MOST_ZOOM else 1.0)
