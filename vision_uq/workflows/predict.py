"""From a model file and unlabelled photos or videos to pictures, labels, poses and `frames.csv`."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vision_uq.core.task import Prediction
from vision_uq.data.images import IMAGE_SUFFIXES, read_image, write_image
from vision_uq.data.unlabelled import find_inputs, paths_of
from vision_uq.data.videos import VIDEO_SUFFIXES, Video, writing_video
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.runtime.files import replacing, write_csv, write_json
from vision_uq.runtime.progress import Progress, track
from vision_uq.settings import PredictSettings
from vision_uq.tasks.loading import load
from vision_uq.tasks.registry import TASKS

Predict = Callable[[np.ndarray], Prediction]
_OUTPUTS = ("frames.csv", "overlays", "labels", "raw")


@dataclass(frozen=True)
class Outcome:
    """`failures` has a message for each file that could not be read."""

    table: Path
    done: int
    skipped: int
    failures: list[str]


def predict(settings: PredictSettings) -> Outcome:
    checkpoint, source, out = paths_of(settings)
    inputs = find_inputs(source, out, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    model = load(checkpoint, settings.device, precision=settings.precision)
    predict_frame = TASKS[model.task].predictor(model, settings)
    run = _claim(out, checkpoint, source, settings)
    finished, failures, skipped = [], [], 0
    for name, path in track(inputs.items(), "Predicting"):
        try:
            journal = _Journal(out, name, path, run)
            if journal.is_finished and not settings.overwrite:
                skipped += 1
            else:
                rows = _video if path.suffix.lower() in VIDEO_SUFFIXES else _photo
                journal.write(rows(predict_frame, path, name, out, settings.overlays))
            finished.append(journal)
        except DataError as error:
            failures.append(str(error) if str(path) in str(error) else f"{path}: {error}")
            warn(failures[-1])
    write_csv(out / "frames.csv", (row for journal in finished for row in journal.rows()))
    return Outcome(out / "frames.csv", len(finished) - skipped, skipped, failures)


def _claim(out: Path, checkpoint: Path, source: Path, settings: PredictSettings) -> dict[str, Any]:
    """Note in `out` what its results come from. Results from anything else are never mixed in, or replaced unasked."""
    with checkpoint.open("rb") as file:
        model = hashlib.file_digest(file, "sha256").hexdigest()
    run = {key: value for key, value in asdict(settings).items() if key not in ("out", "device", "overwrite")}
    run |= {"checkpoint": model, "input": str(source.resolve())}
    note = out / "predict.json"
    earlier = json.loads(note.read_bytes()) if note.exists() else None
    if earlier != run and any((out / name).exists() for name in _OUTPUTS) and not settings.overwrite:
        other = f"another {next(key for key in run if run[key] != earlier.get(key))}" if earlier else "something else"
        raise ConfigError(f"{out} holds results from {other}. Choose another out=DIR, or add overwrite=true.")
    write_json(note, run)
    return run


class _Journal:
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

    def write(self, rows: Iterator[dict[str, Any]]) -> None:
        self._path.unlink(missing_ok=True)
        with replacing(self._path) as temporary, temporary.open("w") as file:
            file.write(self._origin)
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def rows(self) -> Iterator[dict[str, Any]]:
        with self._path.open() as file:
            next(file)
            yield from map(json.loads, file)


def _photo(predict_frame: Predict, path: Path, name: str, out: Path, overlays: bool) -> Iterator[dict[str, Any]]:
    prediction = predict_frame(read_image(path))
    _write_maps(prediction, out, name)
    if prediction.overlay is not None:
        write_image(out / "overlays" / f"{name}.png", prediction.overlay)
    yield {"name": name, "frame": None, "time_s": None, **prediction.row}


def _video(predict_frame: Predict, path: Path, name: str, out: Path, overlays: bool) -> Iterator[dict[str, Any]]:
    video = Video(path)
    film = writing_video(out / "overlays" / f"{name}.mp4", video.rate) if overlays else nullcontext()
    with film as append, Progress(name, video.length) as progress:
        for index, (seconds, frame) in enumerate(video):
            prediction = predict_frame(frame)
            _write_maps(prediction, out, f"{name}/{index:06d}")
            if append and prediction.overlay is not None:
                append(prediction.overlay)
            yield {"name": name, "frame": index, "time_s": round(seconds, 6), **prediction.row}
            progress.advance()


def _write_maps(prediction: Prediction, out: Path, name: str) -> None:
    if prediction.labels is not None:
        write_image(out / "labels" / f"{name}.png", prediction.labels)
    if prediction.raw:
        with replacing(out / "raw" / f"{name}.npz") as temporary:
            np.savez(temporary, **prediction.raw)  # type: ignore[arg-type]
