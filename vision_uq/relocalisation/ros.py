"""Poses for ROS 2: the fields of a message, and a bag of them."""

import math
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.runtime.errors import ConfigError, needing_extra

TOPIC = "/camera/pose"
MESSAGE = "geometry_msgs/msg/PoseWithCovarianceStamped"
# Columns: the frame's x, y and z in OpenCV's camera axes, which are ROS's optical ones (REP 103).
AXES = {"body": np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]]), "optical": np.eye(3)}


def ros_message(pose: np.ndarray, covariance: np.ndarray, axes: str, time: float, frame_id: str) -> dict[str, Any]:
    """The covariance is about the world's fixed axes, as ROS wants it, so the camera's axes do not change it."""
    if axes not in AXES:
        raise ConfigError(f"ROS axes are 'body' (x ahead, z up) or 'optical' (z ahead, y down), not '{axes}'.")
    seconds, nanoseconds = divmod(math.floor(time) * 10**9 + round(time % 1 * 1e9), 10**9)
    position = dict(zip("xyz", pose[:3, 3].tolist(), strict=True))
    orientation = dict(zip("xyzw", Rotation.from_matrix(pose[:3, :3] @ AXES[axes]).as_quat().tolist(), strict=True))
    return {
        "header": {"stamp": {"sec": seconds, "nanosec": nanoseconds}, "frame_id": frame_id},
        "pose": {"pose": {"position": position, "orientation": orientation}, "covariance": covariance.ravel().tolist()},
    }


def require_rosbags() -> None:
    with needing_extra("ros", "A ROS bag"):
        import rosbags.rosbag2  # noqa: F401


def write_bag(folder: str | Path, messages: Iterable[dict[str, Any]], topic: str = TOPIC) -> None:
    """Write poses as a ROS 2 bag. It needs the `ros` extra.

    Args:
        folder: The bag, which must not exist yet.
        messages: What `to_ros` returns, in the order of their stamps.
        topic: Their topic.

    Raises:
        ConfigError: The folder exists, or the extra is missing.

    Example:
        ```python
        write_bag("walk_bag", [state.to_ros() for state in states])
        ```
    """
    require_rosbags()
    from rosbags.rosbag2 import Writer
    from rosbags.typesys import Stores, get_typestore

    if (folder := Path(folder)).exists():
        raise ConfigError(f"{folder} exists. A bag needs a new folder.")
    store = get_typestore(Stores.ROS2_HUMBLE)

    def built(name: str, fields: Any) -> Any:
        """The message of this type, whose parts may be messages too."""
        parts = {key: kind[1] for key, kind in store.fielddefs[name][1]}
        values = {key: built(str(parts[key]), x) if isinstance(x, dict) else x for key, x in fields.items()}
        return store.types[name](**{key: np.array(x) if isinstance(x, list) else x for key, x in values.items()})

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as temporary:
        with Writer(Path(temporary, folder.name), version=8) as writer:
            connection = writer.add_connection(topic, MESSAGE, typestore=store)
            for message in messages:
                stamp = message["header"]["stamp"]
                content = store.serialize_cdr(built(MESSAGE, message), MESSAGE)
                writer.write(connection, stamp["sec"] * 10**9 + stamp["nanosec"], content)
        shutil.move(Path(temporary, folder.name), folder)
