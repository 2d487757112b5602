"""TUM RGB-D: `rgb.txt` with lines `TIME IMAGE`, and `groundtruth.txt` with `TIME tx ty tz qx qy qz qw`.

Poses are camera to world, and are matched to the photos by time.
"""

import math
import re
from pathlib import Path

import numpy as np

from vision_uq.data.dataset import RELOCALISATION, UNSPLIT, Dataset, Frame
from vision_uq.data.readers.paths import ImageFinder, child, frame_name, run_of
from vision_uq.data.readers.poses import as_pose, rotation_from_wxyz
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.text import Line, from_first, read_lines
from vision_uq.runtime.errors import DataError

LARGEST_GAP_S = 0.02
_COLUMNS = "timestamp tx ty tz qx qy qz qw"
_ROW = r"^\W*[0-9]"


def recognises(root: Path) -> bool:
    return bool(child(root, "rgb.txt") and child(root, "groundtruth.txt"))


def read(reading: Reading) -> Dataset:
    root, problems = reading.root, reading.problems
    photos, truth = (child(root, name) or root / name for name in ("rgb.txt", "groundtruth.txt"))
    _check_columns(truth)
    poses = sorted(problems.each(_pose, from_first(_ROW, read_lines(truth))), key=lambda pose: pose[0])
    if not poses:
        raise DataError(f"{truth} holds no line '{_COLUMNS}'.")
    times, find, frames = np.array([time for time, _, _ in poses]), ImageFinder(root), []
    for time, image, line in problems.each(_photo, from_first(_ROW, read_lines(photos))):
        after = min(int(np.searchsorted(times, time)), len(times) - 1)
        found, pose, source = min(poses[max(0, after - 1) : after + 1], key=lambda pose: abs(pose[0] - time))
        if abs(found - time) > LARGEST_GAP_S:
            problems.left_out[f"with no pose within {LARGEST_GAP_S} s"].append(str(line))
        else:
            name = frame_name(image)
            frames.append(Frame(name, UNSPLIT, find(image), None, pose, run_of(name), source=f"{line} and {source}"))
    return Dataset(root, "tum", RELOCALISATION, tuple(frames))


def _check_columns(truth: Path) -> None:
    """A unit quaternion is one in any order, so only a header can give away another."""
    for line in read_lines(truth, comments=True)[:10]:
        order = re.findall(r"\bq_?([wxyz])\b", line.text.lower())
        if len(order) == 4 and order != [*"xyzw"]:
            raise DataError(f"{line}: the columns must be '{_COLUMNS}'. Reorder them, or use a CSV with named columns.")


def _pose(line: Line) -> tuple[float, np.ndarray, Line]:
    numbers = line.numbers(line.fields, _COLUMNS.split())
    if len(numbers) != 8 or not math.isfinite(numbers[0]):
        raise DataError(f"{line}: expected '{_COLUMNS}', not '{line.text[:80]}'.")
    return numbers[0], as_pose(rotation_from_wxyz([numbers[7], *numbers[4:7]], line), numbers[1:4], line), line


def _photo(line: Line) -> tuple[float, str, Line]:
    fields = line.text.split(maxsplit=1)
    if len(fields) != 2 or not math.isfinite(time := line.numbers(fields[:1])[0]):
        raise DataError(f"{line}: expected 'TIME IMAGE' separated by a space, not '{line.text[:80]}'.")
    return time, fields[1], line
