"""Settling what the classes of mask files are, and how the pixels stand for them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vision_uq.data.blending import VISIBLE_STEP, unpack
from vision_uq.data.dataset import SEGMENTATION, Dataset, Frame
from vision_uq.data.images import JPEG_SUFFIXES
from vision_uq.data.masks import (
    GREY,
    VOID,
    WHITE,
    ByColour,
    ByNearestShade,
    ByValue,
    MaskCoding,
    MaskPixels,
    TwoLevels,
    pack,
)
from vision_uq.data.readers.class_lists import ListedClass, check_classes, class_list, read_class_list
from vision_uq.data.readers.mask_survey import MaskSurvey
from vision_uq.data.readers.paths import child
from vision_uq.data.readers.reading import Problems, Reading
from vision_uq.drawing.colours import class_colours
from vision_uq.runtime.errors import DataError, warn
from vision_uq.runtime.limits import MOST_CLASSES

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
    first = _first_mask(frames)
    in_colour = bool(first and first.in_colour)
    # Copies of CamVid in eleven classes often keep the table of the original 32 beside them.
    only_own = format == "camvid" and not in_colour
    path = child(reading.root, "classes.txt") if only_own else class_list(reading.root, in_colour)
    listed = list(own) or (read_class_list(path) if path else [])
    if listed and (listed[0].colour or listed[0].value is not None):
        # Beside masks of indices, a table's colours are only for showing them.
        by_colour = bool(listed[0].colour) and (not first or _looks_as_listed(first, listed))
        return _from_table(reading, format, frames, listed, by_colour)
    names = reading.classes or tuple(entry.name for entry in listed) or tuple(default)
    if names or path:
        check_classes(names, "data.classes" if reading.classes else path)
    masks = [frame.mask_path for frame in frames if frame.mask_path]
    if len(names) <= 2:
        survey = MaskSurvey.of(masks, reading.problems, reading.ignore_index)
        return _from_masks(reading, format, frames, names, survey)
    if first and names != tuple(default) and _holds_greys(first, len(names), reading.ignore_index):
        coding, found = _decide(MaskSurvey.of(masks, reading.problems, reading.ignore_index), reading, len(names))
        if coding.translates and len(found) == len(names):
            return named(reading, format, frames, names, coding)
    return named(reading, format, frames, names, MaskCoding())


def _first_mask(frames: Sequence[Frame]) -> MaskPixels | None:
    """One that shows something, since a blank mask is often saved in another mode."""
    first = None
    for frame in frames[:: 1 + len(frames) // 50]:
        with Problems().noted():  # a damaged mask is named when its frame is read
            pixels = MaskPixels.read(frame.mask_path) if frame.mask_path else None
            if pixels is None or np.ptp(pixels.values):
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


def _from_masks(
    reading: Reading, format: str, frames: Sequence[Frame], names: tuple[str, ...], survey: MaskSurvey
) -> Dataset:
    coding, found = _decide(survey, reading, len(names))
    if names and not coding.translates:
        found = list(names)
    data = named(replace(reading, classes=names or None), format, frames, found, coding)
    return replace(data, made_classes=not names and not found[0].startswith("#"))


def _decide(survey: MaskSurvey, reading: Reading, listed: int) -> tuple[MaskCoding, list[str]]:
    """The coding and stand-in names, for masks with `listed` named classes (or none)."""
    root, may_be_two = reading.root, listed <= 2 and reading.ignore_index not in (0, 1, VOID)
    if may_be_two and survey.two_levels:
        if survey.black_and_white and GREY in survey.colours:
            warn(
                f"Some masks hold 0 and 1, and others 0 and 255, such as {survey.black_and_white}. 255 is read as the "
                "foreground. If it is void, set data.ignore_index=255."
            )
        return TwoLevels(), stand_in_names(2)
    shades = survey.real_shades()
    if may_be_two and survey.blurred_two_levels and len(shades) <= 2:
        warn(f"The masks in {root} are black and white with blurred edges. They are cut at half brightness.")
        return TwoLevels(above=127), stand_in_names(2)
    if shades and not (survey.in_colour and listed and (len(shades), shades[0]) != (2, 0)):
        return _blended(shades, reading)
    if survey.in_colour or survey.spread_greys:
        if len(survey.colours) > MOST_GUESSED_COLOURS or (survey.in_colour and listed):
            raise DataError(f"The mask {survey.in_colour} is in colour. Add a colour table with lines 'R G B NAME'.")
        colours = [colour for colour in sorted(survey.colours) if colour / GREY != reading.ignore_index]
        warn(f"{root} has no colour table, so each of its masks' {len(colours)} shades is a class, from dark to light.")
        table = dict.fromkeys(survey.colours, VOID) | {colour: index for index, colour in enumerate(colours)}
        return ByColour(table), [f"#{colour:06x}" for colour in colours]
    if survey.too_large and not listed:
        raise DataError(
            f"The mask {survey.too_large} holds a value over the limit of {MOST_CLASSES} classes. If it is void, set "
            "data.ignore_index. If values have gaps, list them in classes.txt as 'VALUE NAME'."
        )
    if survey.has_near_white and not listed:
        raise DataError(f"The masks in {root} hold {len(survey.values)} grey levels, as if saved as JPEG. Use PNG.")
    highest = max(survey.values.keys() - {VOID, reading.ignore_index}, default=0)
    if lossy := next((path for path in survey.variety if path.suffix.lower() in JPEG_SUFFIXES), None):
        warn(f"The mask {lossy} is a JPEG, which changes class indices at every edge. Save the masks as PNG.")
    elif not listed and highest > min(MOST_GUESSED_COLOURS, 2 * len(survey.values) + 8):
        warn(
            f"The masks in {root} hold {len(survey.values)} values up to {highest}, which makes {highest + 1} classes. "
            "If there are fewer, list them in classes.txt as 'VALUE NAME'."
        )
    return MaskCoding(), stand_in_names(max(2, min(highest, MOST_CLASSES) + 1))


def _blended(shades: list[int], reading: Reading) -> tuple[MaskCoding, list[str]]:
    """The classes that masks of these packed colours would have without their blended edges."""
    in_colour, levels = any(shade % GREY for shade in shades), [shade // GREY for shade in shades]
    warn(
        f"The masks in {reading.root} have blended edges. Their real shades are taken to be "
        f"{', '.join(map(str, unpack(shades).tolist() if in_colour else levels))}, and blended pixels go to the "
        "nearest or are void. If a class is missing, list the classes with their values or colours."
    )
    if not in_colour and len(levels) > 2 and np.diff(levels).min() < VISIBLE_STEP / 3:
        labels = [VOID if level == reading.ignore_index else level for level in levels]
        count = max({*labels} - {VOID}) + 1
        return ByNearestShade(dict(zip(shades, labels, strict=True))), stand_in_names(count)
    kept = [shade for shade in shades if shade / GREY != reading.ignore_index]
    table = dict.fromkeys(shades, VOID) | {shade: index for index, shade in enumerate(kept)}
    on_black = len(kept) == 2 and kept[0] == 0 and (in_colour or kept[1] == WHITE)
    return ByNearestShade(table), stand_in_names(2) if on_black else [f"#{shade:06x}" for shade in kept]
