"""What a data set's masks hold, for where no file says how to read them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from vision_uq.data.blending import VISIBLE_STEP, ShadeCounts
from vision_uq.data.masks import GREY, VOID, WHITE, MaskPixels
from vision_uq.data.readers.reading import Problems
from vision_uq.runtime.limits import MOST_CLASSES
from vision_uq.runtime.progress import track

_FULL_16_BIT = 2**16 - 1
# Smoothing is looked for in this many masks, those with the most shades.
SAMPLED_MASKS = 12


@dataclass
class MaskValues:
    """The values and colours of all of a data set's masks."""

    # Whether a palette's colours count, in place of its indices.
    expand_palettes: bool = False
    # The pixels of each index or grey level, over the masks that are not in colour.
    pixels: Counter[int] = field(default_factory=Counter)
    colours: set[int] = field(default_factory=set)
    # The first mask of each kind: in colour; with both 1 and 255; with only 0 and 255; with a value past 255.
    in_colour: Path | None = None
    one_beside_void: Path | None = None
    black_and_white: Path | None = None
    too_large: Path | None = None
    # How many different values each mask holds.
    variety: Counter[Path] = field(default_factory=Counter)
    # How many of each mask's pixels are neither nearly black nor nearly white.
    greys: Counter[Path] = field(default_factory=Counter)

    @classmethod
    def of(
        cls, paths: Sequence[Path], problems: Problems, ignore_index: int | None, expand_palettes: bool
    ) -> "MaskValues":
        found = cls(expand_palettes)
        problems.each(lambda path: found._add(found.read(path), ignore_index), track(paths, "Reading the masks"))
        return found

    def read(self, path: Path) -> MaskPixels:
        return MaskPixels.read(path, self.expand_palettes)

    def _add(self, pixels: MaskPixels, ignore_index: int | None) -> None:
        values, counts = np.unique(pixels.values, return_counts=True)
        distinct = MaskPixels(pixels.path, values, pixels.in_colour, pixels.palette)
        self.variety[pixels.path] = len(values)
        if len(self.colours) <= 256:
            self.colours.update(distinct.colours().tolist())
        if pixels.in_colour and (values % GREY).any():
            self.in_colour = self.in_colour or pixels.path
            return
        found = dict(zip(distinct.indices().tolist(), counts.tolist(), strict=True))
        self.pixels.update(found)
        self.greys[pixels.path] = _middling(found)
        if {1, VOID} <= found.keys():
            self.one_beside_void = self.one_beside_void or pixels.path
        if found.keys() in ({0, VOID}, {0, _FULL_16_BIT}):
            self.black_and_white = self.black_and_white or pixels.path
        if any(value > MOST_CLASSES and value != ignore_index for value in found):
            self.too_large = self.too_large or pixels.path

    @cached_property
    def real_shades(self) -> list[int]:
        """The classes' packed colours, if the masks have blended edges. Otherwise none."""

        def among(paths: Iterable[Path]) -> list[int]:
            counts = ShadeCounts()
            for pixels in map(self.read, paths):
                counts.add(pixels.colours(), pixels.is_lossy)
            return counts.real_shades()

        if self.too_large or len(self.colours) < 6:
            return []
        # Among black and white, any third class shows in the masks with the most grey.
        is_plain = self.blurred_two_levels and not self.in_colour
        shades = among(path for path, _ in (self.greys if is_plain else self.variety).most_common(SAMPLED_MASKS))
        if len(shades) <= 2 * is_plain or len(self.variety) <= SAMPLED_MASKS:
            return shades
        return among(track(self.variety, "Finding the classes"))

    @property
    def two_levels(self) -> bool:
        """Black and one other colour, in a way that indices would get wrong."""
        if self.in_colour:
            return len(self.colours) == 2 and 0 in self.colours
        if self.black_and_white:
            return not self.one_beside_void and self.pixels.keys() <= {0, 1, VOID, _FULL_16_BIT}
        return self.colours == {0, WHITE} and VOID not in self.pixels

    @property
    def blurred_two_levels(self) -> bool:
        """Black and white with grey edges, as JPEG or smoothing leaves them."""
        return self.has_near_white and _middling(self.pixels) < 0.1 * self.pixels.total()

    @property
    def has_near_white(self) -> bool:
        return len(self.pixels) > 8 and any(240 <= value < VOID for value in self.pixels) and not self.too_large

    @property
    def spread_greys(self) -> bool:
        """Such as 0, 128 and 255."""
        levels = sorted(self.pixels.keys())
        grey = self.colours == {level * GREY for level in levels}
        return grey and len({*levels} - {VOID}) > 1 and np.diff(levels).min() >= VISIBLE_STEP


def _middling(values: Mapping[int, int]) -> int:
    return sum(count for value, count in values.items() if VISIBLE_STEP <= value <= 255 - VISIBLE_STEP)
