"""One scene of 7-Scenes: `TrainSplit.txt`, `TestSplit.txt`, and `seq-NN/frame-N.color.png` with `frame-N.pose.txt`.

A sequence from another camera may state that in `camera.txt`, as `WIDTH HEIGHT fx fy cx cy` and any distortion.
"""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from vision_uq.data.dataset import RELOCALISATION, SPLITS, UNSPLIT, Dataset, Frame
from vision_uq.data.images import image_files, read_header, subfolders
from vision_uq.data.readers.paths import child, files
from vision_uq.data.readers.poses import as_camera, pose_from_matrix
from vision_uq.data.readers.reading import Problems, Reading
from vision_uq.data.readers.text import Line, read_lines
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.errors import DataError

# That of the colour camera. The often quoted 585 is the depth camera's.
RELATIVE_FOCAL = 525 / 640
PHOTO_SIZE = (640, 480)
CAMERA_FILE = "camera.txt"
_POSE_ENDING = ".pose.txt"


def recognises(root: Path) -> bool:
    return bool(_split_files(root) or _sequences(root))


def read(reading: Reading) -> Dataset:
    root = reading.root
    problems = reading.problems
    folders = {
        split: list(dict.fromkeys(problems.each(_listed_folder, read_lines(listing))))
        for split, listing in _split_files(root).items()
    } or {UNSPLIT: _sequences(root)}
    frames = (frame for split in folders for folder in folders[split] for frame in _frames(folder, split, problems))
    return Dataset(root, "seven_scenes", RELOCALISATION, tuple(frames))


def with_kinect_focal(frame: Frame) -> Frame:
    """The frame with the focal length of 7-Scenes' camera, if its photo has that camera's size."""
    with suppress(DataError):  # a photo that is missing or damaged is named later
        if read_header(frame.image_path)[0] == PHOTO_SIZE:
            return replace(frame, relative_focal=RELATIVE_FOCAL)
    return frame


def _stated_camera(folder: Path) -> Camera | None:
    if not (path := child(folder, CAMERA_FILE)):
        return None
    numbers = [number for line in read_lines(path) for number in line.numbers(line.fields)]
    if len(numbers) < 6:
        raise DataError(f"{path} must hold 'WIDTH HEIGHT fx fy cx cy', followed by any distortion coefficients.")
    return as_camera(path, numbers[:2], numbers[2:6], numbers[6:])


def _split_files(root: Path) -> dict[str, Path]:
    return {split: listing for split in SPLITS if (listing := child(root, f"{split}Split.txt"))}


def _sequences(root: Path) -> list[Path]:
    return [path for path in subfolders(root) if path.name.lower().startswith("seq-") and _pose_files(path)]


def _pose_files(folder: Path) -> dict[str, Path]:
    found = (path for path in files(folder, ".txt") if path.name.lower().endswith(_POSE_ENDING))
    return {path.name[: -len(_POSE_ENDING)]: path for path in found}


def _listed_folder(line: Line) -> Path:
    match = re.fullmatch(r"seq(?:uence)?[-_ ]?([0-9]{1,6})", line.text, re.IGNORECASE)
    if not match:
        raise DataError(f"{line}: expected a sequence such as 'sequence3', not '{line.text[:80]}'.")
    name = f"seq-{int(match[1]):02d}"
    folder = child(line.path.parent, name)
    if not (folder and folder.is_dir()):
        raise DataError(f"{line}: there is no folder {line.path.parent / name}. Is its zip file unpacked?")
    return folder


def _frames(folder: Path, split: str, problems: Problems) -> list[Frame]:
    photos = {path.stem[:-6]: path for path in image_files(folder) if path.stem.lower().endswith(".color")}
    poses = _pose_files(folder)
    if not photos:
        problems.errors.append(f"{folder} holds no image named like frame-000000.color.png.")
    camera = _stated_camera(folder)
    frames = problems.each(partial(_frame, folder, split, photos, poses), sorted({*photos, *poses}))
    return [replace(frame, camera=camera) if camera else with_kinect_focal(frame) for frame in frames]


def _frame(folder: Path, split: str, photos: dict[str, Path], poses: dict[str, Path], stem: str) -> Frame:
    photo = photos.get(stem, folder / f"{stem}.color.png")
    source = poses.get(stem, folder / (stem + _POSE_ENDING))
    pose = pose_from_matrix([line.numbers(line.fields) for line in read_lines(source)], source)
    return Frame(f"{folder.name}/{stem}", split, photo, (), pose, folder.name, source=str(source))
