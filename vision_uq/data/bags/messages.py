"""Opening a bag, choosing among its topics, and reading their messages."""

from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vision_uq.data.images import is_stray
from vision_uq.runtime.errors import ConfigError, DataError, VisionUQError, needing_extra

METADATA = "metadata.yaml"
ROS_1_SUFFIX = ".bag"
BAG_SUFFIXES = frozenset({".db3", ".mcap", ROS_1_SUFFIX})
NANOSECONDS = 10**9


def is_bag(path: Path) -> bool:
    """Whether this is the folder of a bag, or one of its storage files."""
    if not path.is_dir():
        return path.suffix.lower() in BAG_SUFFIXES
    return (path / METADATA).is_file() and b"rosbag2_bagfile_information" in (path / METADATA).read_bytes()


def files_of(path: Path) -> list[Path]:
    """Those in a bag's folder, or else the one file."""
    return sorted(file for file in path.iterdir() if file.is_file() and not is_stray(file)) if path.is_dir() else [path]


def type_store() -> Any:
    """The standard message types. Those that are used here are the same in every release of ROS 2."""
    with needing_extra("ros", "A ROS bag"):
        from rosbags.typesys import Stores, get_typestore
    return get_typestore(Stores.ROS2_HUMBLE)


def stamp_of(message: Any) -> int:
    """The time in a message's header, in nanoseconds."""
    return message.header.stamp.sec * NANOSECONDS + message.header.stamp.nanosec


class OpenBag:
    """The topics and the messages of a bag that `opened` holds open."""

    def __init__(self, path: Path, reader: Any, store: Any) -> None:
        self.path = path
        self._reader = reader
        self._store = store

    @property
    def seconds(self) -> float:
        """How long the recording took."""
        return self._reader.duration / NANOSECONDS

    def topics(self, *types: str) -> dict[str, int]:
        """How many messages each topic of these types has. Topics without any are left out."""
        topics = self._reader.topics.items()
        return {name: topic.msgcount for name, topic in topics if topic.msgtype in types and topic.msgcount}

    def choose(self, topics: Collection[str], wanted: str | None, what: str, setting: str) -> str | None:
        """The `wanted` one of these topics, or the only one, or None if there are none."""
        listed = ", ".join(topics) or "none"
        if wanted is not None:
            if (name := "/" + wanted.lstrip("/")) not in topics and (name := wanted) not in topics:
                raise ConfigError(f"The bag {self.path} has no {what} on {wanted}. Its topics of {what}: {listed}.")
            return name
        if len(topics) > 1:
            raise ConfigError(f"The bag {self.path} has {what} on {listed}. Which is meant? Add {setting}=NAME.")
        return next(iter(topics), None)

    def messages(self, topic: str) -> Generator[Any, None, None]:
        """In the order in which they were recorded."""
        connections = [connection for connection in self._reader.connections if connection.topic == topic]
        for connection, _, content in self._reader.messages(connections):
            yield self._store.deserialize_cdr(content, connection.msgtype)


@contextmanager
def opened(path: Path) -> Iterator[OpenBag]:
    """Within the block, any failure to read the bag is a `DataError` that names it."""
    if path.suffix.lower() == ROS_1_SUFFIX and not path.is_dir():
        raise DataError(f"{path} is a ROS 1 bag. Convert it first: rosbags-convert --src {path} --dst NEW_FOLDER")
    store = type_store()
    from rosbags.rosbag2 import Reader

    try:
        with Reader(path) as reader:
            yield OpenBag(path, reader, store)
    except VisionUQError:
        raise
    except Exception as error:  # each storage format and each compression has errors of its own
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"Cannot read the bag {path}: {cause}. Copy it again, or try ros2 bag reindex.") from error
