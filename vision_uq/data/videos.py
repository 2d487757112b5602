"""Reading and writing video files a frame at a time. Frames are RGB uint8 (H, W, 3)."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from vision_uq.data.images import AS_STORED, check_size
from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.video_colours import FrameConverter
from vision_uq.runtime.errors import DataError, warn
from vision_uq.runtime.files import replacing

VIDEO_SUFFIXES = frozenset({
    ".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts",
    ".webm", ".wmv",
})  # fmt: skip
DEFAULT_RATE = 25.0
# A container that does not count its frames may only estimate its duration.
LEAST_SHARE_READ = 0.97
# Browsers decode no more.
LONGEST_SIDE = 8192
_TICK = Fraction(1, 90_000)
# FFmpeg's number for this colour matrix.
_BT601 = 6
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


class Video:
    """`rate` is the mean number of frames a second. `length` is the number of frames that the file claims, if it does.

    A file that is cut or partly damaged gives the frames that it has. `damage` then says so, as does a warning.
    """

    def __init__(self, path: Path, intensity: IntensityMapping = AS_STORED) -> None:
        self._path = path
        self._intensity = intensity
        self.damage = ""
        with self._opened() as (_, stream):
            check_size(stream.codec_context.width, stream.codec_context.height, f"The video {path}")
            self.rate = float(stream.average_rate or stream.guessed_rate or DEFAULT_RATE)
            self.length: int | None = stream.frames or None
            self._convert = FrameConverter(stream, f"The video {path}")

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        """Each frame's time in seconds after the first, which always rises, and its pixels as a player shows them."""
        start = seconds = 0.0
        count = 0
        for count, (time, frame) in enumerate(self._decoded(), start=1):
            if count == 1:
                start = time or 0.0
                matrix = _display_matrix(frame)
            elif time is not None and time - start > seconds:
                seconds = time - start
            else:  # the clock is missing, or starts again where two recordings were joined
                seconds += 1 / self.rate
                start = start if time is None else time - seconds
            yield seconds, self._intensity(_as_shown(self._convert(frame), matrix), f"The video {self._path}")
        if not count:
            raise DataError(f"The video {self._path} holds no frame that can be decoded. Copy or record it again.")
        if self.damage:
            self.damage = f"The video {self._path} {self.damage}. Its {count} frame(s) are used. Copy it again."
            warn(self.damage)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        try:
            container = av.open(str(self._path.resolve()), metadata_errors="ignore")
        except av.FFmpegError as error:
            cause = error.strerror if isinstance(error, PermissionError | FileNotFoundError) else "it is damaged"
            raise DataError(f"Cannot read the video {self._path}: {cause}. Copy or record it again.") from error
        with container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise DataError(f"{self._path} holds no picture that FFmpeg can decode. Convert it to H.264.")
            yield container, stream

    def _decoded(self) -> Iterator[tuple[float | None, av.VideoFrame]]:
        self.damage = ""
        reached = 0.0
        slots = deque[float]()
        with self._opened() as (container, stream):
            # AVI stores no presentation times, so each decoded frame gets the time of the next packet in the file.
            is_avi = container.format.name == "avi"
            claimed = float(stream.frames * stream.time_base) if is_avi else (container.duration or 0) / av.time_base
            missing_packets = stream.frames if "mp4" in container.format.name else 0
            is_short = "matroska" in container.format.name and _is_shorter_than_stated(self._path)
            for packet in self._packets(container):
                if packet is not None:
                    # Of any stream, since the duration is that of the longest.
                    reached = max(reached, _end_of(packet))
                    if packet.stream.index != stream.index:
                        continue
                    missing_packets -= 1
                    if packet.is_corrupt:
                        self.damage = "has frames that are incomplete"
                    if is_avi and packet.dts is not None:
                        slots.append(float(packet.dts * packet.time_base))
                try:
                    frames = stream.codec_context.decode(packet)
                except av.FFmpegError:
                    self.damage = "has frames that cannot be decoded"
                    continue
                for frame in frames:
                    time = None if frame.pts is None else float(frame.pts * stream.time_base)
                    yield slots.popleft() if slots else time, frame
        if is_avi:
            least = claimed - 2 / self.rate  # its last frames may be empty repeats
        elif missing_packets > 0:
            least = claimed - 0.5 / self.rate  # the count alone is no proof, since a trim drops packets too
        else:
            least = LEAST_SHARE_READ * claimed - 2 / self.rate
        if is_short or 0 < reached < least:
            self.damage = f"is cut: it ends after {reached:.1f} of {claimed:.1f} s"

    def _packets(self, container: Any) -> Iterator[Any]:
        """Those of all streams, and then None, which drains the decoder."""
        try:
            yield from (packet for packet in container.demux() if packet.size)
        except av.FFmpegError:
            self.damage = "cannot be read to its end"
        yield None


