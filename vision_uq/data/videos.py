"""Reading and writing video files a frame at a time. Frames are RGB uint8 (H, W, 3)."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2
import numpy as np

from vision_uq.data.images import check_size
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.files import replacing

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"})
# Some containers only estimate their number of frames.
LEAST_SHARE_DECODED = 0.9
DEFAULT_RATE = 25.0


class Video:
    """`rate` is in frames a second. `length` is the number of frames that the file claims, if it does."""

    def __init__(self, path: Path) -> None:
        self._path, self._capture = path, cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise DataError(f"Cannot read the video {path}: it is damaged, or OpenCV lacks its codec.")
        width, height, rate, length = map(
            self._capture.get,
            (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT),
        )
        check_size(int(width), int(height), f"The video {path}")
        self.rate, self.length = rate if rate > 0 else DEFAULT_RATE, int(length) if length > 0 else None

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        """Each frame's time in seconds, and its pixels. A file that ends far too early is an error, once it does."""
        count = 0
        while (frame := self._capture.read()[1]) is not None:
            count += 1
            yield self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        self._capture.release()
        if count < max(1, LEAST_SHARE_DECODED * (self.length or 0) - 2):
            raise DataError(f"The video {self._path} is damaged: it ends after {count} of {self.length} frames.")


@contextmanager
def writing_video(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends a frame to an MPEG-4 file, which appears once the block succeeds."""
    with replacing(path) as temporary, ExitStack() as closing:
        writer = cv2.VideoWriter()
        closing.callback(writer.release)

        def append(frame: np.ndarray) -> None:
            frame = np.pad(frame, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")  # the codec's demand
            size = frame.shape[1], frame.shape[0]
            if not (writer.isOpened() or writer.open(str(temporary), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)):
                raise OSError(f"OpenCV cannot write the video {path}.")
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

        yield append
