"""Reading and writing image files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from natsort import natsort_keygen, ns
from PIL import ExifTags, Image

from vision_uq.data.orientation import UPRIGHT, turn_upright
from vision_uq.runtime.errors import DataError, warn
from vision_uq.runtime.files import write_bytes
from vision_uq.runtime.limits import MOST_PIXELS

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_BY_NUMBER = natsort_keygen(alg=ns.FLOAT | ns.NOEXP)


def natural_key(name: str) -> tuple[object, ...]:
    """Sorts frame2 before frame10. Digits after a point are a fraction, as in the timestamps 1.25 and 1.5."""
    return _BY_NUMBER(name)


def is_stray(path: Path) -> bool:
    """Hidden files, and the folders that archives and file servers leave among photos."""
    return path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir")


def image_files(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The images directly in `folder`, by name."""
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes and not is_stray(path))


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_stray(path) and path.is_dir())


def image_tree(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> Iterator[Path]:
    """The images in `folder` and below it. A link back to a folder above is not followed."""
    yield from image_files(folder, suffixes)
    for inner in subfolders(folder):
        if not any(inner.samefile(outer) for outer in inner.parents):
            yield from image_tree(inner, suffixes)


def check_size(width: int, height: int, what: str) -> None:
    if width * height > MOST_PIXELS:
        raise DataError(f"{what} is {width}x{height}, over the limit of {MOST_PIXELS:,} pixels. Scale or cut it.")


@contextmanager
def opened(path: Path, kind: str = "image") -> Iterator[Image.Image]:
    """The file with only its header read, and its size checked. A failure to read it names it."""
    try:
        with Image.open(path) as file:
            check_size(*file.size, f"The {kind} {path}")
            yield file
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise DataError(f"The {kind} {path} is over the limit of {MOST_PIXELS:,} pixels. Scale or cut it.") from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or is not an image. Replace or remove it"
        raise DataError(f"Cannot read the {kind} {path}: {cause}.") from error


def orientation(file: Image.Image) -> int:
    """The EXIF orientation, from 1 (upright) to 8."""
    if file.format == "PNG" and "exif" not in file.info:
        return UPRIGHT  # or Pillow would decode the whole file to look for one
    tag = file.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
    return tag if tag in range(1, 9) else UPRIGHT


def read_header(path: Path) -> tuple[tuple[int, int], int]:
    """A photo's (width, height) as stored, and its EXIF orientation."""
    with opened(path) as file:
        turn = orientation(file)
        # Pillow gives a TIFF's size upright.
        return (file.size[::-1] if file.format == "TIFF" and turn > 4 else file.size), turn


def read_image(path: Path) -> np.ndarray:
    """RGB uint8 (H, W, 3), turned upright by its EXIF tag. Transparency is dropped, and 16 bits keep their top 8."""
    with opened(path) as file:
        turn = UPRIGHT if file.format == "TIFF" else orientation(file)  # OpenCV always turns a TIFF itself
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        flags = cv2.IMREAD_UNCHANGED if file.mode in ("F", "I") else flags
        image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
        if image is None:
            raise ValueError("not decoded")
    colours = cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB
    return np.ascontiguousarray(turn_upright(cv2.cvtColor(as_bytes(image, path), colours), turn))


def as_bytes(image: np.ndarray, path: Path) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    if image.dtype == np.uint16:
        if 0 < image.max() < 2**12:
            warn(f"16-bit photos in {path.parent} use 12 bits or fewer, and so are nearly black. Scale them up.")
        return (image >> 8).astype(np.uint8)
    if image.dtype.kind == "f" and 0 <= image.min() <= image.max() <= 1:
        return (255 * image).round().astype(np.uint8)
    raise DataError(f"The image {path} holds {image.dtype} of no known range. Save it in 8 or 16 bits.")


def write_image(path: Path, image: np.ndarray) -> None:
    """Write RGB uint8 (H, W, 3) or grey (H, W), in the format of the path's suffix."""
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    write_bytes(path, cv2.imencode(path.suffix, pixels)[1].tobytes())
