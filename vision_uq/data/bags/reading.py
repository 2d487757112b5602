"""One camera of a bag, read like a video."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from vision_uq.data.bags.images import IMAGE_TYPES, decode
from vision_uq.data.bags.messages import NANOSECONDS, OpenBag, files_of, opened, stamp_of
from vision_uq.data.images import AS_STORED
from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.videos import DEFAULT_RATE
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.errors import ConfigError, DataError, warn

# The first so many images give the rate, and show whether the topic can be read.
FIRST_IMAGES = 10


class Bag:
    """The images of one topic, at the times in their headers.

    Attributes:
        path: The bag's folder, or its one storage file.
        topic: That of the images.
        frame: The name of their coordinate frame.
        start: The first one's stamp, in nanoseconds.
        length: How many there are.
        rate: About how many there are a second.
        damage: After reading, which images could not be used, if any. A warning says so too.
    """

    def __init__(self, path: Path, intensity: IntensityMapping = AS_STORED, topic: str | None = None) -> None:
        self.path = path
        self.damage = ""
        self._intensity = intensity
        with opened(path) as bag:
            counts = bag.topics(*IMAGE_TYPES)
            chosen = bag.choose(counts, topic, "images", "topic")
            if chosen is None:
                raise DataError(
                    f"The bag {path} has no images. Record a topic of sensor_msgs/Image or CompressedImage."
                )
            self.topic = chosen
            self.length = counts[chosen]
            with closing(bag.messages(chosen)) as messages:
                first = list(islice(messages, FIRST_IMAGES))
            self._info = _camera_info(bag, chosen, first[0].header.frame_id)
            decode(first[0], self._what)
        self.frame: str = first[0].header.frame_id.lstrip("/")
        stamps = [stamp_of(message) for message in first]
        self.start = stamps[0]
        steps = np.diff(np.unique(stamps))
        # A simulation's clock may begin at 0, but it does not stay there.
        if not len(steps) and (len(stamps) > 1 or not self.start):
            raise DataError(f"{self._what} has no time. Have the camera's driver set header.stamp, and record again.")
        self.rate = NANOSECONDS / float(np.median(steps)) if len(steps) else DEFAULT_RATE

    @property
    def camera(self) -> Camera | None:
        """The images' intrinsics, if the bag has those of a calibrated camera."""
        if self._info is None or not self._info.k[0]:
            return None
        try:
            return Camera.from_camera_info(self._info, rectified="rect" in _bare_topic(self.topic).name.split("_"))
        except ConfigError as error:
            raise DataError(f"Cannot use the camera_info of {self.path}. {error} Or give camera=.") from error

    @property
    def files(self) -> list[Path]:
        """All that the bag consists of."""
        return files_of(self.path)

    def stamp(self, seconds: float) -> int:
        """In nanoseconds, that of the image at this time."""
        return self.start + round(seconds * NANOSECONDS)

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        """Each image's time in seconds after `start`, which always rises, and its pixels as RGB uint8 (H, W, 3)."""
        last_stamp = self.start - 1
        used = 0
        with opened(self.path) as bag:
            for message in bag.messages(self.topic):
                stamp = stamp_of(message)
                if stamp > last_stamp and (pixels := decode(message, self._what)) is not None:
                    last_stamp = stamp
                    used += 1
                    yield (stamp - self.start) / NANOSECONDS, self._intensity(pixels, self._what)
        if not used:
            raise DataError(f"The bag {self.path} has no image on {self.topic} that can be decoded. Record it again.")
        if used < self.length:
            self.damage = (
                f"The bag {self.path} has {self.length - used} image(s) that are damaged, or stamped no later than "
                f"the one before. The other {used} are used."
            )
            warn(self.damage)

    @property
    def _what(self) -> str:
        return f"An image on {self.topic} of {self.path}"


def _bare_topic(topic: str) -> PurePosixPath:
    return PurePosixPath(topic.removesuffix("/compressed"))


def _camera_info(bag: OpenBag, topic: str, frame: str) -> Any:
    """The first `CameraInfo` beside the images' topic or, failing that, the only one in their frame, or None."""
    infos = {}
    for name in bag.topics("sensor_msgs/msg/CameraInfo"):
        with closing(bag.messages(name)) as messages:
            infos[name] = next(messages)
    images = _bare_topic(topic)
    beside = [name for name in (f"{images}/camera_info", str(images.with_name("camera_info"))) if name in infos]
    in_frame = [name for name, info in infos.items() if info.header.frame_id == frame]
    names = beside[:1] or in_frame
    return infos[names[0]] if len(names) == 1 else None
