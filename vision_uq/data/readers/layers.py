"""Data in which a black and white mask marks one class, which the name of its file or folder gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from vision_uq.data.dataset import Frame
from vision_uq.data.images import natural_key
from vision_uq.data.masks import MaskPixels
from vision_uq.data.readers.class_lists import BACKGROUND, class_name
from vision_uq.data.readers.reading import Problems, Reading
from vision_uq.runtime.errors import DataError

SAMPLED_FRAMES = 20
# Masks that share more of their union than this mark one thing twice, as two people would.
MOST_OVERLAP = 0.5
_FIELDS_OF_VIEW = ("fov", "fieldofview", "roi")
_CHOICE = "If they all mark one class, set data.binary=true. If each name is a class, set data.binary=false"


def tagged_by_folder(frames: Sequence[Frame]) -> Sequence[Frame]:
    """Where good photos have a folder and no masks, as in MVTec, each of the other folders is a class."""
    if all(frame.masks for frame in frames) or any(file.tag for frame in frames for file in frame.masks):
        return frames
    folders = {frame: frame.name.removeprefix(f"{frame.split}/").rpartition("/")[0].lower() for frame in frames}
    return [replace(frame, masks=tuple(replace(file, tag=folders[frame]) for file in frame.masks)) for frame in frames]


def tags_name_classes(frames: Sequence[Frame], names: Sequence[str]) -> bool:
    """Whether masks differ in their tags, or their one tag is among the classes' `names`."""
    tags = {_plain(file.tag) for frame in frames for file in frame.masks}
    return len(tags) > 1 or bool(tags & {*map(_plain, names)} - {""})


def layer_classes(frames: Sequence[Frame], names: Sequence[str], reading: Reading) -> tuple[list[str], dict[str, int]]:
    """The classes, and the index of each tag among them. The classes' `names` may be empty."""
    examples = {file.tag: file.path for frame in frames for file in frame.masks}
    tags = sorted(examples, key=natural_key)
    first, last = examples[tags[0]], examples[tags[-1]]
    if "" in tags:
        raise DataError(
            f"{last} names a class, but {first} does not. Name a class in both, move the one that is no label away, "
            "or merge them with data.binary=true."
        )
    listed = [_plain(name) for name in names]
    if all(_plain(tag) in listed for tag in tags):
        # A list of the masks' classes may leave the background out.
        needs_background = listed[0] != BACKGROUND and listed[0] in map(_plain, tags)
        classes = [BACKGROUND] * needs_background + list(names)
        return classes, {tag: listed.index(_plain(tag)) + needs_background for tag in tags}
    are_numbers = any(tag.isdigit() for tag in tags)
    if reading.binary is None:
        if are_numbers or len(tags) > max(len(frames), 8):
            raise DataError(f"Masks such as {first} and {last} could be objects or classes. {_CHOICE}.")
        if view := next((tag for tag in tags if _plain(tag) in _FIELDS_OF_VIEW), None):
            raise DataError(
                f"{examples[view]} seems to mark the field of view. Move such masks away, or set data.binary=false "
                "if it is a class."
            )
        if alike := _mark_the_same(frames):
            raise DataError(f"The masks '{alike[0]}' and '{alike[1]}' mark mostly the same pixels. {_CHOICE}.")
    classes = list(dict.fromkeys([BACKGROUND, *map(class_name, tags)]))
    # The user's own names replace these one for one. A file's may be in any order.
    if names and not (len(names) == len(classes) and (reading.classes or are_numbers)):
        raise DataError(
            f"The masks are named for {', '.join(tags)}, but the listed classes are {', '.join(names)}. List the "
            "masks' names, or merge the masks with data.binary=true."
        )
    return list(names or classes), {tag: classes.index(class_name(tag)) for tag in tags}


def check_one_class_each(frames: Sequence[Frame], expand_palettes: bool) -> None:
    """Tagged masks that hold class indices are merged only if each holds one. Otherwise they are rival labels."""
    for frame in (frame for frame in frames if len({file.tag for file in frame.masks}) > 1):
        if any(len(np.unique(MaskPixels.read(file.path, expand_palettes).values)) > 2 for file in frame.masks):
            raise DataError(
                f"{frame.masks[0].path} and {frame.masks[-1].path} are different kinds of mask for one photo. Keep "
                "one kind, or save each class as a black and white file."
            )


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, class_name(name).lower()))


def _mark_the_same(frames: Sequence[Frame]) -> tuple[str, str] | None:
    """Two tags whose masks mostly cover each other."""
    shared = Counter[tuple[str, str]]()
    united = Counter[tuple[str, str]]()
    for frame in frames[:: 1 + len(frames) // SAMPLED_FRAMES]:
        with Problems().noted():  # a damaged mask is named when its frame is read
            marked = {file.tag: MaskPixels.read(file.path).colours() > 0 for file in frame.masks}
            for first, second in combinations(sorted(marked), 2):
                if marked[first].shape == marked[second].shape:
                    shared[first, second] += (marked[first] & marked[second]).sum()
                    united[first, second] += (marked[first] | marked[second]).sum()
    return next((tags for tags in shared if shared[tags] > MOST_OVERLAP * united[tags]), None)
