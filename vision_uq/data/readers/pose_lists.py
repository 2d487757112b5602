"""Lists with a header, and then lines `IMAGE x y z qw qx qy qz`. Two formats share them, with opposite rotations."""

import re
from functools import partial
from pathlib import Path

from vision_uq.data.dataset import SPLITS, UNSPLIT, Frame
from vision_uq.data.readers.paths import IMAGE_ENDING, ImageFinder, child, files, run_of
from vision_uq.data.readers.poses import as_pose, rotation_from_wxyz
from vision_uq.data.readers.reading import Reading, split_within
from vision_uq.data.readers.text import Line, from_first, mentions, read_lines
from vision_uq.runtime.errors import DataError

_ROW = IMAGE_ENDING + r"([ \t;,]+[-+.,\w\u2212\u2013]+){7}\s*$"


def named_as_cambridge(root: Path) -> dict[Path, str]:
    """`dataset_train.txt` and the like, with their splits."""
    return {listing: split for split in SPLITS if (listing := child(root, f"dataset_{split}.txt"))}


def pose_lists(root: Path) -> dict[Path, str]:
    """The lists in a folder, with their splits."""
    return named_as_cambridge(root) or {
        path: split_within(path.stem) or UNSPLIT
        for path in files(root, ".txt")
        if mentions(path, r"(?i)^Visual Landmark|Camera Position") and mentions(path, _ROW)
    }


def has_rooted_paths(listing: Path) -> bool:
    """PoseNet's own lists start their paths with a slash, and Cambridge's do not."""
    return mentions(listing, r"^\s*/.*" + IMAGE_ENDING)


def read_frames(reading: Reading, world_to_camera: bool) -> list[Frame]:
    frames = []
    find = ImageFinder(reading.root)
    for listing, split in pose_lists(reading.root).items():
        rows = from_first(IMAGE_ENDING, read_lines(listing))
        listed = reading.problems.each(partial(_frame, split, find, world_to_camera), rows)
        # The files are shuffled, and runs can be held out only in the order of the video.
        frames += sorted(listed, key=lambda frame: frame.name)
    return frames


def _frame(split: str, find: ImageFinder, world_to_camera: bool, line: Line) -> Frame:
    image, *fields = line.text.rsplit(maxsplit=7)
    if len(fields) != 7 or not re.search(f"{IMAGE_ENDING}$", image):
        raise DataError(f"{line}: expected 'IMAGE x y z qw qx qy qz' separated by spaces, not '{line.text[:80]}'.")
    numbers = line.numbers(fields, ("x", "y", "z", "qw", "qx", "qy", "qz"))
    name = find.name(image)
    rotation = rotation_from_wxyz(numbers[3:], line)
    pose = as_pose(rotation.T if world_to_camera else rotation, numbers[:3], line)
    return Frame(name, split, find(image), (), pose, run_of(name), source=str(line))
