"""What an output folder of `predict` comes from, and which inputs are finished in it."""

import hashlib
import json
from collections.abc import Container, Iterable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from vision_uq.data.released_outputs import earlier_prediction
from vision_uq.runtime import processes
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.files import replacing, write_json, write_text
from vision_uq.runtime.outputs import Outputs
from vision_uq.settings.commands import PredictSettings

NOTE, TABLE, _JOURNALS = "predict.json", "frames.csv", ".finished"
_FOLDERS = ("overlays", "labels", "raw")
# Settings that say where and how the work is done, and not what comes of it.
_FREE = ("out", "device", "overwrite", "module", "batch_size", "memory_budget_mb")
# In the order of the earliest notes, so that their journals still match.
_FIRST = ("checkpoint", "input", "samples", "seed", "precision")
# The earliest notes hold these too. Any other setting is noted only if it is not the default.
_ALWAYS = (*_FIRST, "overlays", "measure", "raw", "tiled", "overlap", "camera")


def claim(outputs: Outputs, checkpoint: Path, source: Path, settings: PredictSettings) -> dict[str, Any]:
    """Note in the folder what its results come from. Others are never mixed in, or removed unasked."""
    out, run = outputs.folder, _describe(checkpoint, source, settings)
    if outputs.is_new and (older := earlier_prediction(out)):
        inputs = {row["name"] for path in out.glob(f"{_JOURNALS}/*") for row in islice(_rows(path), 1)}
        outputs.adopt(older, lambda name: name.partition("/")[0] not in _FOLDERS or comes_from(name, inputs))
    outputs.check(NOTE, TABLE)
    if settings.overwrite:
        outputs.remove(outputs.names)
    else:
        earlier = json.loads((out / NOTE).read_bytes()) if (out / NOTE).exists() else {}
        if earlier != run and ({*outputs.names} - {NOTE} or any((out / name).exists() for name in _FOLDERS)):
            differing = [f"another {key}" for key in run | earlier if run.get(key) != earlier.get(key)]
            other = differing[0] if earlier and differing else "something else"
            raise ConfigError(f"{out} holds results from {other}. Choose another out=DIR, or add overwrite=true.")
    processes.wait()  # until all have read the earlier note
    if processes.is_first():
        write_json(out / NOTE, run)
    return run


def comes_from(output: str, inputs: Container[str]) -> bool:
    """Whether an output belongs to one of these inputs: it is `KIND/INPUT.SUFFIX`, or `KIND/INPUT/FRAME.SUFFIX`."""
    name = output.partition("/")[2].rpartition(".")[0]
    return name in inputs or name.rpartition("/")[0] in inputs


def _describe(checkpoint: Path, source: Path, settings: PredictSettings) -> dict[str, Any]:
    with checkpoint.open("rb") as file:
        model = hashlib.file_digest(file, "sha256").hexdigest()
    usual = asdict(PredictSettings())
    given = {key: x for key, x in asdict(settings).items() if key not in _FREE and (key in _ALWAYS or x != usual[key])}
    run = dict.fromkeys(_FIRST) | given | {"checkpoint": model, "input": str(source.resolve())}
    run["precision"] = settings.precision or ("auto" if settings.fast else "float32")
    run["tiled"] = bool(settings.tiled)
    return json.loads(json.dumps(run))


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    with path.open() as file:
        next(file, None)
        yield from map(json.loads, file)


class Journal:
    """One input's rows, as lines of JSON after a line that says what they come from. It exists once all is written."""

    def __init__(self, out: Path, name: str, path: Path, run: dict[str, Any]) -> None:
        if not path.is_file():
            raise DataError(f"Cannot read {path}: it is no file.")
        self._path = out / _JOURNALS / hashlib.sha256(json.dumps(name).encode()).hexdigest()
        self._damage = self._path.with_suffix(".damage")
        self._origin = json.dumps([path.stat().st_size, path.stat().st_mtime_ns, run]) + "\n"

    @property
    def is_finished(self) -> bool:
        if not self._path.exists():
            return False
        with self._path.open() as file:
            return file.readline() == self._origin

    @property
    def damage(self) -> str:
        """What is wrong with a video whose frames were used all the same, or nothing."""
        return self._damage.read_text("utf-8") if self._damage.exists() else ""

    def note_damage(self, message: str) -> None:
        write_text(self._damage, message.encode(errors="replace").decode())

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)
        self._damage.unlink(missing_ok=True)

    def write(self, rows: Iterable[dict[str, Any]]) -> None:
        with replacing(self._path) as temporary, temporary.open("w") as file:
            file.write(self._origin)
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def rows(self) -> Iterator[dict[str, Any]]:
        return _rows(self._path)
