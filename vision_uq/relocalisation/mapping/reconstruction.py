"""Structure from motion, in a process of its own.

torch and pycolmap each bring an OpenMP runtime, and on macOS the second one to load aborts the process. So pycolmap is
imported only by `colmap_process`, in a new interpreter. That is not started by `multiprocessing`, which would import
the user's script again, and torch with it.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np

from vision_uq.relocalisation.mapping.records import (
    FEW_PHOTOS,
    MENDING,
    PLACING,
    RESULT,
    VERIFYING,
    Job,
    PairMatches,
    Piece,
    UnposedPhoto,
)
from vision_uq.runtime.errors import DataError, needing_extra
from vision_uq.runtime.progress import track

# -P keeps the working folder off the path, where a user's own files could hide a library.
COMMAND = (sys.executable, "-P", "-m", "vision_uq.relocalisation.mapping.colmap_process")


def require_pycolmap() -> None:
    """It is an error if pycolmap is not installed. This does not import it."""
    with needing_extra("colmap", "Making a map from photos without poses"):
        if find_spec("pycolmap") is None:
            raise ModuleNotFoundError(name="pycolmap")


def reconstruct(
    photos: Sequence[UnposedPhoto], matches: PairMatches, seed: int, known: Mapping[str, np.ndarray] | None = None
) -> list[Piece]:
    """The pieces that the photos fall into, largest first. None of them is folded.

    With `known` camera-to-world poses of some photos, there is one piece, which grows from those and does not bend
    them. Its frame may differ from theirs by a similarity.
    """
    by_index = {index: known[photo.name] for index, photo in enumerate(photos) if known and photo.name in known}
    # A small capture is placed from several starts, and a folded one is placed again, so neither has a known total.
    placing_steps = len(photos) - len(by_index) if len(photos) > FEW_PHOTOS else None
    steps = {VERIFYING: len(matches), PLACING: placing_steps, MENDING: None}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as job, tempfile.TemporaryFile() as log:
        pickle.dump(Job(list(photos), matches, seed, by_index, Path(scratch)), job)
        job.seek(0)
        with subprocess.Popen(COMMAND, stdin=job, stdout=subprocess.PIPE, stderr=log, env=environment) as process:
            assert process.stdout
            try:
                for kind, messages in groupby(_messages(process.stdout), key=itemgetter(0)):
                    if kind == RESULT:
                        return next(messages)[1]
                    deque(track(messages, kind, steps[kind]), maxlen=0)
                process.wait()
            finally:
                process.kill()
        log.seek(0)
        last_lines = log.read().decode(errors="replace").strip().splitlines() or ["no message"]
    raise DataError(
        f"Structure from motion stopped with exit code {process.returncode}: {last_lines[-1].strip()[:200]}\nCheck "
        f"that there is free memory, and room in {tempfile.gettempdir()}. Then run the command again."
    )


def _messages(stream: IO[bytes]) -> Iterator[tuple[str, Any]]:
    with suppress(EOFError, pickle.UnpicklingError):  # the process may die in the middle of one
        while True:
            yield pickle.load(stream)
