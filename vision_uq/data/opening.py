"""Opening a folder as a data set."""

import os
from dataclasses import replace
from pathlib import Path

from vision_uq.data.dataset import SPLITS, Dataset
from vision_uq.data.readers import cambridge, camvid, seven_scenes
from vision_uq.errors import DataError
from vision_uq.geometry.cameras import Camera

READERS = {"camvid": camvid, "seven_scenes": seven_scenes, "cambridge": cambridge}


def open_dataset(
    root: str | os.PathLike[str],
    split: str | None = "train",
    format: str | None = None,
    *,
    ignore_index: int | None = None,
    camera: Camera | None = None,
) -> Dataset:
    """The frames of one split (`train`, `val` or `test`) of a folder, or with `split=None` all of them.

    `format` is recognised where it is not given. `ignore_index` and `camera` replace the format's own void value and
    intrinsics. Poses come as camera-to-world matrices in OpenCV axes, whatever the format's convention.
    """
    folder = Path(root).expanduser()
    if not folder.is_dir():
        raise DataError(f"There is no data folder at {folder}. Give the folder that holds the data set.")
    if format is not None and format not in READERS:
        raise DataError(f"Unknown data format '{format}'. Choose from: {', '.join(READERS)}.")
    format = format or _recognise(folder)
    data: Dataset = READERS[format].read(folder)
    if not data:
        raise DataError(f"{folder} holds no frames in the {format} layout.")
    if ignore_index is not None:
        data = replace(data, ignore_index=ignore_index)
    if camera is not None:
        data = data.with_frames(replace(frame, camera=camera) for frame in data.frames)
    return data if split is None else require_split(data, split)


def require_split(data: Dataset, split: str) -> Dataset:
    """The frames of one split, which must have some."""
    if not data.split(split):
        present = ", ".join(name for name in SPLITS if data.split(name))
        raise DataError(f"{data.root} has no '{split}' split. It has: {present}.")
    return data.split(split)


def _recognise(folder: Path) -> str:
    candidates = [name for name, reader in READERS.items() if reader.recognises(folder)]
    if len(candidates) > 1:
        raise DataError(f"{folder} could be {' or '.join(candidates)}. Say which with data.format.")
    if not candidates:
        raise DataError(
            f"{folder} is in no known layout. Expected train/ with trainannot/ (camvid), TrainSplit.txt "
            "(seven_scenes) or dataset_train.txt (cambridge)."
        )
    return candidates[0]
