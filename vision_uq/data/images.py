"""Reading and writing image files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from natsort import natsort_keygen, ns
from pi_heif import register_heif_opener
from PIL import ExifTags, Image

from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.orientation import UPRIGHT, turn_upright
from vision_uq.data.tiff import is_tiff, opened_tiff
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.files import write_bytes
from vision_uq.runtime.limits import MOST_PIXELS, check_size

register_heif_opener()

JPEG_SUFFIXES = frozenset({".jfif", ".jpe", ".jpeg", ".jpg"})
IMAGE_SUFFIXES = JPEG_SUFFIXES | {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jp2", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff",
    ".webp",
}  # fmt: skip
AS_STORED = IntensityMapping()
# Pillow's names of the formats that OpenCV decodes, which is faster and keeps 16 bits of colour.
_BY_OPENCV = ("BMP", "JPEG", "JPEG2000", "MPO", "PNG", "PPM", "WEBP")
# A PNG starts with its signature and its IHDR chunk, which gives the bits a channel in this byte.
_PNG_BIT_DEPTH_AT = 24
_LITTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")
_BY_NUMBER = natsort_keygen(alg=ns.FLOAT | ns.NOEXP)


def natural_key(name: str) -> tuple[object, ...]:
    """Sorts frame2 before frame10. Digits after a point are a fraction, as in the timestamps 1.25 and 1.5."""
    return _BY_NUMBER(name)


def is_stray(path: Path) -> bool:
    """Hidden files, and what archives, file servers and Windows leave among photos."""
    return path.name.startswith(".") or path.name.lower() in _LITTER


def image_files(folder: Path, suffixes: frozenset[str] | None = IMAGE_SUFFIXES) -> list[Path]:
    """The images directly in `folder`, by name. Without `suffixes`, all that is in it."""
    return sorted(x for x in folder.iterdir() if (not suffixes or x.suffix.lower() in suffixes) and not is_stray(x))


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_stray(path) and path.is_dir())


def image_tree(folder: Path, suffixes: frozenset[str] | None = IMAGE_SUFFIXES) -> Iterator[Path]:
    """The images in `folder` and below it. A link back to a folder above is not followed."""
    yield from image_files(folder, suffixes)
    for inner in subfolders(folder):
        if not any(inner.samefile(outer) for outer in inner.parents):
            yield from image_tree(inner, suffixes)


def holds_images(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> bool:
    return any(image_tree(folder, suffixes))


def describe_files(paths: Sequence[Path]) -> str:
    """Such as `3 file(s) (2 .dcm, 1 .txt), such as a/b.dcm`."""
    return f"{len(paths)} file(s) ({count_suffixes(paths)}), such as {min(paths, key=is_stray)}"


def count_suffixes(paths: Sequence[Path]) -> str:
    """Such as `2 .dcm, 1 .txt`."""
    kinds = Counter("hidden" if is_stray(path) else path.suffix.lower() or "without a suffix" for path in paths)
    return ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(8))


@contextmanager
def opened(path: Path, kind: str = "image") -> Iterator[Image.Image]:
    """The file with only its header read, and its size checked. A failure to read it names it."""
    try:
        with Image.open(path) as file:
            check_size(*file.size, f"The {kind} {path}")
            # Further pictures in a JPEG or HEIC file are previews and depth maps.
            if file.format not in ("MPO", "HEIF", "TIFF") and getattr(file, "is_animated", False):
                raise DataError(f"The {kind} {path} is an animation. Save each frame as a file of its own.")
            yield file
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise DataError(f"The {kind} {path} is over the limit of {MOST_PIXELS:,} pixels. Scale or cut it.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, cv2.error) as error:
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
    if is_tiff(path):
        with opened_tiff(path) as tiff:
            return tiff.size, tiff.orientation
    with opened(path) as file:
        return file.size, orientation(file)


def upright_size(path: Path) -> tuple[int, int]:
    """A photo's (width, height) once its EXIF tag has turned it."""
    size, turn = read_header(path)
    return size[::-1] if turn > 4 else size


def is_deep(path: Path, kind: str = "image") -> bool:
    """Whether a file has more than 8 bits a channel."""
    if is_tiff(path, kind):
        with opened_tiff(path, kind) as tiff:
            return tiff.is_deep
    with opened(path, kind) as file:
        if file.format == "PNG":
            with path.open("rb") as content:
                return content.read(_PNG_BIT_DEPTH_AT + 1)[-1] > 8
        # Pillow has no mode for 16 bits of colour, so only decoding tells.
        if file.format in ("JPEG2000", "PPM"):
            return read_pixels(path).dtype != np.uint8
        return file.mode.startswith(("I", "F"))


def read_image(path: Path, intensity: IntensityMapping = AS_STORED) -> np.ndarray:
    """RGB uint8 (H, W, 3), turned upright by its EXIF tag. Transparency is dropped."""
    pixels = read_pixels(path, all_bands=bool(intensity.bands), packed_as_bytes=not intensity.window)
    return intensity(pixels, f"The image {path}")


def read_pixels(path: Path, all_bands: bool = False, packed_as_bytes: bool = False) -> np.ndarray:
    """Upright (H, W) or (H, W, C), in the file's own number type. Alpha is dropped, unless `all_bands` are wanted.

    With `packed_as_bytes`, a TIFF that states a depth of 10, 12 or 14 bits gives their top 8.
    """
    if is_tiff(path):
        with opened_tiff(path) as tiff:
            tiff.refuse_stack(pages_are_bands=all_bands)
            if tiff.holds_values:
                return turn_upright(tiff.brightness(all_bands, packed_as_bytes), tiff.orientation)
            return _decode(path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)  # OpenCV always turns a TIFF itself
    with opened(path) as file:
        turn = orientation(file)
        if file.format not in _BY_OPENCV:
            return turn_upright(np.array(file if file.mode.startswith(("I", "F")) else file.convert("RGB")), turn)
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        return turn_upright(_decode(path, cv2.IMREAD_UNCHANGED if all_bands or file.mode == "F" else flags), turn)


def _decode(path: Path, flags: int) -> np.ndarray:
    image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if image is None:
        raise ValueError("not decoded")
    if image.ndim == 2:
        return image
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB if image.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def write_image(path: Path, image: np.ndarray) -> None:
    """Write RGB uint8 (H, W, 3) or grey (H, W), in the format of the path's suffix."""
    write_bytes(path, encode_image(image, path.suffix))


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    return cv2.imencode(suffix, pixels)[1].tobytes()
