"""Data in which a black and white mask marks one class, which the name of its file or folder gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from vision_uq.data.dataset import Frame
from vision_uq.data.images import natural_key
from vision_uq.data.masks import MaskPixels
from vision_uq.data.readers.class_lists import BACKGROUND, class_name
from vision_uq.data.readers.reading import Problems
from vision_uq.runtime.errors import DataError

SAMPLED_FRAMES = 20
# Masks that share more of their union than this mark one thing twice, as two people would.
MOST_OVERLAP = 0.5
_CHOICE = "If they all mark one class, set data.binary=true. If each name is a class, set data.binary=false"


def tagged_by_folder(frames: Sequence[Frame]) -> Sequence[Frame]:
    """Where good photos have a folder and no masks, as in MVTec, each of the other folders is a class."""
    if all(frame.masks for frame in frames) or any(file.tag for frame in frames for file in frame.masks):
        return frames
    folders = {frame: frame.name.removeprefix(f"{frame.split}/").rpartition("/")[0].lower() for frame in frames}
    return [replace(frame, masks=tuple(replace(file, tag=folders[frame]) for file in frame.masks)) for frame in frames]


def layer_classes(
    frames: Sequence[Frame], names: Sequence[str], binary: bool | None
) -> tuple[list[str], dict[str, int]]:
    """The classes, and the index of each tag among them. `names` give their order, if they hold every tag."""
    examples = {file.tag: file.path for frame in frames for file in frame.masks}
    listed = [_plain(name) for name in names]
    if all(_plain(tag) in listed for tag in examples):
        # A list of the masks' classes may leave the background out.
        needs_background = listed[0] != BACKGROUND and listed[0] in map(_plain, examples)
        classes = [BACKGROUND] * needs_background + list(names)
        return classes, {tag: listed.index(_plain(tag)) + needs_background for tag in examples}
    tags = sorted(examples, key=natural_key)
    first, second = examples[tags[0]], examples[tags[-1]]
    if "" in tags:
        raise DataError(
            f"{second} names a class, but {first} does not. Name a class in both, move the one that is no label away, "
            "or merge them with data.binary=true."
        )
    if binary is None and (any(tag.isdigit() for tag in tags) or len(tags) > max(len(frames), 8)):
        raise DataError(f"Masks such as {first} and {second} could be objects or classes. {_CHOICE}.")
    if binary is None and (alike := _mark_the_same(frames)):
        raise DataError(
            f"The masks '{alike[0]}' and '{alike[1]}' mark mostly the same pixels. Keep one kind. {_CHOICE}."
        )
    classes = list(dict.fromkeys([BACKGROUND, *map(class_name, tags)]))
    return classes, {tag: classes.index(class_name(tag)) for tag in tags}


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, class_name(name).lower()))


def _mark_the_same(frames: Sequence[Frame]) -> tuple[str, str] | None:
    """Two tags whose masks mostly cover each other."""
    shared, united = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for frame in frames[:: 1 + len(frames) // SAMPLED_FRAMES]:
        with Problems().noted():  # a damaged mask is named when its frame is read
            marked = {file.tag: MaskPixels.read(file.path).colours() > 0 for file in frame.masks}
            for first, second in combinations(sorted(marked), 2):
                if marked[first].shape == marked[second].shape:
                    shared[first, second] += (marked[first] & marked[second]).sum()
                    united[first, second] += (marked[first] | marked[second]).sum()
    return next((tags for tags in shared if shared[tags] > MOST_OVERLAP * united[tags]), None)
