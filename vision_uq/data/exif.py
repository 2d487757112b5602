"""What a photo's EXIF tags say of its camera."""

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
