"""Writing camera-to-world poses (N, 4, 4) in the formats that other tools read."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.data.dataset import Dataset
from vision_uq.runtime.files import write_text


def write_tum(path: str | os.PathLike[str], timestamps: Iterable[float], poses: np.ndarray) -> None:
    """Write lines of `timestamp x y z qx qy qz qw`: the camera's centre, and its rotation from camera to world.

    Args:
        path: The file.
        timestamps: One for each pose, in seconds.
        poses: Camera-to-world (N, 4, 4).

    Example:
        ```python
        write_tum("path.txt", [x.time for x in states], np.array([x.camera_to_world for x in states]))
        ```
    """
    lines = (
        _line(f"{time:.6f}", [*pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()])
        for time, pose in zip(timestamps, poses, strict=True)
    )
    write_text(Path(path), "# timestamp tx ty tz qx qy qz qw\n" + "".join(lines))


def hloc_names(frames: Dataset) -> list[str]:
    """What hloc and COLMAP call each photo.

    Args:
        frames: An opened data set.

    Returns:
        Each photo's path below the folder of images, with its suffix.

    Example:
        ```python
        names = hloc_names(vision_uq.open_dataset("data/castle", "test"))
        ```
    """
    names = []
    for frame in frames.frames:
        name = Path(os.path.relpath(frame.image_path, frames.root)).as_posix()
        listed = frame.name + frame.image_path.suffix
        is_listed = frames.format in ("colmap", "csv") and f"/{name}".lower().endswith(f"/{listed}".lower())
        # The way to a photo outside the data's folder would name the user's own folders.
        if is_listed or name.startswith("../"):
            name = listed
        names.append(re.sub(r"^images(_\d+)?/", "", name) if frames.format == "nerfstudio" else name)
    return names


def write_hloc(path: str | os.PathLike[str], names: Iterable[str], poses: np.ndarray) -> None:
    """Write lines of `name qw qx qy qz tx ty tz`, from world to camera as in COLMAP.

    Args:
        path: The file.
        names: One for each pose. Readers split lines at white space, so a space is written as in a URL (`%20`).
        poses: Camera-to-world (N, 4, 4).

    Example:
        ```python
        write_hloc("poses.txt", hloc_names(frames), frames.poses)
        ```
    """
    lines = []
    for name, pose in zip(names, poses, strict=True):
        rotation = Rotation.from_matrix(pose[:3, :3].T)
        numbers = [*np.roll(rotation.as_quat(), 1), *(-rotation.as_matrix() @ pose[:3, 3])]
        lines.append(_line(re.sub(r"\s", lambda space: quote(space[0]), name), numbers))
    write_text(Path(path), "".join(lines))


def _line(label: str, numbers: Iterable[float]) -> str:
    # Every digit: in map coordinates, a rounded quaternion would move the centre.
    return " ".join([label, *(repr(float(number)) for number in numbers)]) + "\n"
