"""The photos and videos that `predict`, `rank` and `fit_novelty` are given."""

import os
import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vision_uq.data.bags.messages import BAG_SUFFIXES
from vision_uq.data.dataset import Sample
from vision_uq.data.images import AS_STORED, IMAGE_SUFFIXES, describe_files, is_stray, natural_key
from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.pairs import any_photo
from vision_uq.data.photos import describe
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.runtime.outputs import results_in
from vision_uq.settings.commands import UnlabelledSettings

# File systems take names of 255 bytes.
_LONGEST_NAME = 240


def paths_of(settings: UnlabelledSettings) -> tuple[Path, Path, Path]:
    """The model file, the input and the output folder."""
    if not (settings.checkpoint and settings.input and settings.out):
        raise ConfigError("Give checkpoint=FILE input=IMAGE|FOLDER|VIDEO|BAG out=DIR.")
    checkpoint, source, out = (Path(x).expanduser() for x in (settings.checkpoint, settings.input, settings.out))
    if not source.exists():
        raise DataError(f"There is no file or folder at {source}.")
    if source.is_dir() and source.resolve().is_relative_to(out.resolve()):
        raise ConfigError(f"The results would mix with the input. Choose an out=DIR that does not hold {source}.")
    return checkpoint, source, out


@dataclass
class Inputs:
    """`files` are by a name that is unique in any letter case: the path below the input folder, suffix included.

    `unreadable` has a message for each folder that cannot be listed.
    """

    files: dict[str, Path] = field(default_factory=dict)
    passed_over: list[Path] = field(default_factory=list)
    results: list[Path] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def one_input(source: Path) -> Inputs:
    """A file, or a bag's folder."""
    return Inputs({_usable_name(source.resolve().name if source.is_dir() else source.name): source})


def find_inputs(source: Path, out: Path | None, suffixes: frozenset[str]) -> Inputs:
    """A file, or those of a folder tree. `out`, earlier results and other files are passed over, with a warning."""
    if not source.is_dir():
        return one_input(source)
    inputs = Inputs()
    seen = Counter[str]()
    paths = list(_walk(source, out and out.resolve(), suffixes, inputs, set()))
    for path in sorted(paths, key=lambda path: [natural_key(part) for part in (str(path.parent), path.name)]):
        name = "/".join(map(_usable_name, path.relative_to(source).parts))
        seen[name.casefold()] += 1
        inputs.files[name if seen[name.casefold()] == 1 else f"{name}~{seen[name.casefold()]}"] = path
    notes = [*inputs.unreadable]
    if inputs.passed_over:
        notes.append(f"Passed over {describe_files(inputs.passed_over)}.")
    if bags := [path for path in inputs.passed_over if path.suffix.lower() in BAG_SUFFIXES]:
        notes.append(f"A bag is read only if it is the input itself, as in input={bags[0]}.")
    if inputs.results:
        notes.append(f"Passed over {len(inputs.results)} result(s) of an earlier run, such as {inputs.results[0]}.")
    if not inputs.files:
        raise DataError(" ".join([f"{source} holds no file that ends in {', '.join(sorted(suffixes))}.", *notes]))
    for note in notes:
        warn(note)
    return inputs


def _usable_name(name: str) -> str:
    """One part of a path as valid Unicode, and short enough that a result's suffixes can be added to it."""
    raw = os.fsencode(name)
    name = raw.decode(errors="backslashreplace").replace("\\x", "%") if raw != name.encode(errors="ignore") else name
    if len(name.encode()) <= _LONGEST_NAME:
        return name
    return f"{name.encode()[: _LONGEST_NAME - 20].decode(errors='ignore')}~{zlib.crc32(raw):08x}{Path(name).suffix[:8]}"


def _walk(
    folder: Path, out: Path | None, suffixes: frozenset[str], inputs: Inputs, results: set[Path]
) -> Iterator[Path]:
    try:
        entries = {path: path.is_dir() for path in sorted(folder.iterdir())}
        own = results_in(folder)
    except OSError as error:
        inputs.unreadable.append(f"Cannot read the folder {folder}: {error.strerror}. Allow it, and run again.")
        return
    results = results | own if own else results
    for path, is_folder in entries.items():
        if path in results:
            inputs.results += [path] * (not is_stray(path))
        elif is_stray(path):
            inputs.passed_over += [path] * (not own)
        elif is_folder:
            # A link back to a folder above is not followed.
            if path.resolve() != out and not any(path.samefile(outer) for outer in path.parents):
                yield from _walk(path, out, suffixes, inputs, results)
        elif path.suffix.lower() in suffixes:
            yield path
        else:
            inputs.passed_over.append(path)


class Photos:
    """Samples without labels, from a folder tree or from a sequence of paths, images, arrays or tensors."""

    def __init__(self, photos: Any, intensity: IntensityMapping = AS_STORED) -> None:
        if isinstance(photos, str | os.PathLike):
            if not (folder := Path(photos).expanduser()).is_dir():
                raise DataError(f"There is no folder at {folder}. Give a folder of photos, or a list of them.")
            photos = list(find_inputs(folder, None, IMAGE_SUFFIXES).files.values())
        elif isinstance(photos, Iterable) and not hasattr(photos, "__getitem__"):
            photos = list(photos)
        if not hasattr(photos, "__len__") or getattr(photos, "shape", (0,))[2:] == (3,):
            raise DataError(f"Expected a folder, a list of photos or labelled frames, not {describe(photos)}.")
        self._photos = photos
        self._intensity = intensity
        self._turn = threading.Lock()

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, index: int) -> Sample:
        with self._turn:  # a user's sequence may keep a file open
            photo = self._photos[index]
        return Sample(str(index), any_photo(photo.image if isinstance(photo, Sample) else photo, self._intensity))
