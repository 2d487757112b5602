"""Photos as users hold them in memory."""

import hashlib
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from vision_uq.data.images import AS_STORED, check_size, read_image
from vision_uq.data.intensity import IntensityMapping
from vision_uq.runtime.errors import DataError

ImageSource = str | os.PathLike[str] | np.ndarray | Image.Image


def as_photo(source: ImageSource, intensity: IntensityMapping = AS_STORED) -> np.ndarray:
    """RGB uint8 (H, W, 3), from a path, a PIL image, or a uint8 array that is RGB or grey (H, W).

    A uint16 array is read as a 16-bit file would be. With a window an array may hold any numbers, and with bands other
    channels. A uint8 RGB array is taken as ready.
    """
    if isinstance(source, str | os.PathLike):
        return read_image(Path(source), intensity)
    if isinstance(source, Image.Image):
        return intensity(_pixels(source, bool(intensity.bands)))
    if not (
        isinstance(source, np.ndarray)
        and source.size
        and source.ndim in (2, 3)
        and (source.dtype in (np.uint8, np.uint16) or (intensity.window and source.dtype.kind in "iuf"))
        and (source.shape[2:] in ((), (1,), (3,)) or intensity.bands)
    ):
        raise DataError(
            f"Expected a path, a PIL image, an RGB uint8 array (H, W, 3) or a grey one (H, W), not {describe(source)}."
            " For other number types, give the model a window with set_window."
        )
    check_size(source.shape[1], source.shape[0], "The image")
    return source if source.dtype == np.uint8 and source.shape[2:] == (3,) else intensity(source)


def _pixels(image: Image.Image, all_bands: bool) -> np.ndarray:
    """As `read_pixels` would give them from its file."""
    check_size(*image.size, "The image")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these
        return np.asarray(image).astype(np.uint16) if image.mode.startswith("I;16") else np.asarray(image)
    return np.array(image if all_bands and image.mode == "RGBA" else image.convert("RGB"))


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
