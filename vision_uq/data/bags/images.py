"""The pixels of `sensor_msgs/Image` and `sensor_msgs/CompressedImage` messages."""

import io
from typing import Any

import cv2
import numpy as np
from PIL import Image

from vision_uq.runtime.errors import DataError
from vision_uq.runtime.limits import check_size

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")

# For each encoding: the bytes of a value, the values of a pixel, and OpenCV's conversion to RGB if one is needed.
_BY_DEPTH = {
    "mono": (1, None),
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGRBG2RGB),
}
_ENCODINGS: dict[str, tuple[int, int, int | None]] = {
    **{f"{name}{8 * size}": (size, *layout) for name, layout in _BY_DEPTH.items() for size in (1, 2)},
    "8uc1": (1, 1, None),
    "8uc3": (1, 3, cv2.COLOR_BGR2RGB),
    "8uc4": (1, 4, cv2.COLOR_BGRA2RGB),
    "uyvy": (1, 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422": (1, 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (1, 2, cv2.COLOR_YUV2RGB_YUY2),
    "yuv422_yuy2": (1, 2, cv2.COLOR_YUV2RGB_YUY2),
    "nv12": (1, 1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": (1, 1, cv2.COLOR_YUV2RGB_NV21),
}
# Below their rows of brightness, these have half as many rows of colour.
_PLANAR = ("nv12", "nv21")
_NO_PHOTOS = ("compresseddepth", "16uc1", "32fc1", "h264", "h265", "hevc")


def decode(message: Any, what: str) -> np.ndarray | None:
    """RGB (H, W, 3) or grey (H, W), of 8 or 16 bits, or None if the message is damaged. Errors name `what` it is."""
    try:
        return _decompressed(message, what) if hasattr(message, "format") else _unpacked(message, what)
    except DataError:
        raise
    except (OSError, ValueError, cv2.error, Image.DecompressionBombError):
        return None


def _unpacked(message: Any, what: str) -> np.ndarray:
    encoding = message.encoding.lower()
    if encoding not in _ENCODINGS:
        raise _unreadable(what, message.encoding)
    check_size(message.width, message.height, what)
    size, channels, conversion = _ENCODINGS[encoding]
    height = message.height * 3 // 2 if encoding in _PLANAR else message.height
    rows = message.data.reshape(height, -1)[:, : message.width * channels * size]  # a row may end in padding
    values = np.ascontiguousarray(rows).view(f"{'>' if message.is_bigendian else '<'}u{size}").astype(f"u{size}")
    pixels = values.reshape(height, message.width, channels)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _decompressed(message: Any, what: str) -> np.ndarray | None:
    """The format is either a bare codec, or as in `rgb8; jpeg compressed bgr8`."""
    stated = message.format.lower()
    if any(word in stated for word in _NO_PHOTOS):
        raise _unreadable(what, message.format)
    with Image.open(io.BytesIO(message.data)) as header:
        check_size(*header.size, what)
    pixels = cv2.imdecode(message.data, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        return None
    if pixels.ndim == 3:
        return pixels if "compressed rgb" in stated else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    original = stated.partition(";")[0]
    mosaic = _ENCODINGS[original][2] if original in _ENCODINGS and original.startswith("bayer") else None
    return pixels if mosaic is None else cv2.cvtColor(pixels, mosaic)


def _unreadable(what: str, encoding: str) -> DataError:
    return DataError(
        f"{what} has the encoding '{encoding}'. Choose a topic of photos with topic=NAME: colour, grey, Bayer or YUV, "
        "raw or as JPEG or PNG."
    )
