"""What `predict` writes of each whole path: a trajectory, a picture, a bag, and a file for a 3D viewer."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from vision_uq.data.bags.messages import NANOSECONDS
from vision_uq.data.images import read_image
from vision_uq.data.videos import Video
from vision_uq.geometry.rigid import carried, rigid_motion
from vision_uq.relocalisation.evaluation.trajectory import path_figure
from vision_uq.relocalisation.io.bag_path import MAP_FRAME, MODEL_FRAME, CameraPath, write_path_bag
from vision_uq.relocalisation.io.prediction import COVARIANCE_COLUMNS, POSE_COLUMNS
from vision_uq.relocalisation.io.recording import Recording
from vision_uq.relocalisation.io.viewing import viewing
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.ros import levelling
from vision_uq.relocalisation.tracking.error_bars import doubt_in
from vision_uq.relocalisation.trajectories import write_tum
from vision_uq.relocalisation.vertical import world_up
from vision_uq.runtime.files import replacing
from vision_uq.runtime.progress import track
from vision_uq.settings.commands import PredictSettings

logger = logging.getLogger(__name__)


@dataclass
class _Frames:
    """The rows of one video or bag, or of all photos, whose times are then their places in the table.

    `times` has every frame's. The other lists leave out the frames without a pose, since no path can mark a failure.
    """

    photo_names: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    placed_times: list[float] = field(default_factory=list)
    trusted: list[bool] = field(default_factory=list)
    doubts: list[str | None] = field(default_factory=list)
    poses: list[np.ndarray] = field(default_factory=list)
    covariances: list[np.ndarray] = field(default_factory=list)

    def add(self, time: float, row: dict[str, Any]) -> None:
        self.times.append(time)
        if row.get("tracking", row["localised"]):
            numbers = [row[key] for key in POSE_COLUMNS]
            self.placed_times.append(time)
            self.trusted.append(row["trusted"])
            self.doubts.append(doubt_in(row["reason"]))
            self.poses.append(rigid_motion(numbers[:3], numbers[3:]))
            self.covariances.append(np.reshape([row[key] for key in COVARIANCE_COLUMNS], (6, 6)))

    def camera_path(self, recording: Recording) -> CameraPath:
        """With a mount, the rows hold the body's poses."""
        mount = np.eye(4) if recording.rig.mount is None else recording.rig.mount
        cameras = [carried(*pair, mount) for pair in zip(self.poses, self.covariances, strict=True)]
        return CameraPath(
            times=np.array(self.placed_times),
            poses=np.reshape([pose for pose, _ in cameras], (-1, 4, 4)),
            covariances=np.reshape([covariance for _, covariance in cameras], (-1, 6, 6)),
            trusted=np.array(self.trusted, bool),
            start=recording.bag.start if recording.bag else 0,
            doubted=frozenset(index for index, doubt in enumerate(self.doubts) if doubt),
        )


def conclude_prediction(
    model: Relocaliser, settings: PredictSettings, rows: Iterable[dict[str, Any]], out: Path
) -> None:
    """Photos count as one path. Each video of a folder gets a folder of its own."""
    recording = Recording.of(settings)
    is_one_input = recording.bag or not Path(settings.input or "").expanduser().is_dir()
    paths = _by_path(rows, recording)
    with viewing(out / "run.rrd", model) if settings.view else nullcontext() as viewer:
        for number, (name, frames) in enumerate(paths.items()):
            path = frames.camera_path(recording)
            up = _up(model, settings, path, recording)
            folder = out / "trajectories" / name if name and not is_one_input else out
            _write_path(model, settings, frames, path.start, up, folder)
            if recording.axes:
                write_path_bag(folder / "bag", path, recording.rig, up, recording.axes, settings.track)
            if viewer:
                if number == 0:
                    viewer.log_map(up)
                if len(path.times):
                    viewer.log_path(name or "photos", path, is_joined=settings.track)
                pictures = _overlays(out, name, frames) if settings.overlays else repeat(None)
                viewer.log_frames(path, track(frames.times, "Writing run.rrd"), pictures)
    if model.tolerance:
        trusted = sum(sum(frames.trusted) for frames in paths.values())
        total = sum(len(frames.times) for frames in paths.values())
        length, degrees = model.tolerance
        message = "%d of %d poses are trusted to be within %g %s and %g degrees."
        logger.info(message, trusted, total, length, model.units, degrees)


def _by_path(rows: Iterable[dict[str, Any]], recording: Recording) -> dict[str, _Frames]:
    """By the name of the video or bag. That of the photos is empty."""
    paths: dict[str, _Frames] = {}
    for number, row in enumerate(rows):
        is_photo = row["frame"] is None
        frames = paths.setdefault("" if is_photo else row["name"], _Frames())
        if is_photo:
            frames.photo_names.append(row["name"])
            frames.add(number, row)
        elif recording.bag:
            frames.add((row["stamp_ns"] - recording.bag.start) / NANOSECONDS, row)
        else:
            frames.add(row["time_s"], row)
    return paths


def _up(model: Relocaliser, settings: PredictSettings, path: CameraPath, recording: Recording) -> np.ndarray:
    if settings.up is not None:
        return levelling(settings.up)[2, :3]
    cameras = path.poses if len(path.poses) else np.array([model.description.scene.origin])
    up = world_up(model, cameras, path.up_by_odometry(recording.rig))
    if recording.axes and up[2] < 1:
        message = (
            "Up seems to be %s in the model's frame, so the bag's frame '%s' is turned. Its /tf_static leads to '%s'."
        )
        logger.info(message, np.round(up, 4).tolist(), MAP_FRAME, MODEL_FRAME)
    return up


def _write_path(
    model: Relocaliser, settings: PredictSettings, frames: _Frames, start: int, up: np.ndarray, folder: Path
) -> None:
    poses = np.reshape(frames.poses, (-1, 4, 4))
    write_tum(folder / "trajectory_tum.txt", [start / NANOSECONDS + time for time in frames.placed_times], poses)
    if settings.overlays and len(poses):
        figure = path_figure(model, poses, np.array(frames.covariances), np.array(frames.trusted), up, settings.track)
        with replacing(folder / "path.png") as temporary:
            figure.savefig(temporary, dpi=110)


def _overlays(out: Path, name: str, frames: _Frames) -> Iterator[np.ndarray]:
    """Each frame's picture, as `predict` wrote it."""
    if name:
        return (picture for _, picture in Video(out / "overlays" / f"{name}.mp4"))
    return (read_image(out / "overlays" / f"{photo}.png") for photo in frames.photo_names)
