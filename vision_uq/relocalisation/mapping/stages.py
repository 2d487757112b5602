"""The slow stages of `map`, each of which is kept, so that a stopped or repeated run goes on from it."""

import io
import shutil
import zipfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pydantic

from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.features.keypoints import Matcher
from vision_uq.relocalisation.features.registry import LocalFeatures
from vision_uq.relocalisation.mapping.capture import Capture
from vision_uq.relocalisation.mapping.matching import MANY_KEYPOINTS, PhotoReader, link_photos
from vision_uq.relocalisation.mapping.reconstruction import reconstruct
from vision_uq.relocalisation.mapping.records import LEAST_PHOTOS, PairMatches, Piece, UnposedPhoto
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.files import replacing, write_bytes, write_json

IMAGES = "images"
_RECORD = "stages/stages.json"
_MATCHES = "stages/matches.npz"


@dataclass
class Stages:
    """What is done in a map's folder.

    Attributes:
        frames: A digest of the capture, and of the settings that the reconstruction depends on.
        chosen: For each frame of the capture, why it was left out, or nothing if it was kept.
        seconds: The time of each frame of a video or a bag that was kept.
        pieces: The reconstruction, once it is done.
        result: A digest of everything that the finished map depends on.
    """

    frames: str = ""
    chosen: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    pieces: list[Piece] | None = None
    result: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "Stages":
        """Nothing is done where the record is missing or damaged."""
        with suppress(FileNotFoundError, pydantic.ValidationError):
            return pydantic.TypeAdapter(cls).validate_json((folder / _RECORD).read_bytes())
        return cls()

    def write(self, folder: Path) -> None:
        write_json(folder / _RECORD, asdict(self))

    def kept_frames(self, capture: Capture, folder: Path) -> dict[str, Path]:
        """The files of the chosen frames, by name."""
        return {name: capture.file_of(name, folder / IMAGES) for name, reason in self.chosen.items() if not reason}

    def can_continue(self, frames: str, capture: Capture, folder: Path, wanted: Collection[str]) -> bool:
        """Whether they are from this input, kept the `wanted` frames, and still have all their files."""
        kept = self.kept_frames(capture, folder)
        return self.frames == frames and kept.keys() >= set(wanted) and all(map(Path.is_file, kept.values()))


def choose_frames(
    capture: Capture, folder: Path, finished: Path, frames: str, spacing: float, wanted: Collection[str]
) -> Stages:
    """The first stage, in the working `folder`. It takes over a stopped run's stages, or else the `finished` map's."""
    stages = Stages.read(folder)
    if stages.can_continue(frames, capture, folder, wanted):
        return stages
    (folder / _RECORD).unlink(missing_ok=True)  # first, so that it never lists files that are gone
    shutil.rmtree(folder)
    stages = Stages.read(finished)
    if not stages.can_continue(frames, capture, finished, wanted):
        try:
            stages = Stages(frames, *capture.choose_frames(folder / IMAGES, spacing, wanted))
        except DataError:  # no later run could use the frames so far
            shutil.rmtree(folder, ignore_errors=True)
            raise
    elif capture.is_video:
        for name, path in stages.kept_frames(capture, finished).items():
            with replacing(folder / IMAGES / name) as temporary:
                shutil.copyfile(path, temporary)
    stages.write(folder)
    return stages


def place_frames(
    stages: Stages, capture: Capture, folder: Path, features: LocalFeatures, camera: Camera | None, seed: int
) -> list[Piece]:
    """The other two stages: matching, and structure from motion."""
    kept = stages.kept_frames(capture, folder)
    if stages.pieces is None and len(kept) >= LEAST_PHOTOS:
        photos, matches = _linked(folder / _MATCHES, PhotoReader(kept, features.extractor, camera), features.matcher)
        stages.pieces = reconstruct(photos, matches, seed)
        stages.write(folder)
    (folder / _MATCHES).unlink(missing_ok=True)
    return stages.pieces or []


def is_map_folder(folder: Path) -> bool:
    """Whether `map` wrote the folder, as a map or as one of its other pieces. Its poses are in a frame of its own."""
    return (folder / _RECORD).is_file()


def _linked(path: Path, reader: PhotoReader, matcher: Matcher) -> tuple[list[UnposedPhoto], PairMatches]:
    """With the file's matches, if it is whole: a zip archive ends in its index, and has a checksum for each array."""
    with suppress(FileNotFoundError, zipfile.BadZipFile), np.lib.npyio.NpzFile(io.BytesIO(path.read_bytes())) as file:
        matches = {(a, b): file[f"arr_{row}"] for row, (a, b) in enumerate(file["pairs"].tolist())}
        return reader.read_all(weak=set(file["weak"].tolist())), matches
    photos, matches = link_photos(reader.read_all(), reader, matcher)
    weak = [photo.name for photo in photos if photo.keypoints_sought == MANY_KEYPOINTS]
    np.savez(content := io.BytesIO(), *matches.values(), pairs=np.array(list(matches)), weak=np.array(weak))
    write_bytes(path, content.getvalue())
    return photos, matches
