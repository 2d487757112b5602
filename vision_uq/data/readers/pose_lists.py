"""Two formats of lists with a header, and then lines `IMAGE x y z qw qx qy qz`. Their rotations run opposite ways."""

import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from vision_uq.data.dataset import RELOCALISATION, SPLITS, UNSPLIT, Dataset, Frame
from vision_uq.data.readers.paths import IMAGE_ENDING, ImageFinder, child, files, frame_name, run_of
from vision_uq.data.readers.poses import as_pose, rotation_from_wxyz
from vision_uq.data.readers.reading import Reading, split_within
from vision_uq.data.readers.seven_scenes import with_kinect_focal
from vision_uq.data.readers.text import Line, from_first, mentions, read_lines
from vision_uq.runtime.errors import DataError

_ROW = IMAGE_ENDING + r"([ \t;,]+[-+.,\w\u2212\u2013]+){7}\s*$"
_SEVEN_SCENES_PHOTO = re.compile(r"seq-\d+/frame-\d+\.color$")
# The width of the photos that Cambridge's reconstruction.nvm was made from.
NVM_WIDTH = 1920


class Cambridge:
    """Cambridge Landmarks. The position is the camera's centre, but the quaternion turns world into camera."""

    def recognises(self, root: Path) -> bool:
        return any(not _has_rooted_paths(listing) for listing in _listings(root))

    def read(self, reading: Reading) -> Dataset:
        nvm = child(reading.root, "reconstruction.nvm")
        cameras = [line for line in (read_lines(nvm) if nvm else []) if re.search(IMAGE_ENDING, line.text)]
        focals = dict(reading.problems.each(_focal_length, cameras))
        listed = _read_frames(reading, world_to_camera=True)
        frames = tuple(replace(frame, relative_focal=focals.get(frame.name)) for frame in listed)
        return Dataset(reading.root, "cambridge", RELOCALISATION, frames)


class PoseNetList:
    """PoseNet's lists for 7-Scenes. The quaternion turns camera into world."""

    def recognises(self, root: Path) -> bool:
        """A list with neither PoseNet's paths nor Cambridge's file name could be either."""
        return any(_has_rooted_paths(listing) or not _named_as_cambridge(root) for listing in _listings(root))

    def read(self, reading: Reading) -> Dataset:
        listed = _read_frames(reading, world_to_camera=False)
        frames = tuple(
            with_kinect_focal(frame) if _SEVEN_SCENES_PHOTO.search(frame.name) else frame for frame in listed
        )
        return Dataset(reading.root, "posenet_list", RELOCALISATION, frames)


def _named_as_cambridge(root: Path) -> dict[Path, str]:
    """`dataset_train.txt` and the like, with their splits."""
    return {listing: split for split in SPLITS if (listing := child(root, f"dataset_{split}.txt"))}


def _listings(root: Path) -> dict[Path, str]:
    """The lists in a folder, with their splits."""
    return _named_as_cambridge(root) or {
        path: split_within(path.stem) or UNSPLIT
        for path in files(root, ".txt")
        if mentions(path, r"(?i)^Visual Landmark|Camera Position") and mentions(path, _ROW)
    }


def _has_rooted_paths(listing: Path) -> bool:
    """PoseNet's own lists start their paths with a slash, and Cambridge's do not."""
    return mentions(listing, r"^\s*/.*" + IMAGE_ENDING)


def _read_frames(reading: Reading, world_to_camera: bool) -> list[Frame]:
    frames = []
    find = ImageFinder(reading.root)
    for listing, split in _listings(reading.root).items():
        rows = from_first(IMAGE_ENDING, read_lines(listing))
        listed = reading.problems.each(partial(_frame, split, find, world_to_camera), rows)
        # The files are shuffled, and runs can be held out only in the order of the video.
        frames += sorted(listed, key=lambda frame: frame.name)
    return frames


def _focal_length(line: Line) -> tuple[str, float]:
    """A frame's name and relative focal length, from VisualSfM's camera line: name, focal length and nine numbers."""
    fields = line.text.rsplit(maxsplit=10)
    if len(fields) != 11 or not 0 < (focal := line.numbers(fields[1:2])[0]) < math.inf:
        raise DataError(f"{line}: expected an image, a positive focal length and nine numbers, separated by spaces.")
    return frame_name(fields[0]), focal / NVM_WIDTH


def _frame(split: str, find: ImageFinder, world_to_camera: bool, line: Line) -> Frame:
    image, *fields = line.text.rsplit(maxsplit=7)
    if len(fields) != 7 or not re.search(f"{IMAGE_ENDING}$", image):
        raise DataError(f"{line}: expected 'IMAGE x y z qw qx qy qz' separated by spaces, not '{line.text[:80]}'.")
    numbers = line.numbers(fields, ("x", "y", "z", "qw", "qx", "qy", "qz"))
    name = find.name(image)
    rotation = rotation_from_wxyz(numbers[3:], line)
    pose = as_pose(rotation.T if world_to_camera else rotation, numbers[:3], line)
    return Frame(name, split, find(image), (), pose, run_of(name), source=str(line))
