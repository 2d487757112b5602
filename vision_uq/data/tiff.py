"""TIFF as scientific cameras, microscopes and GIS write it: any number type, bands, planes, stacks and pyramids."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from vision_uq.data.orientation import UPRIGHT
from vision_uq.runtime.errors import DataError, warn
from vision_uq.runtime.limits import MOST_PIXELS, check_size

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NO_DATA = "GDAL_NODATA"
# tifffile's letters for the axes of samples and channels.
_BAND_AXES = "SC"
# Its letters for an axis of pages that the file does not explain.
_UNNAMED_AXES = "QI"


class Tiff:
    """An open file's picture, without its thumbnails and overviews. `size` is (width, height) as stored."""

    def __init__(self, file: tifffile.TiffFile, path: Path, kind: str) -> None:
        self._path = path
        self._what = f"The {kind} {path}"
        self._series: list[Any] = [x for x in file.series if not (x.keyframe.is_reduced or x.keyframe.is_mask)]
        self._page = page = self._series[0].keyframe
        self._axes = [_axes(series) for series in self._series]
        width, height = (self._series[0].shape[self._axes[0].index(axis)] for axis in "XY")
        self.size: tuple[int, int] = (width, height)
        check_size(*self.size, self._what)
        tag = page.tags.valueof(ExifTags.Base.Orientation.value, UPRIGHT)
        self.orientation = int(tag) if tag in range(1, 9) else UPRIGHT
        # The other kinds, such as palettes and CMYK, need converting before their values are brightnesses.
        self.holds_values = page.bitspersample not in (1, 2, 4) and (
            page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
            or (page.photometric == PHOTOMETRIC.MINISWHITE and page.bitspersample > 8)
        )
        # tifffile marks an array of bools as white on 0, and other readers would invert it.
        self.is_bools = page.dtype == bool and self._series[0].kind == "shaped"
        # Whether several channels make one colour, with or without alpha.
        self.channels_mix = page.photometric == PHOTOMETRIC.RGB or page.samplesperpixel == 3 or any(page.extrasamples)
        self.is_deep = self.holds_values and page.dtype != np.uint8

    def refuse_stack(self, pages_are_bands: bool = False) -> None:
        bands = _BAND_AXES + _UNNAMED_AXES * pages_are_bands if self.holds_values else "S"
        pages = sum(
            math.prod(length for axis, length in zip(axes, series.shape, strict=True) if axis not in "YX" + bands)
            for axes, series in zip(self._axes, self._series, strict=True)
        )
        if pages > 1:
            unnamed = self._what.startswith("The image") and {*self._axes[0]} & {*_UNNAMED_AXES}
            raise DataError(
                f"{self._what} is a stack of {pages} pages. Save each page as a file of its own"
                + (", or if they are channels choose one or three with data.bands." if unnamed else ".")
            )

    def values(self) -> np.ndarray:
        """(H, W, C) as stored, in the file's own number type."""
        series = self._series[0]
        if series.size > 4 * MOST_PIXELS or series.dtype.kind == "c":
            raise DataError(
                f"{self._what} holds {series.size:,} values of {series.dtype}, and the limit is {4 * MOST_PIXELS:,} "
                "real ones. Cut it, or save only the bands to use."
            )
        pixels = np.moveaxis(series.asarray(), [self._axes[0].index(axis) for axis in "YX"], [0, 1])
        return pixels.reshape(*self.size[::-1], -1)

    def brightness(self, all_bands: bool, packed_as_bytes: bool) -> np.ndarray:
        """`values` that rise from black, with NaN for no data. Only `all_bands` keeps a band beside the colours.

        `packed_as_bytes` keeps the top 8 of 10, 12 or 14 bits.
        """
        pixels = self.values()
        page = self._page
        if not all_bands and pixels.shape[2] == page.samplesperpixel:
            pixels = self._without_extra(pixels)
        if packed_as_bytes and pixels.dtype == np.uint16 and page.bitspersample < 16:
            pixels = (pixels >> (page.bitspersample - 8)).astype(np.uint8)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            pixels = ~pixels if pixels.dtype.kind in "iu" else -pixels
        # A mark of 0 is black as it is.
        if self.is_deep and _NO_DATA in page.tags and page.nodata and (missing := pixels == page.nodata).any():
            pixels = np.where(missing, np.float32("nan"), pixels)
        return pixels

    def _without_extra(self, pixels: np.ndarray) -> np.ndarray:
        is_alpha = any(extra != EXTRASAMPLE.UNSPECIFIED for extra in self._page.extrasamples)
        is_rgb = self._page.photometric == PHOTOMETRIC.RGB
        count = pixels.shape[2]
        if not ((is_rgb and count == 4) or (is_alpha and count in (2, 4))):
            return pixels
        if pixels[..., -1].min() != pixels[..., -1].max():
            warn(f"The last of the {count} channels of photos in {self._path.parent} is not used. data.bands chooses.")
        return pixels[..., :-1]


def _axes(series: Any) -> str:
    """Unless it is told more, tifffile saves an array (H, W, 5) as H pages that are 5 pixels wide."""
    is_bands_last = series.kind == "shaped" and series.axes == "QYX" and series.shape[2] < min(*series.shape[:2], 32)
    return "YXS" if is_bands_last else series.axes


def is_tiff(path: Path, kind: str = "image") -> bool:
    """By its content, whatever its suffix."""
    try:
        with path.open("rb") as file:
            return file.read(4) in _SIGNATURES
    except OSError as error:
        raise DataError(f"Cannot read the {kind} {path}: {error.strerror}.") from error


@contextmanager
def opened_tiff(path: Path, kind: str = "image") -> Iterator[Tiff]:
    """With only its header read, and its size checked. A failure to read it names it."""
    try:
        with tifffile.TiffFile(path) as file:
            yield Tiff(file, path, kind)
    except (DataError, Warning):
        raise
    except Exception as error:  # each codec has errors of its own
        raise DataError(f"Cannot read the {kind} {path}: it is damaged ({error}). Replace or remove it.") from error
