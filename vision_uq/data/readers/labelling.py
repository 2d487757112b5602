"""Settling what the classes of mask files are, and how the pixels stand for them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from vision_uq.data.blending import CALM, VISIBLE_STEP, pack, thin_regions, unpack
from vision_uq.data.dataset import SEGMENTATION, Dataset, Frame
from vision_uq.data.masks import (
    GREY,
    VOID,
    WHITE,
    AnyObject,
    ByColour,
    ByNearestShade,
    ByValue,
    MaskCoding,
    MaskPixels,
    TwoLevels,
    palettes_disagree,
)
from vision_uq.data.readers.class_lists import ListedClass, check_classes, class_list, classes_in_mask, read_class_list
from vision_uq.data.readers.instances import number_their_objects
from vision_uq.data.readers.layers import check_one_class_each, layer_classes, tagged_by_folder, tags_name_classes
from vision_uq.data.readers.mask_values import MaskValues
from vision_uq.data.readers.paths import child
from vision_uq.data.readers.reading import Problems, Reading
from vision_uq.drawing.colours import class_colours
from vision_uq.runtime.errors import DataError, warn
from vision_uq.runtime.limits import MOST_CLASSES
from vision_uq.runtime.progress import track

_VOID_NAMES = ("void", "ignore", "ignored", "__ignore__", "unlabeled", "unlabelled")
# Without a colour table, more colours than this are taken for smoothing.
MOST_GUESSED_COLOURS = 64


def stand_in_names(count: int) -> list[str]:
    """For classes that nothing names."""
    return ["background", "foreground"] if count == 2 else [f"class {index}" for index in range(count)]


def named(reading: Reading, format: str, frames: Sequence[Frame], names: Sequence[str], coding: MaskCoding) -> Dataset:
    """A data set whose classes are known. The user's names replace them, one for one."""
    if reading.classes and len(reading.classes) != len(names):
        raise DataError(f"data.classes names {len(reading.classes)} classes, but the data has {len(names)}.")
    classes = reading.classes or tuple(names)
    check_classes(classes, "data.classes" if reading.classes else reading.root)
    return Dataset(reading.root, format, SEGMENTATION, tuple(frames), classes, class_colours(classes), coding=coding)


