"""A video, a bag or a folder of photos, and the frames of it that go into a map."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from vision_uq.data.bags.messages import is_bag
from vision_uq.data.bags.reading import Bag
from vision_uq.data.images import AS_STORED, IMAGE_SUFFIXES, natural_key, read_image
from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.unlabelled import find_inputs
from vision_uq.data.videos import VIDEO_SUFFIXES, Video
from vision_uq.relocalisation.mapping.photo_copies import copy_name, copy_without_tags
from vision_uq.relocalisation.mapping.selection import select_frames
from vision_uq.runtime.background import prefetched
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.files import replacing
from vision_uq.runtime.progress import track

# A folder with no more photos than this was chosen by hand, and is not thinned.
FEW_PHOTOS = 150


class Capture:
    """A folder's photos go by their own names, and the frames of a video or a bag by their number, as `000123.jpg`.

    Attributes:
        source: The file or folder.
        bag: The bag, if it is one.
        is_video: True for a bag too.
        files: By name, a folder's photos, or the files that hold the frames.
    """

    def __init__(
        self, source: Path, out: Path | None, intensity: IntensityMapping = AS_STORED, topic: str | None = None
    ) -> None:
        if not source.exists():
            raise DataError(f"There is no file or folder at {source}.")
        self.source = source
        self.intensity = intensity
        self.bag = Bag(source, intensity, topic) if is_bag(source) else None
        self.is_video = bool(self.bag) or not source.is_dir()
        if self.bag:
            self.files = {path.name: path for path in self.bag.files}
        elif topic:
            raise ConfigError("topic names the images of a bag, and the input is no bag. Leave it out.")
        elif self.is_video and source.suffix.lower() not in VIDEO_SUFFIXES:
            raise ConfigError(f"{source} is no video. Give a video, a bag, or a folder of photos.")
        else:
            self.files = find_inputs(source, out, IMAGE_SUFFIXES).files

    @property
    def fingerprint(self) -> list[object]:
        """It changes when the files do."""
        files = [[name, path.stat().st_size, path.stat().st_mtime_ns] for name, path in self.files.items()]
        return [self.bag and self.bag.topic, *files]

    def frame_called(self, name: str) -> str:
        """The frame that a user means by a file's name, with or without folders and suffix, or by a frame's number."""
        path = PurePosixPath(name.replace("\\", "/").casefold())
        if self.is_video:
            if not (numbers := re.findall(r"\d+", path.stem if path.suffix in IMAGE_SUFFIXES else path.name)):
                raise DataError(f"'{name}' names no frame. A video's frames go by their number, counted from 0.")
            return _numbered(int(numbers[-1]))
        known = {own: PurePosixPath(own.casefold()) for own in self.files}
        by_path = [own for own, x in known.items() if x == path]
        found = by_path or [own for own, x in known.items() if path.name in (x.name, x.stem)]
        if len(found) != 1:
            raise DataError(f"{self.source} holds {len(found) or 'no'} photos called '{name}'. Give its path there.")
        return found[0]

    def choose_frames(
        self, folder: Path, spacing: float, wanted: Collection[str] = ()
    ) -> tuple[dict[str, str], dict[str, float]]:
        """Choose the frames for a map. A video's kept frames go into `folder`.

        Returns:
            Why each frame is left out, or nothing if it is kept, in order; and the seconds of a video's kept frames.
        """
        reasons: dict[str, str] = {}
        seconds: dict[str, float] = {}
        spacing = spacing if self.is_video or len(self.files) > FEW_PHOTOS else 0
        for choice in select_frames(self._frames(reasons, seconds), spacing, wanted):
            reasons[choice.name] = choice.left_out
            if choice.image is not None and self.is_video:
                with replacing(folder / choice.name) as temporary:
                    Image.fromarray(choice.image).save(temporary, quality=95)
        if missing := [name for name in wanted if name not in reasons]:
            raise DataError(f"{self.source} has {len(reasons)} frames, so there is no frame {Path(missing[0]).stem}.")
        names = sorted(reasons, key=natural_key) if self.is_video else self.files
        return {name: reasons[name] for name in names}, {name: x for name, x in seconds.items() if not reasons[name]}

    def file_of(self, name: str, folder: Path) -> Path:
        """Where a kept frame is, given the `folder` of `choose_frames`."""
        return folder / name if self.is_video else self.files[name]

    def copy_photos(self, names: Collection[str], folder: Path, target: Path) -> None:
        """Put these kept frames into `target`, without their identifying tags. `folder` is that of `choose_frames`."""
        if self.is_video and target == folder:
            return
        for name in track(names, "Copying the photos"):
            copy_without_tags(self.file_of(name, folder), target / copy_name(name))

    def _frames(self, reasons: dict[str, str], seconds: dict[str, float]) -> Iterator[tuple[str, np.ndarray]]:
        """It notes the `reasons` why photos cannot be used, and the `seconds` of a video's frames."""
        if self.is_video:
            video = self.bag or Video(self.source, self.intensity)
            for number, (time, image) in enumerate(track(prefetched(video, ahead=2), "Choosing frames", video.length)):
                seconds[_numbered(number)] = time
                yield _numbered(number), image
            return
        for name, path in track(self.files.items(), "Choosing photos"):
            try:
                yield name, read_image(path, self.intensity)
            except DataError:
                reasons[name] = "it cannot be read"


def _numbered(frame: int) -> str:
    return f"{frame:06d}.jpg"
