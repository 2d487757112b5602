"""The robot that carries a bag's camera: where the camera is mounted, and how the body moved by its odometry."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.data.bags.messages import NANOSECONDS, OpenBag, opened, stamp_of
from vision_uq.data.bags.reading import Bag
from vision_uq.geometry.rigid import OPTICAL_IN_BODY, interpolated, rigid_motion
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.settings.bags import RigSettings

BODY_FRAME = "base_link"
NO_ODOMETRY = "none"
# Between two messages that are more seconds apart than this, the body's path is unknown.
LONGEST_GAP = 1.0
# An axis is level if it rises or falls by less than this sine, which is that of 10 degrees.
_LEVEL = 0.17


@dataclass(frozen=True, eq=False)
class Odometry:
    """The body's `poses` (N, 4, 4) in the odometry's `frame`, at rising `times` (N,) in seconds after `Bag.start`."""

    frame: str
    body_frame: str
    times: np.ndarray
    poses: np.ndarray

    def at(self, seconds: float) -> np.ndarray | None:
        """The pose (4, 4) at any time between two messages, or None outside them and in a gap."""
        after = int(np.searchsorted(self.times, seconds))
        if after < len(self.times) and self.times[after] == seconds:
            return self.poses[after]
        if not 0 < after < len(self.times) or (gap := self.times[after] - self.times[after - 1]) > LONGEST_GAP:
            return None
        return interpolated(self.poses[after - 1], self.poses[after], (seconds - self.times[after - 1]) / gap)


@dataclass(frozen=True, eq=False)
class Rig:
    """`mount` (4, 4) is the camera's optical frame in the body's. A rig with `odometry` always has one."""

    mount: np.ndarray | None = None
    odometry: Odometry | None = None

    def body_in_odom(self, seconds: float) -> np.ndarray | None:
        """The body's pose (4, 4) in the odometry's frame at an image's time, or None where that is unknown."""
        return self.odometry.at(seconds) if self.odometry else None

    def camera_in_odom(self, seconds: float) -> np.ndarray | None:
        """Likewise the camera's, in OpenCV's axes."""
        body = self.body_in_odom(seconds)
        return None if body is None else body @ self.mount


def read_rig(bag: Bag | None, settings: RigSettings) -> Rig:
    """From the settings and, if the input is a bag, from its odometry and its static transforms."""
    mount = None if settings.mount is None else _given_mount(settings.mount)
    if bag is None:
        if settings.odometry is not None:
            raise ConfigError("odometry names a topic of a bag, and the input is no bag. Leave it out.")
        return Rig(mount)
    with opened(bag.path) as content:
        odometry = _read_odometry(content, settings.odometry, bag.start)
        seconds = max(content.seconds, bag.length / bag.rate)
        body_frame = odometry.body_frame if odometry else BODY_FRAME
        if mount is None:
            mount = _static_transform(content, body_frame, bag.frame)
            _refuse_body_axes(mount, bag)
    if odometry and mount is None:
        raise DataError(
            f"The bag {bag.path} has odometry, but no static transform from '{body_frame}' to the images' frame "
            f"'{bag.frame}'. Record /tf_static, or give mount=[x,y,z,qx,qy,qz,qw], or odometry={NO_ODOMETRY}."
        )
    if odometry and (odometry.times[-1] < 0 or odometry.times[0] > seconds):
        raise DataError(
            f"The images and the odometry of {bag.path} share no time: they begin {abs(odometry.times[0]):.0f} s "
            f"apart. Record them with one clock, or add odometry={NO_ODOMETRY}."
        )
    return Rig(mount, odometry)


def _given_mount(numbers: Sequence[float]) -> np.ndarray:
    if not (len(numbers) == 7 and np.isfinite(numbers).all() and abs(np.linalg.norm(numbers[3:]) - 1) < 0.01):
        raise ConfigError(f"mount is [x,y,z,qx,qy,qz,qw], in metres and with a unit quaternion, not {list(numbers)}.")
    return rigid_motion(numbers[:3], numbers[3:])


