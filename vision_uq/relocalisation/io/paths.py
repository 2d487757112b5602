"""What `predict` writes of each video's whole path: a trajectory, a picture, and a bag."""

import shutil
import tempfile
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.relocalisation.evaluation.trajectory import path_figure
from vision_uq.relocalisation.io.prediction import COVARIANCE_COLUMNS, POSE_COLUMNS
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.ros import ros_message, write_bag
from vision_uq.relocalisation.trajectories import write_tum
from vision_uq.runtime.files import replacing
from vision_uq.settings.commands import PredictSettings


def conclude_prediction(
    model: Relocaliser, settings: PredictSettings, rows: Iterable[dict[str, Any]], out: Path
) -> None:
    """Photos count as one path, whose times are their rows. Each video of a folder gets a folder of its own."""
    is_one_file = not Path(settings.input or "").expanduser().is_dir()
    photos = []
    for name, own in groupby(enumerate(rows), lambda entry: entry[1]["frame"] is not None and entry[1]["name"]):
        if name:
            numbers = np.array([_numbers(row["time_s"], row) for _, row in own])
            _write_path(model, settings, numbers, out if is_one_file else out / "trajectories" / name)
        else:
            photos += [_numbers(number, row) for number, row in own]
    if photos:
        _write_path(model, settings, np.array(photos), out)


def _numbers(time: float, row: dict[str, Any]) -> Sequence[float]:
    placed = row.get("tracking", row["localised"])
    return [time, placed, row["trusted"], *(row[key] for key in (*POSE_COLUMNS, *COVARIANCE_COLUMNS))]


def _write_path(model: Relocaliser, settings: PredictSettings, numbers: np.ndarray, folder: Path) -> None:
    """Neither a trajectory nor a bag can mark a failure, so frames without a pose are left out."""
    numbers = numbers[numbers[:, 1] > 0]
    times = numbers[:, 0]
    trusted = numbers[:, 2] > 0
    covariances = numbers[:, 10:].reshape(-1, 6, 6)
    poses = np.tile(np.eye(4), (len(numbers), 1, 1))
    if len(poses):
        poses[:, :3, 3] = numbers[:, 3:6]
        poses[:, :3, :3] = Rotation.from_quat(numbers[:, 6:10]).as_matrix()
    write_tum(folder / "trajectory_tum.txt", times, poses)
    if settings.overlays and len(poses):
        with replacing(folder / "path.png") as temporary:
            path_figure(model, poses, covariances, trusted, joined=settings.track).savefig(temporary, dpi=110)
    if settings.bag:
        stamped = zip(times.tolist(), poses, covariances, strict=True)
        messages = (ros_message(pose, covariance, settings.bag, time, "map") for time, pose, covariance in stamped)
        with tempfile.TemporaryDirectory() as scratch:
            write_bag(bag := Path(scratch, "bag"), messages)
            for path in bag.iterdir():
                with replacing(folder / "bag" / path.name) as temporary:
                    shutil.move(path, temporary)
