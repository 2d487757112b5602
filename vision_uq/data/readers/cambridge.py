"""Cambridge Landmarks: `dataset_train.txt` and `dataset_test.txt`, with lines `IMAGE x y z qw qx qy qz`.

The position is the camera's centre, but the quaternion turns world into camera.
"""

import math
import re
from dataclasses import replace
from pathlib import Path

from vision_uq.data.dataset import RELOCALISATION, Dataset
from vision_uq.data.readers.paths import IMAGE_ENDING, child, frame_name
from vision_uq.data.readers.pose_lists import has_rooted_paths, pose_lists, read_frames
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.text import Line, read_lines
from vision_uq.runtime.errors import DataError

# The width of the photos that reconstruction.nvm was made from.
NVM_WIDTH = 1920


def recognises(root: Path) -> bool:
    return any(not has_rooted_paths(listing) for listing in pose_lists(root))


def read(reading: Reading) -> Dataset:
    nvm = child(reading.root, "reconstruction.nvm")
    cameras = [line for line in (read_lines(nvm) if nvm else []) if re.search(IMAGE_ENDING, line.text)]
    focals = dict(reading.problems.each(_focal_length, cameras))
    frames = (replace(frame, relative_focal=focals.get(frame.name)) for frame in read_frames(reading, True))
    return Dataset(reading.root, "cambridge", RELOCALISATION, tuple(frames))


def _focal_length(line: Line) -> tuple[str, float]:
    """A frame's name and relative focal length, from VisualSfM's camera line: name, focal length and nine numbers."""
    fields = line.text.rsplit(maxsplit=10)
    if len(fields) != 11 or not 0 < (focal := line.numbers(fields[1:2])[0]) < math.inf:
        raise DataError(f"{line}: expected an image, a positive focal length and nine numbers, separated by spaces.")
    return frame_name(fields[0]), focal / NVM_WIDTH