def _read_odometry(bag: OpenBag, wanted: str | None, start: int) -> Odometry | None:
    if wanted is not None and wanted.lower() in (NO_ODOMETRY, "false"):
        return None
    topic = bag.choose(bag.topics("nav_msgs/msg/Odometry"), wanted, "odometry", "odometry")
    if topic is None:
        return None
    by_stamp = {}
    for message in bag.messages(topic):
        numbers = _numbers(message.pose.pose.position, message.pose.pose.orientation)
        # A source that has lost its way sends NaN, or a quaternion of zeros.
        if np.isfinite(numbers).all() and any(numbers[3:]):
            by_stamp[stamp_of(message)] = numbers
    if len(by_stamp) < 2:
        raise DataError(
            f"The odometry on {topic} of {bag.path} has no times or no poses. Have its source set header.stamp and "
            f"pose, or add odometry={NO_ODOMETRY}."
        )
    stamps = sorted(by_stamp)
    rows = np.array([by_stamp[stamp] for stamp in stamps])
    return Odometry(
        frame=message.header.frame_id.lstrip("/") or "odom",
        body_frame=message.child_frame_id.lstrip("/") or BODY_FRAME,
        times=np.array([(stamp - start) / NANOSECONDS for stamp in stamps]),
        poses=rigid_motion(rows[:, :3], rows[:, 3:]),
    )


def _static_transform(bag: OpenBag, outer: str, inner: str) -> np.ndarray | None:
    """The pose (4, 4) of the frame `inner` in the frame `outer`, or None if no static transforms join them."""
    parents: dict[str, tuple[str, np.ndarray]] = {}
    for topic in bag.topics("tf2_msgs/msg/TFMessage"):
        for message in bag.messages(topic) if topic.endswith("tf_static") else ():
            for link in message.transforms:
                numbers = _numbers(link.transform.translation, link.transform.rotation)
                pose = rigid_motion(numbers[:3], numbers[3:])
                parents[link.child_frame_id.lstrip("/")] = link.header.frame_id.lstrip("/"), pose

    def in_root(frame: str) -> tuple[str, np.ndarray]:
        pose = np.eye(4)
        unvisited = dict(parents)  # so that a loop of frames ends
        while frame in unvisited:
            frame, step = unvisited.pop(frame)
            pose = step @ pose
        return frame, pose

    outer_root, outer_pose = in_root(outer)
    inner_root, inner_pose = in_root(inner)
    return np.linalg.inv(outer_pose) @ inner_pose if outer_root == inner_root else None


def _refuse_body_axes(mount: np.ndarray | None, bag: Bag) -> None:
    """Many drivers stamp images with the camera's link, whose x looks ahead, and not with its optical frame.

    A link's y is level, and its z does not point down. An optical frame is like that only if the camera lies on its
    side or looks at the ceiling.
    """
    if mount is None or "optical" in bag.frame.lower() or abs(mount[2, 1]) > _LEVEL or mount[2, 2] < -_LEVEL:
        return

    def as_setting(rotation: np.ndarray) -> str:
        numbers = [*mount[:3, 3], *Rotation.from_matrix(rotation).as_quat()]
        return f"mount=[{','.join(f'{number:.6g}' for number in np.round(numbers, 6))}]"

    raise DataError(
        f"The images of {bag.path} name the frame '{bag.frame}', which does not seem to be an optical one. If the "
        f"camera looks along its x, add {as_setting(mount[:3, :3] @ OPTICAL_IN_BODY)}, and if along its z, "
        f"{as_setting(mount[:3, :3])}."
    )


def _numbers(position: Any, orientation: Any) -> list[float]:
    return [position.x, position.y, position.z, orientation.x, orientation.y, orientation.z, orientation.w]
