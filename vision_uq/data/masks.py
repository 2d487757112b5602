"""From a mask file's pixels to class indices."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError

import numpy as np
from PIL import ImageOps

from vision_uq.data.blending import are_blends, nearest_shades, pack
from vision_uq.data.images import IMAGE_SUFFIXES, JPEG_SUFFIXES, is_deep, opened, read_pixels
from vision_uq.data.orientation import turn_upright
from vision_uq.data.tiff import is_tiff, opened_tiff
from vision_uq.runtime.errors import DataError, warn
from vision_uq.runtime.limits import check_size
from vision_uq.runtime.progress import track

VOID = 255
MASK_SUFFIXES = IMAGE_SUFFIXES | {".npy"}
# A packed colour is 0xRRGGBB, so a grey level times this is its colour.
GREY = 0x010101
WHITE = 255 * GREY
# Hand-painted masks have a few pixels of no listed colour. Up to this share of a mask, they are void.
STRAY_SHARE = 0.005


@dataclass(frozen=True, eq=False)
class MaskPixels:
    """An upright mask file. `values` (H, W) are grey levels, palette indices or, if `in_colour`, packed colours."""

    path: Path
    values: np.ndarray
    in_colour: bool = False
    # The packed colour of each palette index, (256,).
    palette: np.ndarray | None = None

    @classmethod
    def read(cls, path: Path, expand_palette: bool = False) -> "MaskPixels":
        """With `expand_palette`, a mask with a palette is read as if it had been saved in colour."""
        pixels, palette = _read(path)
        if palette is not None:
            colours = np.pad(pack(palette), (0, 256 - len(palette)))
            return cls(path, colours[pixels], in_colour=True) if expand_palette else cls(path, pixels, palette=colours)
        if pixels.dtype == bool:
            return cls(path, pixels.astype(np.uint8), palette=np.pad([0, WHITE], (0, 254)))
        if pixels.ndim == 3:
            return cls(path, pack(_without_alpha(pixels, path)), in_colour=True)
        if pixels.dtype.kind == "f":
            pixels = np.where(np.isnan(pixels), VOID, pixels)
        if pixels.dtype.kind == "f" and (pixels % 1 != 0).any():
            raise DataError(f"The mask {path} holds fractions. Save it as whole class indices.")
        return cls(path, pixels.astype(np.uint8 if pixels.dtype.itemsize == 1 else np.int32))

    @property
    def is_lossy(self) -> bool:
        return self.path.suffix.lower() in JPEG_SUFFIXES

    def indices(self) -> np.ndarray:
        """Grey levels or palette indices, (H, W)."""
        if not self.in_colour:
            return self.values
        if (self.values % GREY).any():
            raise DataError(f"The mask {self.path} is in colour. Add a colour table with lines 'R G B NAME'.")
        return (self.values // GREY).astype(np.uint8)

    def colours(self) -> np.ndarray:
        """What the mask looks like, as packed colours (H, W)."""
        if self.palette is not None:
            return self.palette[self.values]
        return self.values if self.in_colour else self.values.clip(0, 255).astype(np.int32) * GREY


def palettes_disagree(paths: Iterable[Path]) -> bool:
    """Whether an index has other colours in other masks, or a colour other indices. Then the colours are the labels."""
    by_palette = {}
    for path in paths:
        # A damaged mask is named when its frame is read, and an array has no palette.
        with suppress(DataError), opened(path, "mask") as file:
            if file.mode == "P" and file.palette:
                by_palette[path] = bytes(file.palette.palette)
    if len({*by_palette.values()}) < 2:
        return False
    used: set[tuple[int, int]] = set()
    for path in track(by_palette, "Comparing the palettes"):
        with suppress(DataError):
            pixels = MaskPixels.read(path)
            indices = np.unique(pixels.values)
            used.update(zip(indices.tolist(), replace(pixels, values=indices).colours().tolist(), strict=True))
    return any(len({*column}) < len(used) for column in zip(*used, strict=True))


def looks_like_mask(path: Path) -> bool:
    """Whether a file is made of areas of one value, unlike a photo, an overlay or a depth image."""
    with suppress(DataError):
        pixels = MaskPixels.read(path)
        counts = np.sort(np.unique(pixels.values, return_counts=True)[1])
        # Blended edges add many rare values.
        return len(counts) <= 64 or counts[-4:].sum() > 0.8 * counts.sum()
    return False


def _read_array(path: Path) -> np.ndarray:
    """A NumPy file as (H, W, C). It is mapped, so that its size is known before its values are read."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError, SyntaxError, TokenError) as error:
        raise DataError(f"The mask {path} is damaged or holds Python objects. Save an array of numbers.") from error
    array = array[0] if array.ndim == 3 and len(array) == 1 else array
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf" or not array.size:
        raise DataError(f"The mask {path} is {array.shape} of {array.dtype}. Save it as class indices (H, W).")
    check_size(array.shape[1], array.shape[0], f"The mask {path}")
    return np.atleast_3d(array)


