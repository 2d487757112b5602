"""Finding a model's training data from its run folder.

The model file holds no path. A hidden file beside it holds the way from there to the data, and is not handed on.
"""

import os
from contextlib import suppress
from pathlib import Path

from vision_uq.runtime.files import write_bytes
from vision_uq.splits.provenance import Provenance, folder_digest

POINTER = ".vision-uq.data"


def note_data_folder(pointer: Path, run_folder: Path, data_folder: Path) -> None:
    """Write the file that is to lie in `run_folder` as `POINTER`."""
    way = str(data_folder.resolve())
    with suppress(ValueError):  # Windows has no relative way to another drive
        way = os.path.relpath(way, run_folder.resolve())
    write_bytes(pointer, os.fsencode(f"{folder_digest(data_folder)} {way}"))


def find_data_folder(run_folder: Path, trained_on: Provenance) -> Path | None:
    """Where the data should be, if the model in `run_folder` was trained there. A map's data is that folder itself."""
    run_folder = run_folder.resolve()
    pointer = run_folder / POINTER
    digest, _, way = os.fsdecode(pointer.read_bytes() if pointer.is_file() else b"").partition(" ")
    if not way or digest != trained_on.folder_digest:
        return run_folder if folder_digest(run_folder) == trained_on.folder_digest else None
    if (moved_together := (run_folder / way).resolve()).is_dir():
        return moved_together
    # The run folder has moved alone, so the way leads down from some other folder above it.
    way_down = Path(*(part for part in Path(way).parts if part != ".."))
    places = (outer / way_down for outer in run_folder.parents)
    return next((place for place in places if folder_digest(place) == digest), moved_together)
