"""Cambridge Landmarks: `dataset_train.txt` and `dataset_test.txt`, with lines `IMAGE x y z qw qx qy qz`.

The position is the camera's centre, but the quaternion turns world into camera.
"""

import re
from pathlib import Path, PurePosixPath

from vision_uq.data.dataset import RELOCALISATION, SPLITS, Dataset, Frame
from vision_uq.data.images import IMAGE_SUFFIXES
from vision_uq.data.readers.poses import as_pose, rotation_from_wxyz, usable_frames
from vision_uq.data.readers.text import Line, child, read_lines
from vision_uq.errors import DataError, warn

# The width of the photos that reconstruction.nvm was made from.
NVM_WIDTH = 1920
_IMAGE_NAME = re.compile("|".join(rf"{re.escape(suffix)}\b" for suffix in IMAGE_SUFFIXES), re.IGNORECASE)


def recognises(root: Path) -> bool:
    return any(child(root, f"dataset_{split}.txt") for split in SPLITS)


def read(root: Path) -> Dataset:
    focals = _read_focal_lengths(root)
    frames: list[tuple[Frame, object]] = []
    for split in SPLITS:
        listing = child(root, f"dataset_{split}.txt")
        listed = [(_read_frame(line, split, focals), line) for line in _rows(listing)] if listing else []
        # The files are shuffled, and runs can be held out only in the order of the video.
        frames += sorted(listed, key=lambda entry: entry[0].name)
    if missing := [frame.image_path for frame, _ in frames if not frame.image_path.is_file()]:
        warn(f"Left out {len(missing)} frame(s) whose image is missing, such as {missing[0]}.")
    frames = [entry for entry in frames if entry[0].image_path.is_file()]
    if repeats := len(frames) - len({frame.name for frame, _ in frames}):
        warn(f"{repeats} frame(s) of {root} are listed twice or stand in two splits.")
    return Dataset(root, "cambridge", RELOCALISATION, usable_frames(frames))


def _rows(listing: Path) -> list[Line]:
    """The lines from the first that names an image: whatever precedes it is the header."""
    lines = read_lines(listing)
    return next((lines[index:] for index, line in enumerate(lines) if _IMAGE_NAME.search(line.text)), [])


def _read_frame(line: Line, split: str, focals: dict[str, float]) -> Frame:
    image, *fields = line.text.rsplit(maxsplit=7)
    if len(fields) != 7 or PurePosixPath(image).suffix.lower() not in IMAGE_SUFFIXES:
        raise DataError(f"{line}: expected 'IMAGE x y z qw qx qy qz' separated by spaces, not '{line.text[:80]}'.")
    if image.startswith("/"):
        raise DataError(
            f"{line}: a path that starts with / marks a PoseNet list, whose rotations run the other way from "
            "Cambridge's. That format is not read."
        )
    numbers = line.numbers(fields)
    pose = as_pose(rotation_from_wxyz(numbers[3:], line).T, numbers[:3], line)
    relative = PurePosixPath(image.replace("\\", "/"))
    name = str(relative.with_suffix(""))
    return Frame(name, split, line.path.parent / relative, None, pose, str(relative.parent), focals.get(name))


def _read_focal_lengths(root: Path) -> dict[str, float]:
    """Relative focal lengths by frame name, from VisualSfM's camera lines: name, focal length and nine numbers."""
    nvm = child(root, "reconstruction.nvm")
    focals = {}
    for line in read_lines(nvm) if nvm else []:
        if _IMAGE_NAME.search(line.text) and len(fields := line.text.rsplit(maxsplit=10)) == 11:
            focals[fields[0].rpartition(".")[0]] = line.numbers(fields[1:2])[0] / NVM_WIDTH
    return focals
