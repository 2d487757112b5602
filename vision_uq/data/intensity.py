"""From the channels and values that a camera stored to the RGB bytes that a network sees."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vision_uq.runtime.errors import ConfigError, DataError

# The share of values at each end that may be hot or dead pixels.
OUTLIER_SHARE = 0.001
VALUES_A_PHOTO = 100_000
# A 16-bit photo whose values stay under this, or within half as many of each other, is from a camera of fewer bits.
LEAST_16_BIT_PEAK = 2**14
_WHERE_TO_GIVE = "as data.window, as predict's window, or to the model's set_window"


@dataclass(frozen=True)
class IntensityMapping:
    """`window` holds the values of 16-bit and float photos that become black and white. 8-bit photos stay as they are.

    Without one, a photo must show that it spans 16 bits, or hold floats in [0, 1]. `bands` are the one or three
    channels to use, counted from 0.
    """

    window: tuple[float, float] | None = None
    bands: tuple[int, ...] | None = None

    @classmethod
    def checked(cls, window: Sequence[float] | None, bands: Sequence[int] | None) -> "IntensityMapping":
        """From a user's lists."""
        if window is not None and not (len(window) == 2 and -math.inf < window[0] < window[1] < math.inf):
            raise ConfigError(f"window is [low,high], the values that become black and white, not {list(window)}.")
        if bands is not None and (len(bands) not in (1, 3) or any(band < 0 or band % 1 for band in bands)):
            raise ConfigError(f"bands lists one or three channels, counted from 0, not {list(bands)}.")
        return cls(
            None if window is None else (float(window[0]), float(window[1])),
            None if bands is None else tuple(map(int, bands)),
        )

    def __call__(self, pixels: np.ndarray, what: str = "The image") -> np.ndarray:
        """RGB uint8 (H, W, 3), from (H, W) or (H, W, C). Errors name `what` it is."""
        pixels = self._as_bytes(self.chosen(pixels, what), what)
        return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2))

    def chosen(self, pixels: np.ndarray, what: str) -> np.ndarray:
        """The one or three bands, (H, W, C)."""
        pixels = np.atleast_3d(pixels)
        count = pixels.shape[2]
        if self.bands and max(self.bands) >= count:
            raise DataError(
                f"{what} has {count} channel(s), but the bands to use are {list(self.bands)}, counted from 0. Give "
                "photos with those channels, or other bands."
            )
        if not self.bands and count not in (1, 3):
            raise DataError(
                f"{what} has {count} channels, and a model takes one or three. Choose them, counted from 0, as in "
                f"data.bands={'[0,1,2]' if count > 3 else '[0]'} (for predict, bands=)."
            )
        return pixels[..., list(self.bands)] if self.bands else pixels

    def _as_bytes(self, pixels: np.ndarray, what: str) -> np.ndarray:
        if pixels.dtype == np.uint8:
            return pixels
        if self.window:
            return _through(self.window, pixels, what)
        if pixels.dtype == np.uint16:
            _check_spans_16_bits(pixels, what)
            return (pixels >> 8).astype(np.uint8)
        if pixels.dtype.kind == "f" and 0 <= (known := np.nan_to_num(pixels)).min() <= known.max() <= 1:
            return (255 * known).round().astype(np.uint8)
        raise DataError(f"{what} holds {pixels.dtype} of no known range. Give its window=[LOW,HIGH], {_WHERE_TO_GIVE}.")


def _check_spans_16_bits(pixels: np.ndarray, what: str) -> None:
    """A PNG does not say that its camera had 12 or 14 bits. Its top 8 would then be nearly black, or nearly flat."""
    if not (_some_values(pixels) % 257).any():  # 8 bits, which were widened to 16
        return
    low, high = find_window([pixels]) or (0, 0)
    if high < LEAST_16_BIT_PEAK:
        bits = next(bits for bits in (8, 10, 12, 14) if high < 2**bits)
        guess = f"window=[0,{2**bits - 1}] for {bits} bits"
    elif high - low < LEAST_16_BIT_PEAK / 2:
        guess = f"window=[{low:g},{high:g}]"
    else:
        return
    raise DataError(
        f"{what} holds 16-bit values from only {low:g} to {high:g}, and the model has no window for such photos. Give "
        f"the camera's range, such as {guess} or window=[0,65535] for all 16, {_WHERE_TO_GIVE}."
    )


def _through(window: tuple[float, float], pixels: np.ndarray, what: str) -> np.ndarray:
    """Each byte stands for a 256th of the window, so that (0, 65535) gives the top 8 bits. NaN is black."""
    low, high = window
    result = np.empty(pixels.shape, np.uint8)
    for top in range(0, len(pixels), 256):  # float64 is too large to hold for a whole photo
        rows = np.nan_to_num(pixels[top : top + 256].astype(np.float64), nan=low).clip(low, high)
        result[top : top + 256] = ((rows - low) * 256 / (high - low)).clip(max=255)
    values = _some_values(pixels)
    # A photo of one or two values is blank in any window, and saturated pixels are white in any.
    is_washed_out = values.size and ((values > high) & (values < values.max())).mean() > 0.9
    is_erased = not ((result > 0) & (result < 255)).any() and len(np.unique(values)) > 2
    if is_washed_out or is_erased:
        raise DataError(
            f"{what} holds values from {values.min():g} to {values.max():g}, of which the window from {low:g} to "
            f"{high:g} shows almost none. Remove it if it is blank, or give its window=[LOW,HIGH], {_WHERE_TO_GIVE}."
        )
    return result


def find_window(photos: Iterable[np.ndarray]) -> tuple[float, float] | None:
    """The range of the photos' values, without hot pixels and marks for no data. None if they hold no number."""
    values = np.sort(np.concatenate([np.zeros(0), *map(_some_values, photos)]))
    if not values.size:
        return None
    values = _without_fill(_without_fill(values)[::-1])[::-1]
    low, high = np.quantile(values, [OUTLIER_SHARE, 1 - OUTLIER_SHARE])
    # Values that trail off from the rest are no outliers.
    reach = (high - low) / 4 or math.inf
    kept = values[(values >= low - reach) & (values <= high + reach)]
    return float(kept[0]), float(kept[-1] if kept[-1] > kept[0] else kept[0] + max(1, abs(kept[0])))


def _some_values(pixels: np.ndarray) -> np.ndarray:
    step = math.ceil(math.sqrt(pixels.size / VALUES_A_PHOTO))
    values = pixels[::step, ::step].ravel()
    return values[np.isfinite(values)].astype(np.float64)


def _without_fill(values: np.ndarray) -> np.ndarray:
    """Sorted values without their first, if that lies as far off as -9999 or the black border of a thermal image."""
    rest = values[values != values[0]]
    if not rest.size:
        return values
    near, far = np.quantile(rest, [OUTLIER_SHARE, 1 - OUTLIER_SHARE])[:: 1 if rest[0] <= rest[-1] else -1]
    # One value over most of the picture is more likely its background.
    is_background = values[0] > -999 and len(rest) < len(values) / 2
    return rest if abs(near - values[0]) > 4 * abs(far - near) > 0 and not is_background else values
