"""Text files that list the frames of a split, a name a line."""

import re
from dataclasses import replace
from pathlib import Path

from vision_uq.data.dataset import SPLITS, UNSPLIT, Frame
from vision_uq.data.readers.paths import child, files, frame_name
from vision_uq.data.readers.reading import Problems, split_called
from vision_uq.data.readers.text import read_lines


def split_lists(folder: Path | None, only_lists: bool = False) -> dict[Path, str]:
    """`train.txt`, `Validation.txt` and the like, with their splits.

    In a folder of `only_lists`, a split may be one word of a name. CVAT lists there, as `default`, what has no subset.
    """
    paths = files(folder, ".txt") if folder and folder.is_dir() else []
    found = {path: split for path in paths if (split := split_called(path.stem))}
    if only_lists:
        taken = {*found.values()}
        within = {path: {*filter(None, map(split_called, re.findall("[A-Za-z]+", path.stem)))} for path in paths}
        found |= {path: min(splits) for path, splits in within.items() if len(splits) == 1 and not splits & taken}
        if (default := folder and child(folder, "default.txt")) and "train" not in found.values():
            found |= {default: "train"} if found else dict.fromkeys(paths, UNSPLIT)
    return dict(sorted(found.items(), key=lambda entry: (*SPLITS, UNSPLIT).index(entry[1])))


def apply_split_lists(frames: list[Frame], listings: dict[Path, str], problems: Problems) -> list[Frame]:
    """Where there are lists with a frame's name a line, keep those frames, in those splits."""
    if not listings:
        return frames
    by_name = {frame.name.lower(): frame for frame in frames}
    kept = []
    for listing, split in listings.items():
        for line in read_lines(listing):
            written = line.text.strip('"').lower()
            name = frame_name(written)
            if frame := by_name.get(written) or by_name.get(name) or by_name.get(name.partition("/")[2]):
                kept.append(replace(frame, split=split or frame.split))
            else:
                problems.left_out["that a split lists, but that have no mask"].append(f"{line} ({line.text[:80]})")
    listed = {frame.name for frame in kept}
    for frame in (frame for frame in frames if frame.name not in listed):
        problems.left_out["that no split lists"].append(frame.source)
    return kept
