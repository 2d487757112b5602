"""A video or a folder of photos, and the frames of it that go into a map."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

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
    """A folder's photos go by their own names, and a video's frames by their number from 0, as `000123.jpg`."""

    def __init__(self, source: Path, out: Path | None, intensity: IntensityMapping = AS_STORED) -> None:
        if not source.exists():
            raise DataError(f"There is no file or folder at {source}.")
        self.source = source
        self.intensity = intensity
        self.is_video = not source.is_dir()
        if self.is_video and source.suffix.lower() not in VIDEO_SUFFIXES:
            raise ConfigError(f"{source} is no video. Give a video, or a folder of photos.")
        self._files = find_inputs(source, out, IMAGE_SUFFIXES).files

    @property
    def fingerprint(self) -> list[object]:
        """It changes when the files do."""
        return [[name, path.stat().st_size, path.stat().st_mtime_ns] for name, path in self._files.items()]

    def frame_called(self, name: str) -> str:
        """The frame that a user means by a file's name, with or without folders and suffix, or by a frame's number."""
        path = PurePosixPath(name.replace("\\", "/").casefold())
        if self.is_video:
            if not (numbers := re.findall(r"\d+", path.stem if path.suffix in IMAGE_SUFFIXES else path.name)):
                raise DataError(f"'{name}' names no frame. A video's frames go by their number, counted from 0.")
            return _numbered(int(numbers[-1]))
        known = {own: PurePosixPath(own.casefold()) for own in self._files}
        found = [own for own, x in known.items() if x == path] or [
            own for own, x in known.items() if path.name in (x.name, x.stem)
        ]
        if len(found) != 1:
            raise DataError(f"{self.source} holds {len(found) or 'no'} photos called '{name}'. Give its path there.")
        return found[0]

    def choose_frames(self, folder: Path, spacing: float, wanted: Collection[str] = ()) -> dict[str, str]:
        """Why each frame is left out, or nothing if it is kept, in order. A video's kept frames go into `folder`."""
        reasons: dict[str, str] = {}
        spacing = spacing if self.is_video or len(self._files) > FEW_PHOTOS else 0
        for choice in select_frames(self._frames(reasons), spacing, wanted):
            reasons[choice.name] = choice.left_out
            if choice.image is not None and self.is_video:
                with replacing(folder / choice.name) as temporary:
                    Image.fromarray(choice.image).save(temporary, quality=95)
        if missing := [name for name in wanted if name not in reasons]:
            raise DataError(f"{self.source} has {len(reasons)} frames, so there is no frame {Path(missing[0]).stem}.")
        return {name: reasons[name] for name in (sorted(reasons, key=natural_key) if self.is_video else self._files)}

    def file_of(self, name: str, folder: Path) -> Path:
        """Where a kept frame is, given the `folder` of `choose_frames`."""
        return folder / name if self.is_video else self._files[name]

    def copy_photos(self, names: Collection[str], folder: Path) -> None:
        """Put these photos into `folder` without their identifying tags. A video's frames are there already."""
        for name in () if self.is_video else track(names, "Copying the photos"):
            copy_without_tags(self._files[name], folder / copy_name(name))

    def _frames(self, reasons: dict[str, str]) -> Iterator[tuple[str, np.ndarray]]:
        if self.is_video:
            video = Video(self.source, self.intensity)
            frames = track(prefetched(video, ahead=2), "Choosing frames", video.length)
            yield from ((_numbered(number), image) for number, (_, image) in enumerate(frames))
            return
        for name, path in track(self._files.items(), "Choosing photos"):
            try:
                yield name, read_image(path, self.intensity)
            except DataError:
                reasons[name] = "it cannot be read"


def _numbered(frame: int) -> str:
    return f"{frame:06d}.jpg"