def labelled(
    reading: Reading, format: str, frames: Sequence[Frame], default: Sequence[str] = (), own: Sequence[ListedClass] = ()
) -> Dataset:
    """Classes come from the user, or else a file that lists them, the format's `default` or the masks themselves.

    `own` is the content of that file, where the format keeps it in a place of its own.
    """
    frames = tagged_by_folder(frames)
    paths = [file.path for frame in frames for file in frame.masks]
    expand_palettes = palettes_disagree(paths)
    first = _first_mask(paths, expand_palettes)
    # Copies of CamVid in eleven classes often keep the table of the original 32 beside them.
    in_colour = bool(first and first.in_colour)
    root = reading.root
    listing = child(root, "classes.txt") if format == "camvid" and not in_colour else class_list(root, in_colour)
    listed = list(own) or (read_class_list(listing) if listing else [])
    if not (listed or reading.classes):
        # An editor may have dropped the names from the masks that were corrected.
        listed = next(filter(None, map(classes_in_mask, paths[:: 1 + len(paths) // 50])), [])
    given = reading.classes or tuple(entry.name for entry in listed)
    names = given or tuple(default)
    # Reading every mask takes time, so it is left until it is needed.
    values = cache(partial(MaskValues.of, paths, reading.problems, reading.ignore_index, expand_palettes))
    has_tags = tags_name_classes(frames, given)

    if reading.binary:
        data = _two_classes(reading, format, frames, names, values())
    elif has_tags and (coding := _black_and_white(values(), None)):
        classes, tag_classes = layer_classes(frames, given, reading)
        data = replace(named(replace(reading, classes=None), format, frames, classes, coding), tag_classes=tag_classes)
    elif listed and (listed[0].colour or listed[0].value is not None):
        # Beside masks of indices, a table's colours are only for showing them.
        by_colour = bool(listed[0].colour) and (not first or _looks_as_listed(first, listed))
        data = _from_table(reading, format, frames, listed, by_colour)
    elif len(names) <= 2:
        if names or listing:
            check_classes(names, "data.classes" if reading.classes else listing)
        data = _from_masks(reading, format, frames, names, values())
    else:
        coding = MaskCoding()
        if first and names != tuple(default) and _holds_greys(first, len(names), reading.ignore_index):
            by_shade, found = _decide(values(), reading, len(names))
            coding = by_shade if len(found) == len(names) else coding
        data = named(reading, format, frames, names, coding)

    if first and first.is_lossy and np.ptp(first.values) and type(data.coding) in (MaskCoding, AnyObject):
        raise DataError(f"The mask {first.path} is a JPEG, which changes class indices at every edge. Save it as PNG.")
    if has_tags and not (data.tag_classes or reading.binary):
        check_one_class_each(frames, expand_palettes)
    return replace(data, expand_palettes=expand_palettes)


def _first_mask(paths: Sequence[Path], expand_palettes: bool) -> MaskPixels | None:
    """One that shows something, since a blank mask is often saved in another mode."""
    first = None
    for path in paths[:: 1 + len(paths) // 50]:
        with Problems().noted():  # a damaged mask is named when its frame is read
            pixels = MaskPixels.read(path, expand_palettes)
            if np.ptp(pixels.values):
                return pixels
            first = first or pixels
    return first


def _holds_greys(pixels: MaskPixels, classes: int, ignore_index: int | None) -> bool:
    """Whether it has grey levels that cannot be the indices of so many classes."""
    if pixels.palette is not None or (pixels.colours() % GREY).any():
        return False
    return max({*np.unique(pixels.indices()).tolist()} - {VOID, ignore_index}, default=0) > max(classes, VISIBLE_STEP)


def _from_table(
    reading: Reading, format: str, frames: Sequence[Frame], listed: list[ListedClass], by_colour: bool
) -> Dataset:
    """Several entries may share a name, which merges them. An entry without a value has that of its place."""
    listed = [replace(entry, value=place) if entry.value is None else entry for place, entry in enumerate(listed)]
    kept = {entry.name: entry.colour for entry in reversed(listed) if not _is_void(entry, reading)}
    names = list(dict.fromkeys(entry.name for entry in listed if entry.name in kept))
    labels = [VOID if _is_void(entry, reading) else names.index(entry.name) for entry in listed]
    keys = [int(pack(entry.colour) if by_colour and entry.colour else entry.value or 0) for entry in listed]
    if len(set(keys)) < len(keys):
        raise DataError(
            f"The list of classes in {reading.root} gives two classes the same {'colour' if by_colour else 'value'}."
        )
    table = dict(zip(keys, labels, strict=True))
    void = {VOID: VOID} if reading.ignore_index is None else {VOID: VOID, reading.ignore_index: VOID}
    data = named(reading, format, frames, names, ByColour(table) if by_colour else ByValue(void | table))
    colours = tuple(filter(None, map(kept.get, names)))
    return replace(data, colours=colours or data.colours)


def _is_void(entry: ListedClass, reading: Reading) -> bool:
    return entry.name.lower() in _VOID_NAMES or entry.value == reading.ignore_index


def _looks_as_listed(pixels: MaskPixels, listed: list[ListedClass]) -> bool:
    colours = [int(pack(entry.colour)) for entry in listed if entry.colour]
    shown = {*np.unique(pixels.colours()).tolist()}
    if pixels.in_colour and shown - {*colours} and shown <= {index * GREY for index in (*range(len(listed)), VOID)}:
        return False  # indices, saved in three channels
    if pixels.in_colour or pixels.palette is not None:
        return pixels.in_colour or {*pixels.colours()[pixels.values != VOID].tolist()} <= {*colours}
    return not any(colour % GREY for colour in colours)


def _two_classes(
    reading: Reading, format: str, frames: Sequence[Frame], names: tuple[str, ...], values: MaskValues
) -> Dataset:
    """Whatever a mask marks is the foreground."""
    # Beside a few numbered objects, 255 is void as usual. Among many, it is one more of them.
    has_void = 0 < max(values.pixels.keys() - {VOID}, default=0) < VOID // 2
    void = VOID if reading.ignore_index is None and has_void else reading.ignore_index
    coding = _black_and_white(values, reading.ignore_index) or AnyObject(void)
    data = named(reading, format, frames, names if len(names) == 2 else stand_in_names(2), coding)
    return replace(data, made_classes=len(names) != 2)


def _from_masks(
    reading: Reading, format: str, frames: Sequence[Frame], names: tuple[str, ...], values: MaskValues
) -> Dataset:
    may_be_numbered = reading.binary is None and not names and len(values.pixels.keys() | values.colours) > 3
    if may_be_numbered and number_their_objects(frames, reading.ignore_index):
        raise DataError(
            f"In masks such as {values.variety.most_common(1)[0][0]}, each object seems to have its own number. Merge "
            "them into one class with data.binary=true. If the numbers are classes, list those in classes.txt, or set "
            "data.binary=false."
        )
    coding, found = _decide(values, reading, len(names))
    if names and not coding.translates:
        found = list(names)
    data = named(replace(reading, classes=names or None), format, frames, found, coding)
    return replace(data, made_classes=not names and not found[0].startswith("#"))


def _black_and_white(values: MaskValues, ignore_index: int | None) -> MaskCoding | None:
    """The coding of masks that only mark where something is, if they are such."""
    if ignore_index in (0, 1, VOID):
        return None
    if values.two_levels or (values.pixels.keys() == {0, 1} and not values.in_colour):
        return TwoLevels()
    return TwoLevels(above=127) if values.blurred_two_levels and len(values.real_shades) <= 2 else None


def _decide(values: MaskValues, reading: Reading, listed: int) -> tuple[MaskCoding, list[str]]:
    """The coding and stand-in names, for masks with `listed` named classes (or none)."""
    root = reading.root
    may_be_two = listed <= 2 and reading.ignore_index not in (0, 1, VOID)
    if may_be_two and values.two_levels:
        if values.black_and_white and GREY in values.colours:
            raise DataError(
                f"Some masks hold 0 and 1, and others 0 and 255, such as {values.black_and_white}. If 255 is the "
                "foreground too, set data.binary=true. If it is void, set data.ignore_index=255."
            )
        return TwoLevels(), stand_in_names(2)
    shades = values.real_shades
    is_blurred = may_be_two and values.blurred_two_levels and len(shades) <= 2
    if not listed and (shades or is_blurred):
        _check_no_thin_class(values, shades or [0, WHITE])
    if is_blurred:
        warn(f"The masks in {root} are black and white with blurred edges. They are cut at half brightness.")
        return TwoLevels(above=127), stand_in_names(2)
    if shades and not (values.in_colour and listed and (len(shades), shades[0]) != (2, 0)):
        return _blended(shades, reading)
    if values.in_colour or values.spread_greys:
        if len(values.colours) > MOST_GUESSED_COLOURS or (values.in_colour and listed):
            raise DataError(
                f"The mask {values.in_colour} is in colour. Add a colour table with lines 'R G B NAME', or make all "
                "colours one class with data.binary=true."
            )
        colours = [colour for colour in sorted(values.colours) if colour / GREY != reading.ignore_index]
        warn(f"{root} has no colour table, so each of its masks' {len(colours)} shades is a class, from dark to light.")
        table = dict.fromkeys(values.colours, VOID) | {colour: index for index, colour in enumerate(colours)}
        return ByColour(table), [f"#{colour:06x}" for colour in colours]
    if values.too_large and not listed:
        raise DataError(
            f"The mask {values.too_large} holds a value over the limit of {MOST_CLASSES} classes. If it is void, set "
            "data.ignore_index. If values have gaps, list them in classes.txt as 'VALUE NAME'. If each object has its "
            "own number, set data.binary=true."
        )
    if values.has_near_white and not listed:
        raise DataError(
            f"The masks in {root} hold {len(values.pixels)} grey levels, as if smoothed or saved as JPEG. List the "
            "classes in classes.txt as 'VALUE NAME', or save the masks as PNG without smoothing."
        )
    highest = max(values.pixels.keys() - {VOID, reading.ignore_index}, default=0)
    has_wide_gaps = highest > min(MOST_GUESSED_COLOURS, 2 * len(values.pixels) + 8)
    if has_wide_gaps and not listed and reading.binary is None:
        raise DataError(
            f"The masks in {root} hold {len(values.pixels)} values up to {highest}, which would make {highest + 1} "
            "classes. List the real ones in classes.txt as 'VALUE NAME', or set data.binary=false if there are so many."
        )
    return MaskCoding(), stand_in_names(max(2, min(highest, MOST_CLASSES) + 1))


def _check_no_thin_class(values: MaskValues, shades: list[int]) -> None:
    """Classes are found by the areas that they fill, and one that is a few pixels wide fills none."""
    for path in track(values.variety, "Looking for thin classes"):
        for region in thin_regions(values.read(path).colours(), shades):
            # Of two classes, the second may be thin in places, as long as it comes to its full shade there.
            if len(shades) > 2 or np.abs(unpack(shades) - region.peak).max(axis=1).min() > CALM:
                rows, columns = region.core
                raise DataError(
                    f"The mask {path} is smoothed or a JPEG, and its thin region at x={columns[0]}, y={rows[0]} may "
                    "be a class of its own. List the classes in classes.txt, as 'VALUE NAME' or 'R G B NAME'."
                )


def _blended(shades: list[int], reading: Reading) -> tuple[MaskCoding, list[str]]:
    """The classes that masks of these packed colours would have without their blended edges."""
    in_colour = any(shade % GREY for shade in shades)
    levels = [shade // GREY for shade in shades]
    warn(
        f"The masks in {reading.root} have blended edges. Their real shades are taken to be "
        f"{', '.join(map(str, unpack(shades).tolist() if in_colour else levels))}, and blended pixels go to the "
        "nearest or are void."
    )
    if not in_colour and len(levels) > 2 and np.diff(levels).min() < VISIBLE_STEP / 3:
        labels = [VOID if level == reading.ignore_index else level for level in levels]
        count = max({*labels} - {VOID}) + 1
        return ByNearestShade(dict(zip(shades, labels, strict=True))), stand_in_names(count)
    kept = [shade for shade in shades if shade / GREY != reading.ignore_index]
    table = dict.fromkeys(shades, VOID) | {shade: index for index, shade in enumerate(kept)}
    on_black = len(kept) == 2 and kept[0] == 0 and (in_colour or kept[1] == WHITE)
    return ByNearestShade(table), stand_in_names(2) if on_black else [f"#{shade:06x}" for shade in kept]
