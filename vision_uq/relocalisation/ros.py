"""Poses for ROS 2, in the units and axes of REP 103 and the frames of REP 105: messages, and a bag of them."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.data.bags.messages import NANOSECONDS, type_store
from vision_uq.geometry.ground import DIRECTIONS
from vision_uq.geometry.rigid import OPTICAL_IN_BODY
from vision_uq.runtime.errors import ConfigError

TOPIC = "/camera/pose"
POSE_TYPE = "geometry_msgs/msg/PoseWithCovarianceStamped"
TRANSFORMS_TYPE = "tf2_msgs/msg/TFMessage"
STATIC_TOPIC = "/tf_static"
# The pose (4, 4) of a frame with these axes in OpenCV's camera frame, which is ROS's optical one.
AXES = {"body": np.block([[OPTICAL_IN_BODY.T, np.zeros((3, 1))], [np.zeros(3), 1]]), "optical": np.eye(4)}


def check_axes(axes: str) -> None:
    if axes not in AXES:
        raise ConfigError(f"ROS axes are 'body' (x ahead, z up) or 'optical' (z ahead, y down), not '{axes}'.")


def require_metres(units: str) -> None:
    if units != "metres":
        raise ConfigError(
            f"ROS needs metres, and this map is in {units}. Make it with distance=[A,B,METRES] or positions=FILE.csv, "
            "or from a bag with odometry."
        )


def nanoseconds(seconds: float) -> int:
    """Without the rounding that multiplying a time of today would bring."""
    return math.floor(seconds) * NANOSECONDS + round(seconds % 1 * NANOSECONDS)


def levelling(up: str | Sequence[float] | np.ndarray) -> np.ndarray:
    """The smallest turn (4, 4) of the world that takes `up`, a vector or an axis such as `-y`, to z."""
    try:
        direction = np.asarray(DIRECTIONS[up.removeprefix("+")] if isinstance(up, str) else up, np.float64)
    except (KeyError, TypeError, ValueError):
        direction = np.zeros(3)
    if not (direction.shape == (3,) and np.isfinite(direction).all() and direction.any()):
        raise ConfigError(f"up is an axis of the map, such as z or -y, or a direction [x,y,z], and not {up}.")
    turn = np.eye(4)
    turn[:3, :3] = Rotation.align_vectors([[0, 0, 1]], [direction])[0].as_matrix()
    return turn


def levelled(pose: np.ndarray, covariance: np.ndarray, turn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A pose (4, 4) and its covariance (6, 6), once the world has been turned."""
    axes = np.kron(np.eye(2), turn[:3, :3])
    return turn @ pose, axes @ covariance @ axes.T


def pose_message(pose: np.ndarray, covariance: np.ndarray, stamp: int, frame_id: str) -> dict[str, Any]:
    """The fields of a `PoseWithCovarianceStamped`. The `stamp` is in nanoseconds."""
    position, orientation = _parts(pose)
    return {
        "header": _header(stamp, frame_id),
        "pose": {"pose": {"position": position, "orientation": orientation}, "covariance": covariance.ravel().tolist()},
    }


def transform_message(pose: np.ndarray, stamp: int, parent: str, child: str) -> dict[str, Any]:
    """The fields of a `TFMessage` that gives the `child` frame's pose (4, 4) in the `parent`."""
    translation, rotation = _parts(pose)
    transform = {"translation": translation, "rotation": rotation}
    return {"transforms": [{"header": _header(stamp, parent), "child_frame_id": child, "transform": transform}]}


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
    write_topics(Path(folder), ((topic, message) for message in messages))


def write_topics(folder: Path, messages: Iterable[tuple[str, dict[str, Any]]]) -> None:
    """Write a new bag of poses and transforms, each given with its topic and recorded at its own stamp."""
    store = type_store()
    from rosbags.rosbag2 import Writer

    if folder.exists():
        raise ConfigError(f"{folder} exists. A bag needs a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as temporary:
        with Writer(Path(temporary, folder.name), version=8) as writer:
            connections: dict[str, Any] = {}
            for topic, message in messages:
                kind = TRANSFORMS_TYPE if "transforms" in message else POSE_TYPE
                if topic not in connections:
                    profiles = [_latched()] if topic == STATIC_TOPIC else []
                    connections[topic] = writer.add_connection(
                        topic, kind, typestore=store, offered_qos_profiles=profiles
                    )
                stamp = message.get("transforms", [message])[0]["header"]["stamp"]
                content = store.serialize_cdr(_built(store, kind, message), kind)
                writer.write(connections[topic], stamp["sec"] * NANOSECONDS + stamp["nanosec"], content)
        shutil.move(Path(temporary, folder.name), folder)


def _header(stamp: int, frame_id: str) -> dict[str, Any]:
    return {"stamp": {"sec": stamp // NANOSECONDS, "nanosec": stamp % NANOSECONDS}, "frame_id": frame_id}


def _parts(pose: np.ndarray) -> tuple[dict[str, float], dict[str, float]]:
    """A pose's position and its quaternion, by the names of their fields."""
    quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat()
    return dict(zip("xyz", pose[:3, 3].tolist(), strict=True)), dict(zip("xyzw", quaternion.tolist(), strict=True))


def _built(store: Any, kind: str, fields: dict[str, Any]) -> Any:
    """The message of this type. Its fields may be messages too, lists of them, or lists of numbers."""
    values = {}
    for name, (_, part) in store.fielddefs[kind][1]:
        value = fields[name]
        if isinstance(value, dict):
            value = _built(store, part, value)
        elif isinstance(value, list) and isinstance(value[0], dict):
            (_, item_kind), _ = part
            value = [_built(store, item_kind, item) for item in value]
        elif isinstance(value, list):
            value = np.array(value)
        values[name] = value
    return store.types[kind](**values)


def _latched() -> Any:
    """The quality of service of static transforms. A listener to /tf_static gets nothing that is offered otherwise."""
    from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime

    unspecified = QosTime(0, 0)
    return Qos(
        history=QosHistory.KEEP_LAST,
        depth=1,
        reliability=QosReliability.RELIABLE,
        durability=QosDurability.TRANSIENT_LOCAL,
        deadline=unspecified,
        lifespan=unspecified,
        liveliness=QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unspecified,
        avoid_ros_namespace_conventions=False,
    )
