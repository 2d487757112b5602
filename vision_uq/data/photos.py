"""Photos as users hold them in memory."""

import hashlib
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from vision_uq.data.images import as_bytes, check_size, read_image
from vision_uq.runtime.errors import DataError

ImageSource = str | os.PathLike[str] | np.ndarray | Image.Image


def as_photo(source: ImageSource) -> np.ndarray:
    """RGB uint8 (H, W, 3), from a path, a PIL image, or a uint8 array that is RGB or grey (H, W)."""
    if isinstance(source, str | os.PathLike):
        return read_image(Path(source))
    image = _pixels(source) if isinstance(source, Image.Image) else source
    usable = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size and image.ndim > 1
    if not (usable and image.shape[2:] in ((), (1,), (3,))):
        raise DataError(
            f"Expected a path, a PIL image, an RGB uint8 array (H, W, 3) or a grey one (H, W), not {describe(image)}."
        )
    check_size(image.shape[1], image.shape[0], "The image")
    return image if image.shape[2:] == (3,) else np.atleast_3d(image).repeat(3, axis=2)


def _pixels(image: Image.Image) -> np.ndarray:
    """As `read_image` would give them from its file."""
    check_size(*image.size, "The image")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these
        pixels = np.asarray(image)
        return as_bytes(pixels.astype(np.uint16) if image.mode.startswith("I;16") else pixels, Path("PIL", "image"))
    return np.array(image.convert("RGB"))


def digest(photo: np.ndarray) -> str:
    """A name for a photo's pixels, whatever its file is called and however they are stored."""
    content = hashlib.sha256(repr(photo.shape).encode())
    content.update(np.ascontiguousarray(photo).data)
    return content.hexdigest()[:16]


def describe(value: object) -> str:
    """For a message about a value of the wrong kind."""
    if isinstance(value, np.ndarray | Tensor):
        return f"{type(value).__name__} {tuple(value.shape)} of {value.dtype}"
    return type(value).__name__
