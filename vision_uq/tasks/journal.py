"""What an output folder of `predict` comes from, and which inputs are finished in it."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vision_uq.runtime import processes
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.files import replacing, write_json
from vision_uq.settings import FALSE_ALARMS, PredictSettings

_OUTPUTS = ("frames.csv", "overlays", "labels", "raw")
# Settings that say where and how the work is done, and not what comes of it.
_FREE = ("out", "device", "overwrite", "module", "batch_size", "memory_budget_mb")
# In the order of the earliest notes, so that their journals still match.
_FIRST = ("checkpoint", "input", "samples", "seed", "precision")


def claim(out: Path, checkpoint: Path, source: Path, settings: PredictSettings) -> dict[str, Any]:
    """Note in `out` what its results come from. Results from anything else are never mixed in, or replaced unasked."""
    with checkpoint.open("rb") as file:
        model = hashlib.file_digest(file, "sha256").hexdigest()
    run = dict.fromkeys(_FIRST) | {key: value for key, value in asdict(settings).items() if key not in _FREE}
    run |= {"checkpoint": model, "input": str(source.resolve())}
    run["precision"] = settings.precision or ("auto" if settings.fast else "float32")
    if not settings.fast:
        del run["fast"]
    if settings.false_alarms == FALSE_ALARMS:
        del run["false_alarms"]
    note = out / "predict.json"
    earlier = json.loads(note.read_bytes()) if note.exists() else None
    if earlier != run and any((out / name).exists() for name in _OUTPUTS) and not settings.overwrite:
        other = (
            f"another {next(key for key in run | earlier if run.get(key) != earlier.get(key))}"
            if earlier
            else "something else"
        )
        raise ConfigError(f"{out} holds results from {other}. Choose another out=DIR, or add overwrite=true.")
    processes.wait()  # until all have read the earlier note
    if processes.is_first():
        write_json(note, run)
    return run


class Journal:
    """One input's rows, as lines of JSON after a line that says what they come from. It exists once all is written."""

    def __init__(self, out: Path, name: str, path: Path, run: dict[str, Any]) -> None:
        if not path.is_file():
            raise DataError(f"Cannot read {path}: it is no file.")
        self._path = out / ".finished" / hashlib.sha256(json.dumps(name).encode()).hexdigest()
        self._origin = json.dumps([path.stat().st_size, path.stat().st_mtime_ns, run]) + "\n"

    @property
    def is_finished(self) -> bool:
        if not self._path.exists():
            return False
        with self._path.open() as file:
            return file.readline() == self._origin

    def write(self, rows: Iterable[dict[str, Any]]) -> None:
        self._path.unlink(missing_ok=True)
        with replacing(self._path) as temporary, temporary.open("w") as file:
            file.write(self._origin)
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def rows(self) -> Iterator[dict[str, Any]]:
        with self._path.open() as file:
            next(file)
            yield from map(json.loads, file)
