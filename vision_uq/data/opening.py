"""Opening a folder as a data set."""

import logging
import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from vision_uq.data.copies import with_copies_grouped
from vision_uq.data.dataset import RELOCALISATION, SEGMENTATION, SPLITS, Dataset, Frame
from vision_uq.data.formats import READERS, recognise
from vision_uq.data.holdout import make_splits
from vision_uq.data.images import AS_STORED, JPEG_SUFFIXES, is_deep, natural_key, read_pixels
from vision_uq.data.intensity import IntensityMapping, find_window
from vision_uq.data.merging import merged
from vision_uq.data.orientation import LABELS_ON
from vision_uq.data.readers.class_lists import class_list
from vision_uq.data.readers.poses import upright_frame, usable_frames
from vision_uq.data.readers.reading import Problems, Reading
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.runtime.progress import track
from vision_uq.settings.data import DataSettings

logger = logging.getLogger(__name__)

MOST_WINDOW_PHOTOS = 200


def open_dataset(
    root: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    split: str | None = "train",
    format: str | None = None,
    *,
    ignore_index: int | None = None,
    camera: Camera | None = None,
    classes: Sequence[str] | None = None,
    labels_on: str | None = None,
    window: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
    masks: str | None = None,
    binary: bool | None = None,
    groups: str | None = None,
    find_copies: bool = True,
    reviewed: bool | None = None,
) -> Dataset:
    """Open a folder of photos with masks or with poses. Pixels are read later, a frame at a time.

    Poses come as camera-to-world matrices (4, 4) in OpenCV axes, whatever the format's convention. Data without splits
    is given repeatable ones, and a warning says so. Its photos are read at once, so that copies land in one split.

    Args:
        root: The data set's folder, or a list of folders as one set. Their classes are matched by name, and where
            a photo is in two of them, the later one's label holds.
        split: `train`, `val` or `test`; or `all` or None for every frame.
        format: The layout, such as `folders`, `coco` or `colmap`. By default it is recognised.
        ignore_index: The mask value that is void, in place of the format's own.
        camera: The intrinsics of the photos, in place of the data's own.
        classes: The classes' names, from that of value 0 on, in place of the data's own.
        labels_on: Whether the labels of photos with an EXIF orientation were made on the `upright` or the `stored`
            pixels. It is needed only where their shape does not tell.
        window: The values (low, high) of 16-bit and float photos that become black and white. The default is the
            range of the photos outside the test split.
        bands: The one or three channels to use, counted from 0.
        masks: The name of the folder that holds the masks, or a pattern such as `*_masks` for one folder a class.
        binary: True makes all that a mask marks one class, as where each object has its own number. False makes each
            number a class. By default, masks that could be either are refused.
        groups: A regular expression, such as `(part[0-9]+)`, whose bracket names the group of each frame in its name.
            Made splits keep a group whole, and a calibration counts it once.
        find_copies: Whether photos that look like copies of one another form a group, and are known to a model that
            has used one of them.
        reviewed: Whether the folders after the first hold reviewed photos, which are all in `train` and never
            calibrate. By default, those do that have no `val` or `test` split of their own.

    Returns:
        A sequence of samples. Each has a `name`, an RGB uint8 `image` (H, W, 3), and either a `mask` (H, W) of class
        indices or a `camera_to_world` and, where it is known, a `camera`. The data set has `classes` and `units`.

    Raises:
        DataError: The folder is in no known layout, is ambiguous, lacks the split, or has a faulty file.
        ConfigError: An argument is out of range, or does not apply to this data.

    Example:
        ```python
        frames = vision_uq.open_dataset("data/parts", "test")
        print(frames.classes, frames[0].mask.shape)
        ```
    """
    names = tuple(classes or ()) or None
    if not (folders := DataSettings([root] if isinstance(root, str | os.PathLike) else list(root)).folders):
        raise ConfigError("Give the data set's folder, or a list of folders.")
    reading = Reading(folders[0], names, ignore_index, Problems(), masks, binary, groups, find_copies)
    intensity = IntensityMapping.checked(window, bands)
    data = read_folders(reading, folders[1:], reviewed, format, camera, labels_on, intensity)
    reading.problems.raise_first()
    if data.made_splits and split != "all":
        warn(describe_made_splits(data))
    return require_split(data, split or "all")


