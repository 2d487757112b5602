"""A path as the bag that a ROS localiser would have published."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vision_uq.data.bags.messages import NANOSECONDS
from vision_uq.data.bags.rig import Rig
from vision_uq.geometry.rigid import carried
from vision_uq.relocalisation.ros import (
    AXES,
    STATIC_TOPIC,
    TOPIC,
    levelled,
    levelling,
    pose_message,
    transform_message,
    write_topics,
)
from vision_uq.runtime.files import replacing

BODY_TOPIC = "/body/pose"
MAP_FRAME = "map"
# The model's own world frame, where that does not have z up.
MODEL_FRAME = "model"
# A message has no field for a doubt. So a doubted pose gets a covariance that no filter will heed: 1 km, and any turn.
UNKNOWN = np.diag(np.repeat([1000.0, np.pi], 3) ** 2)


@dataclass(frozen=True, eq=False)
class CameraPath:
    """A camera's poses in a model's world frame.

    Attributes:
        times: (N,), in seconds after `start`.
        poses: Camera-to-world (N, 4, 4).
        covariances: Theirs, (N, 6, 6).
        trusted: (N,).
        start: In nanoseconds.
        doubted: The indices of the poses that may be farther off than their covariances say, as after a jump.
    """

    times: np.ndarray
    poses: np.ndarray
    covariances: np.ndarray
    trusted: np.ndarray
    start: int = 0
    doubted: frozenset[int] = frozenset()

    def up_by_odometry(self, rig: Rig) -> np.ndarray | None:
        """The world direction (3,) of the odometry frame's z, if there is odometry at some trusted pose."""
        in_odom = (
            (pose, rig.camera_in_odom(time))
            for time, pose in zip(self.times[self.trusted], self.poses[self.trusted], strict=True)
        )
        ups = [pose[:3, :3] @ odometry[2, :3] for pose, odometry in in_odom if odometry is not None]
        return np.mean(ups, axis=0) if ups else None


def write_path_bag(
    folder: Path, path: CameraPath, rig: Rig, up: Any = "z", axes: str = "body", is_track: bool = True
) -> None:
    """Write the poses, and where the rig has odometry the transform from `map` to its frame.

    Args:
        folder: The bag's. Its files are replaced.
        path: In metres.
        rig: With a mount, `body` means the robot's body.
        up: The world direction that becomes z in `map`, as for `to_ros`.
        axes: As for `to_ros`.
        is_track: Whether the poses were checked against each other. If not, only trusted ones give a transform, since
            a transform has no covariance.
    """
    with tempfile.TemporaryDirectory() as scratch:
        bag = Path(scratch, folder.name)
        write_topics(bag, _messages(path, rig, levelling(up), axes, is_track))
        for file in bag.iterdir():
            with replacing(folder / file.name) as temporary:
                shutil.move(file, temporary)


def _messages(
    path: CameraPath, rig: Rig, turn: np.ndarray, axes: str, is_track: bool
) -> Iterator[tuple[str, dict[str, Any]]]:
    if axes == "body" and rig.mount is not None:
        topic = BODY_TOPIC
        frame_in_camera = np.linalg.inv(rig.mount)
    else:
        topic = TOPIC
        frame_in_camera = AXES[axes]
    for index, time in enumerate(path.times.tolist()):
        stamp = path.start + round(time * NANOSECONDS)
        if index == 0 and not np.allclose(turn, np.eye(4)):
            yield STATIC_TOPIC, transform_message(turn, stamp, MAP_FRAME, MODEL_FRAME)
        is_doubted = index in path.doubted
        camera, camera_covariance = levelled(path.poses[index], path.covariances[index], turn)
        pose, covariance = carried(camera, camera_covariance, frame_in_camera)
        yield topic, pose_message(pose, UNKNOWN if is_doubted else covariance, stamp, MAP_FRAME)
        in_odom = rig.camera_in_odom(time)
        gives_transform = path.trusted[index] or (is_track and not is_doubted)
        # Odometry may call its own frame `map`, and no transform can lead from a frame to itself.
        if rig.odometry and rig.odometry.frame != MAP_FRAME and in_odom is not None and gives_transform:
            yield "/tf", transform_message(camera @ np.linalg.inv(in_odom), stamp, MAP_FRAME, rig.odometry.frame)