def _is_shorter_than_stated(path: Path) -> bool:
    """Whether a Matroska or WebM file ends before its segment does. A live recording states no size."""
    with path.open("rb") as file:
        head = file.read(1024)
    at = head.find(_MATROSKA_SEGMENT) + len(_MATROSKA_SEGMENT)
    # The size's first set bit gives its length in bytes. All ones mean that it is unknown.
    length = 9 - int.from_bytes(head[at : at + 1]).bit_length()
    unknown = 2 ** (7 * length) - 1
    size = int.from_bytes(head[at : at + length]) & unknown
    return _MATROSKA_SEGMENT in head and size != unknown and at + length + size > path.stat().st_size


def _end_of(packet: Any) -> float:
    """In seconds."""
    tick = packet.dts if packet.pts is None else packet.pts
    return 0.0 if tick is None else float((tick + (packet.duration or 0)) * packet.time_base)


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """(2, 2): a stored pixel at the row vector (x, y) is shown at (x, y) times this."""
    data = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if data is None else np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2]


def _as_shown(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels = pixels.swapaxes(0, 1)
        matrix = matrix[::-1]
    return np.ascontiguousarray(pixels[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1])


class VideoWriter:
    """Called with each frame and, if they are not evenly spaced, its time in seconds. All get the first one's size."""

    def __init__(self, container: Any, rate: float) -> None:
        self._container = container
        self._rate = rate
        self._count = 0
        self._tick = -1
        self._stream: Any = None

    def __call__(self, frame: np.ndarray, seconds: float | None = None) -> None:
        frame = np.pad(frame, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")  # H.264 needs even sides
        self._stream = self._stream or self._add_stream(*frame.shape[:2])
        picture = av.VideoFrame.from_ndarray(frame, format="rgb24")
        self._tick = max(self._tick + 1, round((self._count / self._rate if seconds is None else seconds) / _TICK))
        picture.pts = self._tick
        picture.time_base = _TICK
        self._count += 1
        self._write(picture)

    def flush(self) -> None:
        if self._stream:
            self._write(None)

    def _write(self, picture: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(picture):
            packet.duration = max(1, round(1 / self._rate / packet.time_base))  # it counts for the last frame alone
            self._container.mux(packet)

    def _add_stream(self, height: int, width: int) -> Any:
        options = {"preset": "veryfast", "crf": "20", "bf": "0"}
        stream = self._container.add_stream("libx264", Fraction(self._rate).limit_denominator(1001), options)
        scale = min(1, LONGEST_SIDE / max(height, width))
        stream.height, stream.width = (2 * max(1, round(side * scale / 2)) for side in (height, width))
        stream.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = _TICK
        stream.codec_context.colorspace = _BT601  # as FFmpeg converts; browsers would guess by the size
        return stream


@contextmanager
def writing_video(path: Path, rate: float) -> Iterator[VideoWriter]:
    """Yield a function that appends a frame to an H.264 file in MP4, which appears once the block succeeds."""
    with (
        replacing(path) as temporary,
        av.open(str(temporary.resolve()), "w", "mp4", container_options={"movflags": "faststart"}) as container,
    ):
        yield (writer := VideoWriter(container, rate))
        writer.flush()