def read_folders(
    reading: Reading,
    further: Sequence[Path],
    reviewed: bool | None,
    format: str | None,
    camera: Camera | None,
    labels_on: str | None,
    intensity: IntensityMapping,
) -> Dataset:
    """The folder of `reading` and the `further` ones as one set. The first is split as it would be alone."""
    first = read_folder(reading, format, camera, labels_on, intensity)
    if reviewed is not None and not (further and first.task == SEGMENTATION):
        raise ConfigError("data.reviewed is for several folders of masks, as in data.root=[FIRST,CORRECTED].")
    parts = [first]
    for folder in further:
        # What the user has said of the first folder's files holds for others in its format.
        is_alike = folder.is_dir() and _is_in_format(folder, first.format, reading)
        own = replace(reading, root=folder) if is_alike else Reading(folder, problems=reading.problems)
        has_no_names = is_alike and first.format not in ("coco", "labelme", "yolo") and not class_list(folder)
        own = replace(own, classes=first.classes if has_no_names else None, groups=None, find_copies=first.find_copies)
        own_format, own_labels_on = (first.format, labels_on) if is_alike else (None, None)
        part = read_folder(own, own_format, camera, own_labels_on, IntensityMapping(None, first.bands))
        part = part.grouped_by(reading.groups or "")
        is_unsplit = part.made_splits or all(frame.split == "train" for frame in part.frames)
        if first.task == SEGMENTATION and (is_unsplit if reviewed is None else reviewed):
            logger.info("The %d photos of %s count as reviewed: they train, and never calibrate.", len(part), folder)
            part = part.with_frames(replace(frame, split="train", reviewed=True) for frame in part.frames)
        parts.append(part)
    return merged(parts) if further else first


def _is_in_format(folder: Path, format: str, reading: Reading) -> bool:
    return READERS[format].recognises(folder) or bool(reading.masks and any(folder.glob(f"**/{reading.masks}")))


def read_folder(
    reading: Reading,
    format: str | None,
    camera: Camera | None,
    labels_on: str | None,
    intensity: IntensityMapping = AS_STORED,
) -> Dataset:
    """Every usable frame. Faults of single frames are left in `reading.problems`."""
    try:
        data = _with_intensity(_read_frames(reading, format, camera, labels_on), intensity)
        # Comparing deep photos takes a window, which took the splits that were made without looking.
        return make_splits(with_copies_grouped(data)) if data.made_splits else data
    except PermissionError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. Allow it, or move it away.") from error


