"""One scene of 7-Scenes: `TrainSplit.txt`, `TestSplit.txt`, and `seq-NN/frame-N.color.png` with `frame-N.pose.txt`."""

import re
from pathlib import Path

import numpy as np

from vision_uq.data.dataset import RELOCALISATION, SPLITS, Dataset, Frame
from vision_uq.data.images import image_files
from vision_uq.data.readers.poses import as_pose, usable_frames
from vision_uq.data.readers.text import child, read_lines
from vision_uq.errors import DataError, warn

# That of the colour camera. The often quoted 585 is the depth camera's.
RELATIVE_FOCAL = 525 / 640


def recognises(root: Path) -> bool:
    return any(child(root, f"{split}Split.txt") for split in SPLITS)


def read(root: Path) -> Dataset:
    frames, split_of = [], dict[Path, str]()
    for split in SPLITS:
        listing = child(root, f"{split}Split.txt")
        for folder in _read_split(listing) if listing else []:
            if split_of.setdefault(folder, split) != split:
                warn(f"{folder} is in both the {split_of[folder]} and the {split} split.")
            frames += _read_sequence(folder, split)
    return Dataset(root, "seven_scenes", RELOCALISATION, usable_frames(frames))


def _read_split(listing: Path) -> list[Path]:
    folders = []
    for line in read_lines(listing):
        match = re.fullmatch(r"seq(?:uence)?[-_ ]?([0-9]{1,6})", line.text, re.IGNORECASE)
        if not match:
            raise DataError(f"{line}: expected a sequence such as 'sequence3', not '{line.text[:80]}'.")
        name = f"seq-{int(match[1]):02d}"
        folder = child(listing.parent, name)
        if not (folder and folder.is_dir()):
            raise DataError(f"{line}: there is no folder {listing.parent / name}. Is its zip file unpacked?")
        folders.append(folder)
    return list(dict.fromkeys(folders))


def _read_sequence(folder: Path, split: str) -> list[tuple[Frame, object]]:
    frames: list[tuple[Frame, object]] = []
    for photo in image_files(folder):
        stem, _, kind = photo.stem.rpartition(".")
        if kind.lower() == "color":
            source = folder / f"{stem}.pose.txt"
            name, pose = f"{folder.name}/{stem}", _read_pose(source)
            frames.append((Frame(name, split, photo, None, pose, folder.name, RELATIVE_FOCAL), source))
    if not frames:
        raise DataError(f"{folder} holds no image named like frame-000000.color.png.")
    return frames


def _read_pose(path: Path) -> np.ndarray:
    rows = [line.numbers(line.fields) for line in read_lines(path)]
    if [len(row) for row in rows] != [4] * 4:
        raise DataError(f"{path} must hold a 4x4 camera-to-world matrix, a row a line.")
    matrix = np.array(rows)
    if np.isfinite(matrix).all() and not np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-4):
        raise DataError(f"{path}: the last row must be 0 0 0 1. Is the matrix transposed?")
    return as_pose(matrix[:3, :3], matrix[:3, 3], path)
