"""Finding a data set's files, however it spells them."""

import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from vision_uq.data.images import IMAGE_SUFFIXES, image_files, is_stray

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "photos", "rgb")
MASK_FOLDERS = (
    "masks", "mask", "labels", "label", "annotations", "annotation", "annot", "ann_dir", "gt", "ground_truth",
    "groundtruth", "segmentations", "segmentation", "seg",
)  # fmt: skip
_VOLUMES = {".nii": "NIfTI", ".nii.gz": "NIfTI", ".nrrd": "NRRD", ".mha": "MetaImage", ".mhd": "MetaImage"}
# The end of an image's file name, within a line of text.
IMAGE_ENDING = "(?i:" + "|".join(map(re.escape, sorted(IMAGE_SUFFIXES))) + r")\b"


def child(folder: Path, *names: str) -> Path | None:
    """The entry of `folder` with the first of these names that is there, in any letter case."""
    entries = {name.lower(): name for name in sorted(os.listdir(folder), reverse=True)} if folder.is_dir() else {}  # noqa: PTH208
    return next((folder / entries[name.lower()] for name in names if name.lower() in entries), None)


def files(folder: Path, suffix: str) -> list[Path]:
    """The files directly in `folder` with this suffix, in any letter case."""
    return sorted(
        path for path in folder.iterdir() if path.suffix.lower() == suffix and not is_stray(path) and path.is_file()
    )


def unread_volumes(paths: Iterable[Path]) -> str:
    """The refusal of the first of these files that is in a format for 3D scans, if one is."""
    for path in paths:
        for ending, kind in _VOLUMES.items():
            if path.name.lower().endswith(ending):
                return f"{path} is a {kind} file, which is not read. Save each slice as a PNG, or a mask as .npy."
    return ""


def frame_name(written: str) -> str:
    """A listed image's path, with forward slashes, and without its suffix or anything that leads out of a folder."""
    parts = (part for part in written.replace("\\", "/").split("/") if part not in ("", ".", ".."))
    return re.sub(f"{IMAGE_ENDING}$", "", "/".join(parts))


def run_of(name: str) -> str:
    """The frames in one folder are taken to be one video."""
    return str(PurePosixPath(name).parent)


def _is_absolute(written: str) -> bool:
    return bool(re.match(r"([A-Za-z]:)?[/\\]", written))


class ImageFinder:
    """Finds listed images under any of `folders`. Each folder is listed once, so the time is linear."""

    def __init__(self, *folders: Path | None) -> None:
        self._folders = [folder for folder in folders if folder]
        self._listings: dict[Path, dict[str, Path]] = {}

    def __call__(self, written: str) -> Path:
        """The file, or where it should be.

        Its suffix may differ or be missing, and so may its letter case. An absolute path may be another machine's, so
        ever shorter ends of it are tried first.
        """
        text = written.replace("\\", "/").replace("\0", "")
        parts = PurePosixPath(text.lstrip("/")).parts
        absolute = _is_absolute(text)
        ends = [parts[start:] for start in range(max(1, len(parts) - 1) if absolute else 1)]
        candidates = [folder.joinpath(*end) for end in ends for folder in self._folders]
        found = filter(None, map(self._existing, [*candidates, *([Path(text)] if absolute else [])]))
        return next(found, candidates[0])

    def name(self, written: str) -> str:
        """The frame's name. Names go into model files and reports, so an absolute path loses the user's folders."""
        if not _is_absolute(written):
            return frame_name(written)
        photo = self(written).absolute()
        for folder in self._folders:
            if photo.is_relative_to(folder.absolute()):
                return frame_name(photo.relative_to(folder.absolute()).as_posix())
        # Outside the data set, a checksum of the folder keeps photos of one name apart.
        return f"{zlib.crc32(os.fsencode(photo.parent)):08x}/{frame_name(photo.name)}"

    def _existing(self, path: Path) -> Path | None:
        if path.parent not in self._listings:
            images = image_files(path.parent) if os.path.isdir(path.parent) else []  # noqa: PTH112 (takes any name)
            spellings = (lambda x: x.stem.lower(), lambda x: x.name.lower(), lambda x: x.name)
            self._listings[path.parent] = {spell(image): image for spell in spellings for image in images}
        keys = (path.name, path.name.lower(), frame_name(path.name).lower())
        return next(filter(None, map(self._listings[path.parent].get, keys)), None)