def _with_intensity(data: Dataset, intensity: IntensityMapping) -> Dataset:
    """One window serves all deep photos. The test split has no say in it."""
    # Photos that cannot be read are named when their frames are.
    ignored = Problems()
    unsure = [frame for frame in data.frames if frame.image_path.suffix.lower() not in JPEG_SUFFIXES]
    deep = list(filter(None, ignored.each(lambda frame: frame if is_deep(frame.image_path) else None, unsure)))
    if intensity.window:
        if not (deep or ignored.errors):
            raise ConfigError(f"A window is for 16-bit and float photos, and those in {data.root} have 8 bits.")
        return replace(data.with_intensity(intensity), window_given=True)
    deep = [frame for frame in deep if frame.split != "test"] or deep

    def photos() -> Iterator[np.ndarray]:
        for frame in track(deep[:: 1 + len(deep) // MOST_WINDOW_PHOTOS], "Finding the range of values"):
            with ignored.noted():
                yield intensity.chosen(read_pixels(frame.image_path, bool(intensity.bands)), "")

    return data.with_intensity(replace(intensity, window=find_window(photos()) if deep else None))


def _read_frames(reading: Reading, format: str | None, camera: Camera | None, labels_on: str | None) -> Dataset:
    folder = reading.root
    problems = reading.problems
    if not folder.is_dir():
        raise DataError(f"There is no data folder at {folder}. Give the folder that holds the data set.")
    if format is not None and format not in READERS:
        raise DataError(f"Unknown data format '{format}'. Choose from: {', '.join(READERS)}.")
    if labels_on not in (None, *LABELS_ON):
        raise ConfigError(f"data.labels_on is {' or '.join(LABELS_ON)}, not '{labels_on}'.")
    try:
        data = READERS[format or ("folders" if reading.masks else recognise(folder))].read(reading)
    except DataError as error:
        # An earlier fault is the likelier cause.
        problems.errors.append(str(error))
        problems.raise_first()
        raise
    if reading.masks and data.format not in ("folders", "camvid_colour"):
        raise ConfigError(f"data.masks is for photos and masks in folders, and {folder} is read as {data.format}.")
    if reading.binary and len(data.classes) != 2:
        raise ConfigError(f"data.binary is for masks in image files, and {folder} is read as {data.format}.")
    # A reconstruction makes its cameras and poses on the same pixels. In a user's own table they may differ.
    certain = bool(labels_on and not data.labels_on)
    data = replace(data, labels_on=labels_on or data.labels_on, find_copies=reading.find_copies)
    if reading.ignore_index is not None and not data.coding.translates:
        data = replace(data, ignore_index=reading.ignore_index)
    frames = _present(data.frames, problems)
    if data.task == RELOCALISATION:
        upright = partial(upright_frame, labels_on=data.labels_on, camera=camera, certain=certain)
        frames = problems.each(upright, usable_frames(frames, problems))
    elif camera:
        frames = [replace(frame, camera=camera) for frame in frames]
    if not frames and not problems.errors:
        reasons = "".join(f" Left out {len(at)} {why}, such as {at[0]}." for why, at in problems.left_out.items())
        raise DataError(f"{folder} holds no frames in the {data.format} layout.{reasons}")
    frames = _without_repeats(frames, problems)
    frames = _in_natural_order(frames)
    if reading.groups is not None:
        data = _grouped(data.with_frames(frames), reading.groups)
        frames = list(data.frames)
    if not any(frame.split for frame in frames):
        return make_splits(data.with_frames(frames))
    for frame in (frame for frame in frames if not frame.split):
        problems.left_out["that are in no split"].append(frame.source)
    return data.with_frames(frame for frame in frames if frame.split)


def _grouped(data: Dataset, pattern: str) -> Dataset:
    grouped = data.grouped_by(pattern)
    if pattern and data and not any(frame.group for frame in grouped.frames):
        raise ConfigError(
            f"data.groups='{pattern}' matches no frame's name, such as {data.frames[0].name}. Write a regular "
            "expression whose bracket matches the part of a name that a group shares."
        )
    return grouped


def describe_made_splits(data: Dataset) -> str:
    counts = ", ".join(f"{len(data.split(name))} {name}" for name in SPLITS)
    return f"{data.root} gives no splits, so repeatable ones were made from runs of neighbouring frames: {counts}."


def require_split(data: Dataset, split: str) -> Dataset:
    """The frames of one split, which must have some, or of `all`."""
    if split == "all":
        return data
    if not data.split(split):
        present = ", ".join(name for name in SPLITS if data.split(name))
        raise DataError(f"{data.root} has no '{split}' split. It has: {present}.")
    return data.split(split)


def _present(frames: Sequence[Frame], problems: Problems) -> list[Frame]:
    present = []
    for frame in frames:
        if os.path.isfile(frame.image_path):  # noqa: PTH113 (takes any name)
            present.append(frame)
        else:
            problems.left_out["whose image is missing"].append(f"{frame.image_path} ({frame.source})")
    return present


def _in_natural_order(frames: list[Frame]) -> list[Frame]:
    """Sort frame2 before frame10, in each split that is in alphabetical order. Any other order stays."""
    ordered = []
    for _, members in groupby(frames, lambda frame: frame.split):
        part = list(members)
        keys = ([frame.name for frame in part], [frame.image_path for frame in part], [str(x.image_path) for x in part])
        alphabetical = any(all(map(operator.le, key, key[1:])) for key in keys)
        ordered += sorted(part, key=lambda frame: natural_key(frame.name)) if alphabetical else part
    return ordered


def _without_repeats(frames: list[Frame], problems: Problems) -> list[Frame]:
    """Keep once a frame that one split lists twice. One that two splits list stays in both, and tests leave it out."""
    first: dict[str, Frame] = {}
    kept: dict[tuple[str, str], Frame] = {}
    for frame in frames:
        earlier = first.setdefault(frame.name, frame)
        if earlier.image_path != frame.image_path:
            problems.errors.append(f"{earlier.image_path} and {frame.image_path} have one name. Rename one of them.")
        elif earlier is not frame and not _have_one_label(earlier, frame):
            problems.errors.append(f"{earlier.source} and {frame.source} label one photo differently. Remove one.")
        kept.setdefault((frame.split, frame.name), frame)
    if shared := [frame for frame in kept.values() if first[frame.name] is not frame]:
        example = shared[0]
        warn(
            f"{len(shared)} frame(s) are in two splits: {example.image_path} is in both {first[example.name].split} "
            f"and {example.split}. Calibration and tests leave out those that trained the model."
        )
    return list(kept.values())


def _have_one_label(first: Frame, second: Frame) -> bool:
    if first.camera_to_world is None or second.camera_to_world is None:
        return (first.masks, first.draw_mask) == (second.masks, second.draw_mask)
    return np.allclose(first.camera_to_world, second.camera_to_world, rtol=0, atol=1e-6)
