"""The photos and videos that `predict`, `rank` and `fit_novelty` are given."""

import os
import threading
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vision_uq.data.dataset import Sample
from vision_uq.data.images import IMAGE_SUFFIXES, image_tree, natural_key
from vision_uq.data.pairs import any_photo
from vision_uq.data.photos import describe
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.settings import UnlabelledSettings


def paths_of(settings: UnlabelledSettings) -> tuple[Path, Path, Path]:
    """The model file, the input and the output folder."""
    if not (settings.checkpoint and settings.input and settings.out):
        raise ConfigError("Give checkpoint=FILE input=IMAGE|FOLDER|VIDEO out=DIR.")
    checkpoint, source, out = (Path(x).expanduser() for x in (settings.checkpoint, settings.input, settings.out))
    if not source.exists():
        raise DataError(f"There is no file or folder at {source}.")
    if source.is_dir() and source.resolve().is_relative_to(out.resolve()):
        raise ConfigError(f"The results would mix with the input. Choose an out=DIR that does not hold {source}.")
    return checkpoint, source, out


def find_inputs(source: Path, out: Path | None, suffixes: frozenset[str]) -> dict[str, Path]:
    """By a name that is unique in any letter case: the path below `source`, suffix included. `out` is passed over."""
    if not source.is_dir():
        return {source.name: source}
    found, seen, results = {}, Counter[str](), out and out.resolve()
    paths = (path for path in image_tree(source, suffixes) if not (results and path.resolve().is_relative_to(results)))
    for path in sorted(paths, key=lambda path: [natural_key(part) for part in (str(path.parent), path.name)]):
        name = path.relative_to(source).as_posix()
        seen[name.casefold()] += 1
        found[name if seen[name.casefold()] == 1 else f"{name}~{seen[name.casefold()]}"] = path
    if not found:
        raise DataError(f"{source} holds no file that ends in {', '.join(sorted(suffixes))}.")
    return found


class Photos:
    """Samples without labels, from a folder tree or from a sequence of paths, images, arrays or tensors."""

    def __init__(self, photos: Any) -> None:
        if isinstance(photos, str | os.PathLike):
            if not (folder := Path(photos).expanduser()).is_dir():
                raise DataError(f"There is no folder at {folder}. Give a folder of photos, or a list of them.")
            photos = list(find_inputs(folder, None, IMAGE_SUFFIXES).values())
        elif isinstance(photos, Iterable) and not hasattr(photos, "__getitem__"):
            photos = list(photos)
        if not hasattr(photos, "__len__") or getattr(photos, "shape", (0,))[2:] == (3,):
            raise DataError(f"Expected a folder, a list of photos or labelled frames, not {describe(photos)}.")
        self._photos, self._turn = photos, threading.Lock()

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, index: int) -> Sample:
        with self._turn:  # a user's sequence may keep a file open
            photo = self._photos[index]
        return Sample(str(index), any_photo(photo.image if isinstance(photo, Sample) else photo))
