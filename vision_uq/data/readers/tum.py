"""TUM RGB-D: `rgb.txt` with lines `TIME IMAGE`, and `groundtruth.txt` with `TIME tx ty tz qx qy qz qw`.

Poses are camera to world, and are matched to the photos by time.
"""

import re
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from vision_uq.data.dataset import RELOCALISATION, UNSPLIT, Dataset, Frame
from vision_uq.data.readers.paths import ImageFinder, child, run_of
from vision_uq.data.readers.poses import as_pose, rotation_from_wxyz
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.text import Line, from_first, read_lines
from vision_uq.runtime.errors import DataError

LARGEST_GAP_S = 0.02
# Times may be in seconds, milliseconds, microseconds or nanoseconds.
_TICKS_A_SECOND = (1, 1e3, 1e6, 1e9)
# Larger numbers are no times, and their squares would overflow.
_LATEST = 1e20
_COLUMNS = "timestamp tx ty tz qx qy qz qw"
_ROW = r"^\W*[0-9]"


def recognises(root: Path) -> bool:
    return bool(child(root, "rgb.txt") and child(root, "groundtruth.txt"))


def read(reading: Reading) -> Dataset:
    root = reading.root
    problems = reading.problems
    listing, truth = (child(root, name) or root / name for name in ("rgb.txt", "groundtruth.txt"))
    _check_columns(truth)
    poses = problems.each(_pose, from_first(_ROW, read_lines(truth)))
    if not poses:
        raise DataError(f"{truth} holds no line '{_COLUMNS}'.")
    photos = problems.each(_photo, from_first(_ROW, read_lines(listing)))
    photo_times = _in_seconds(np.array([time for time, _, _ in photos]))
    pose_times = np.array([[time] for time, _, _ in poses])
    # The poses' unit is the one in which they lie nearest to the photos.
    matches = [KDTree(pose_times / ticks).query(photo_times[:, None]) for ticks in _TICKS_A_SECOND]
    gaps, nearest = max(matches, key=lambda match: (match[0] <= LARGEST_GAP_S).sum())
    find = ImageFinder(root)
    frames = []
    for (_, image, line), gap, index in zip(photos, gaps, nearest, strict=True):
        if gap > LARGEST_GAP_S:
            problems.left_out[f"with no pose within {LARGEST_GAP_S} s"].append(str(line))
        else:
            _, pose, source = poses[index]
            name = find.name(image)
            frames.append(Frame(name, UNSPLIT, find(image), (), pose, run_of(name), source=f"{line} and {source}"))
    return Dataset(root, "tum", RELOCALISATION, tuple(frames))


def _in_seconds(times: np.ndarray) -> np.ndarray:
    """The photos' times. They count from 1970 in any unit, or else from any start in seconds or nanoseconds."""
    step = np.median(np.abs(np.diff(times))) if len(times) > 1 else 0
    for ticks in _TICKS_A_SECOND:
        if ((times > 1e9 * ticks) & (times < 4e9 * ticks)).all() and step < 1000 * ticks:
            return times / ticks
    return times / 1e9 if step > 1e6 else times


def _check_columns(truth: Path) -> None:
    """A unit quaternion is one in any order, so only a header can give away another."""
    for line in read_lines(truth, comments=True)[:10]:
        order = re.findall(r"\bq_?([wxyz])\b", line.text.lower())
        if len(order) == 4 and order != [*"xyzw"]:
            raise DataError(f"{line}: the columns must be '{_COLUMNS}'. Reorder them, or use a CSV with named columns.")


def _pose(line: Line) -> tuple[float, np.ndarray, Line]:
    numbers = line.numbers(line.fields, _COLUMNS.split())
    if len(numbers) != 8 or not abs(numbers[0]) < _LATEST:
        raise DataError(f"{line}: expected '{_COLUMNS}', not '{line.text[:80]}'.")
    return numbers[0], as_pose(rotation_from_wxyz([numbers[7], *numbers[4:7]], line), numbers[1:4], line), line


def _photo(line: Line) -> tuple[float, str, Line]:
    fields = line.text.split(maxsplit=1)
    if len(fields) != 2 or not abs(time := line.numbers(fields[:1])[0]) < _LATEST:
        raise DataError(f"{line}: expected 'TIME IMAGE' separated by a space, not '{line.text[:80]}'.")
    return time, fields[1], line