def _read(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Upright values (H, W) or colours (H, W, 3 or 4), and the palette (N, 3) if there is one."""
    if path.suffix.lower() == ".npy":
        array = _read_array(path)
        # Channels of zeros and ones are one-hot classes, and no colours.
        are_colours = array.shape[2] == 3 and array.dtype == np.uint8 and array.max() != 1
        return np.array(_as_channels(array, path, are_colours)), None
    if is_tiff(path, "mask"):
        with opened_tiff(path, "mask") as tiff:
            tiff.refuse_stack()
            if tiff.holds_values or tiff.is_bools:
                return _as_channels(turn_upright(tiff.values(), tiff.orientation), path, tiff.channels_mix), None
    with opened(path, "mask") as file:
        if file.mode in ("RGB", "RGBA") and is_deep(path, "mask"):  # Pillow would keep the top 8 bits
            return _as_channels(read_pixels(path, all_bands=True), path, True), None
        ImageOps.exif_transpose(file, in_place=True)
        pixels = np.array(file.convert("RGBA") if file.mode in ("LA", "PA", "CMYK") else file)
        return pixels, np.reshape(file.getpalette() or (), (-1, 3)) if file.mode == "P" else None


def _as_channels(pixels: np.ndarray, path: Path, are_colours: bool) -> np.ndarray:
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    if not are_colours or pixels.shape[2] > 4 or (pixels % 1 != 0).any():
        raise DataError(f"The mask {path} has {pixels.shape[2]} channels. Save it as one channel of class indices.")
    pixels = pixels[..., [0, 0, 0, 1]] if pixels.shape[2] == 2 else pixels
    return np.where(pixels > 255, pixels // 256, pixels).astype(np.uint8)


def _without_alpha(pixels: np.ndarray, path: Path) -> np.ndarray:
    """In a mask painted on a clear layer, what is clear counts as black."""
    if pixels.shape[2] == 3 or pixels[..., 3].min() == pixels[..., 3].max():
        return pixels[..., :3]
    painted = pixels[..., :3] * (pixels[..., 3:] > 0)
    if not painted.any():
        raise DataError(f"The mask {path} is only in its alpha channel. Save that channel as a grey image.")
    return painted


class MaskCoding:
    """How a data set's masks stand for its classes. Here, a value is the class's index."""

    @property
    def translates(self) -> bool:
        """Whether the labels are other than the file's values. If so, their void is always 255."""
        return type(self) is not MaskCoding

    def __call__(self, pixels: MaskPixels) -> np.ndarray:
        return pixels.indices()


@dataclass(frozen=True)
class TwoLevels(MaskCoding):
    """Black is class 0, and whatever is brighter than the grey level `above` is class 1."""

    above: int = 0

    def __call__(self, pixels: MaskPixels) -> np.ndarray:
        return (pixels.colours() > self.above * GREY).astype(np.uint8)


@dataclass(frozen=True)
class AnyObject(MaskCoding):
    """For masks that number their objects: 0 is class 0, `void` is void, and every other value is class 1."""

    void: int | None

    def __call__(self, pixels: MaskPixels) -> np.ndarray:
        return np.where(pixels.values == self.void, VOID, pixels.values != 0).astype(np.uint8)


@dataclass(frozen=True)
class ByValue(MaskCoding):
    """`table` gives each value's class index, or void."""

    table: Mapping[int, int]

    def __call__(self, pixels: MaskPixels) -> np.ndarray:
        values = pixels.indices()
        labels, listed = _look_up(self.table, values)
        if not listed.all():
            greys = {value * GREY: label for value, label in self.table.items() if label != VOID and 0 <= value <= 255}
            are_shades = pixels.palette is None and values.max() <= 255 and np.diff(sorted(greys)).min(initial=255) > 8
            if are_shades and (blended := _if_blended(pixels, greys, 0)) is not None:
                return np.where(listed & (labels == VOID), labels, blended)
            raise DataError(
                f"The mask {pixels.path} holds the value {values[~listed][0]}, which is no class's. List it, or make "
                "it void with data.ignore_index."
            )
        return labels


@dataclass(frozen=True)
class ByColour(MaskCoding):
    """`table` gives each packed colour's class index, or void. Palette index 255 is void too."""

    table: Mapping[int, int]

    def __call__(self, pixels: MaskPixels) -> np.ndarray:
        colours = pixels.colours()
        labels, listed = _look_up(self.table, colours)
        if pixels.palette is not None:
            listed |= pixels.values == VOID
        if (share := 1 - listed.mean()) > STRAY_SHARE:
            if (blended := _if_blended(pixels, self.table, STRAY_SHARE)) is not None:
                return blended
            raise DataError(
                f"{share:.1%} of the mask {pixels.path} has colours that are no class's, such as "
                f"#{colours[~listed][0]:06x}. Add them to the colour table."
            )
        if share:
            warn(f"A few pixels of masks in {pixels.path.parent} have a colour that is no class's. They are void.")
        return labels


@dataclass(frozen=True)
class ByNearestShade(MaskCoding):
    """For masks with blended edges. `table` gives each real packed colour's class index, or void."""

    table: Mapping[int, int]

    def __call__(self, pixels: MaskPixels) -> np.ndarray:
        # The last entry is for the blends.
        labels = np.array([*self.table.values(), VOID], np.uint8)
        return labels[nearest_shades(pixels.colours(), list(self.table))]


def _if_blended(pixels: MaskPixels, table: Mapping[int, int], stray_share: float) -> np.ndarray | None:
    """The labels, if the colours that the table lacks are blends of its own."""
    if len(table) < 2 or not are_blends(pixels.colours(), list(table), pixels.is_lossy, stray_share):
        return None
    warn(f"Masks in {pixels.path.parent} have blended edges. Those pixels go to the nearest class, or are void.")
    return ByNearestShade(table)(pixels)


def _look_up(table: Mapping[int, int], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels as uint8, void where a value is not in the table, and where it is."""
    keys, labels = np.array(sorted(table.items())).T
    places = np.searchsorted(keys, values).clip(max=len(keys) - 1)
    listed = keys[places] == values
    return np.where(listed, labels[places], VOID).astype(np.uint8), listed
