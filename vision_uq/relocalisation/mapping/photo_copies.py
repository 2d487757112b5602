"""Copies of a user's photos that have the same pixels, and say nothing of where, when or by whom they were taken."""

import re
import struct
from contextlib import suppress
from numbers import Real
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import ExifTags, Image

from vision_uq.data.images import JPEG_SUFFIXES, opened, read_pixels, write_image
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.files import replacing, write_bytes

# All that a copy keeps beside the orientation: the numbers that give the focal length in pixels.
_CAMERA_TAGS = (
    "FocalLength", "FocalLengthIn35mmFilm", "DigitalZoomRatio", "ExifImageWidth", "ExifImageHeight",
    "FocalPlaneXResolution", "FocalPlaneYResolution", "FocalPlaneResolutionUnit",
)  # fmt: skip
_LOSSLESS_FORMATS = {".bmp": "BMP", ".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".webp": "WEBP"}
_START, _END, _EXIF = b"\xff\xd8", b"\xff\xd9", b"\xff\xe1"
# Within a JPEG's compressed data, 0xFF is followed only by 0 or by a restart marker.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# Application segments and comments, but for the two fixed headers that say how colours are coded: JFIF's and Adobe's.
_METADATA = re.compile(rb"\xff(?!\xe0\x00\x10JFIF|\xee\x00\x0eAdobe)[\xe0-\xef\xfe]")


def copy_name(name: str) -> str:
    """A photo keeps its name. One in a format that cannot be written without loss, such as HEIC, becomes a PNG."""
    return name if PurePosixPath(name).suffix.lower() in {*JPEG_SUFFIXES, *_LOSSLESS_FORMATS} else f"{name}.png"


def copy_without_tags(source: Path, target: Path) -> None:
    """A JPEG keeps its compressed data. Any other photo is decoded, turned upright and written anew."""
    content = source.read_bytes()
    if content.startswith(_START):
        write_bytes(target, _bare_jpeg(content, _camera_tags(source, with_orientation=True)))
    elif (pixels := read_pixels(source)).dtype == np.uint8:
        image_format = _LOSSLESS_FORMATS.get(target.suffix.lower(), "PNG")
        tags = _camera_tags(source, with_orientation=False)
        with replacing(target) as temporary:
            Image.fromarray(pixels).save(temporary, image_format, exif=tags, lossless=True)
    else:  # Pillow writes no colour of more than 8 bits
        write_image(target, pixels)


def _camera_tags(path: Path, with_orientation: bool) -> bytes:
    """A new EXIF block. Tags are chosen by a list of those to keep, since makers add identifying ones of their own."""
    kept = Image.Exif()
    with suppress(DataError), opened(path) as image:  # Pillow cannot open every scientific TIFF
        main = image.getexif()
        tags = {tag: x for tag, x in {**main, **main.get_ifd(ExifTags.IFD.Exif)}.items() if isinstance(x, Real)}
        if camera := {tag: tags[tag] for tag in (ExifTags.Base[name] for name in _CAMERA_TAGS) if tag in tags}:
            kept[ExifTags.IFD.Exif] = camera
        if with_orientation and tags.get(ExifTags.Base.Orientation) in range(1, 9):
            kept[ExifTags.Base.Orientation] = tags[ExifTags.Base.Orientation]
    return kept.tobytes()


def _bare_jpeg(content: bytes, exif: bytes) -> bytes:
    """The first picture alone, with this EXIF block. Phones append previews and videos, with tags of their own."""
    parts = [_START, _EXIF, struct.pack(">H", len(exif) + 2), exif]
    marker = _MARKER.search(content, len(_START))
    while marker and marker[0] != _END:
        segment_end = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        following = _MARKER.search(content, segment_end)
        if not _METADATA.match(content, marker.start()):
            # A scan's compressed data lies between its header and the next marker.
            parts.append(content[marker.start() : following.start() if following else None])
        marker = following
    return b"".join([*parts, _END])
