"""What an output folder of `predict` comes from, and which inputs are finished in it."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vision_uq.data.bags.messages import files_of, is_bag
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.files import replacing
from vision_uq.runtime.outputs import Outputs, checksum_of
from vision_uq.settings.commands import PredictSettings
from vision_uq.splits.provenance import folder_digest

NOTE, TABLE = "predict.json", "frames.csv"
# Settings that do not change what comes of an input.
_FREE = ("out", "device", "overwrite", "module", "batch_size", "memory_budget_mb", "view")


def describe_run(checkpoint: Path, source: Path, settings: PredictSettings) -> dict[str, Any]:
    """The content of `predict.json`. The model and the input are named by hashes, and not by their paths."""
    with checkpoint.open("rb") as file:
        model = hashlib.file_digest(file, "sha256").hexdigest()
    run = {key: value for key, value in asdict(settings).items() if key not in _FREE}
    run["checkpoint"] = model
    run["input"] = folder_digest(source)
    run["precision"] = settings.precision or ("auto" if settings.fast else "float32")
    run["tiled"] = bool(settings.tiled)
    return json.loads(json.dumps(run))


def require_same_run(outputs: Outputs, run: dict[str, Any]) -> None:
    """Results of another model, input or settings are never mixed in, or removed unasked."""
    note = outputs.folder / NOTE
    earlier = json.loads(note.read_bytes()) if note.exists() else {}
    if earlier != run and any((outputs.folder / name).exists() for name in outputs.names if name != NOTE):
        other = next((f"another {key}" for key in earlier if run.get(key) != earlier[key]), "something else")
        raise ConfigError(
            f"{outputs.folder} holds results from {other}. Choose another out=DIR, or add overwrite=true."
        )


class Journal:
    """What has come of one input, as lines of JSON. It exists once all of the input's results are written.

    The first line names the input's content and the run. Each of the others may have a `row` of `frames.csv`, the
    `files` that were written, and the `damage` of a video whose frames were used all the same.
    """

    def __init__(self, out: Path, name: str, path: Path, run: dict[str, Any]) -> None:
        if not (path.is_file() or is_bag(path)):
            raise DataError(f"Cannot read {path}: it is no file.")
        try:
            content = [number for file in files_of(path) for number in (file.stat().st_size, checksum_of(file))]
            self._origin = json.dumps([*content, run]) + "\n"
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from error
        self._out = out
        self._name = ".finished/" + hashlib.sha256(json.dumps(name).encode()).hexdigest()

    @property
    def is_finished(self) -> bool:
        """Whether the results are of this content and this run, and none of them has been deleted or emptied."""
        try:
            with (self._out / self._name).open() as file:
                return file.readline() == self._origin and all((self._out / x).stat().st_size for x in self.files())
        except (FileNotFoundError, ValueError):
            return False

    def forget(self) -> None:
        (self._out / self._name).unlink(missing_ok=True)

    def write(self, lines: Iterable[dict[str, Any]]) -> None:
        with replacing(self._out / self._name) as temporary, temporary.open("w") as file:
            file.write(self._origin)
            file.writelines(json.dumps(line) + "\n" for line in lines)

    def files(self) -> list[str]:
        """The input's results below the output folder, and the journal itself."""
        return [self._name, *(name for names in self.read("files") for name in names)]

    def read(self, key: str) -> Iterator[Any]:
        with (self._out / self._name).open() as file:
            file.readline()
            yield from (line[key] for line in map(json.loads, file) if key in line)
