"""Reading and writing image files."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from vision_uq.errors import DataError
from vision_uq.files import write_bytes

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})


def image_files(folder: Path) -> list[Path]:
    """The images directly in `folder`, by name. Hidden files are no images."""
    found = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(path for path in found if not path.name.startswith("."))


def read_image(path: Path) -> np.ndarray:
    """RGB uint8 (H, W, 3), turned upright by its EXIF tag."""
    try:
        content = np.fromfile(path, np.uint8)
    except OSError as error:
        raise DataError(f"Cannot read the image {path}: {error.strerror}.") from error
    image = cv2.imdecode(content, cv2.IMREAD_COLOR) if content.size else None
    if image is None:
        raise DataError(f"Cannot read the image {path}: it is damaged or is not an image. Replace or remove it.")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def read_mask(path: Path) -> np.ndarray:
    """Class indices (H, W) from a grey or palette image."""
    try:
        with Image.open(path) as file:
            mask = np.array(file)
    except (OSError, SyntaxError, ValueError) as error:
        raise DataError(f"Cannot read the mask {path}: it is damaged or is not an image. Replace it.") from error
    if mask.ndim == 3:
        colours = mask[..., :3] if mask.shape[2] > 2 else mask[..., :1]
        if (colours != colours[..., :1]).any():
            raise DataError(f"The mask {path} is in colour. Save masks as grey or palette images of class indices.")
        mask = mask[..., 0]
    return mask.astype(np.uint8) if mask.dtype == bool else mask


def write_image(path: Path, image: np.ndarray) -> None:
    """Write RGB uint8 (H, W, 3) or grey (H, W), in the format of the path's suffix."""
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    write_bytes(path, cv2.imencode(path.suffix, pixels)[1].tobytes())
