"""From a model file and unlabelled photos, videos or a bag to pictures, labels, poses and `frames.csv`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vision_uq.core.pipeline import Arrays, Job, run
from vision_uq.core.predictor import Predictor
from vision_uq.data.bags.messages import is_bag
from vision_uq.data.bags.reading import Bag
from vision_uq.data.dataset import Sample
from vision_uq.data.images import IMAGE_SUFFIXES, write_image
from vision_uq.data.unlabelled import find_inputs, one_input, paths_of
from vision_uq.data.videos import VIDEO_SUFFIXES, Video, writing_video
from vision_uq.model_file.loading import load_for_command
from vision_uq.prediction.drift_column import DriftColumn, glimpse_cell
from vision_uq.prediction.journal import NOTE, TABLE, Journal, describe_run, require_same_run
from vision_uq.prediction.reading import Failures, Outcome, read_photos
from vision_uq.runtime import processes
from vision_uq.runtime.background import in_threads, prefetched
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.files import replacing, write_bytes, write_csv, write_json
from vision_uq.runtime.outputs import claimed
from vision_uq.runtime.progress import track
from vision_uq.settings.by_task import refuse_other_tasks
from vision_uq.settings.commands import PredictSettings
from vision_uq.task import Prediction
from vision_uq.workflows.registry import TASKS


@dataclass(frozen=True)
class _Written:
    """A frame whose `files` are in place. The `overlay` of a video's frame is left for its film."""

    name: str
    row: dict[str, Any]
    files: list[str]
    overlay: np.ndarray | None


def predict(settings: PredictSettings) -> Outcome:
    """Processes share the files. The first writes the table, from the journals of all."""
    checkpoint, source, out = paths_of(settings)
    if settings.topic is not None and not is_bag(source):
        raise ConfigError(f"topic names a bag's images, and {source} is no bag. Leave it out.")
    inputs = one_input(source) if is_bag(source) else find_inputs(source, out, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    model = load_for_command(settings, settings.device)
    refuse_other_tasks(settings, model.task)
    bag = Bag(source, model.description.trained_on.intensity, settings.topic) if is_bag(source) else None
    job = TASKS[model.task].prediction_job(model, settings)
    origin = describe_run(checkpoint, source, settings)
    with claimed(out, "predict", settings.overwrite) as outputs:
        outputs.check(NOTE, TABLE)
        if settings.overwrite and outputs.names:
            with outputs.staged() as staging:
                outcome, _ = _predict(model, job, inputs.files, bag, staging, origin, settings)
        else:
            # Results take their places one by one, so that an interrupted run can go on.
            require_same_run(outputs, origin)
            outcome, current = _predict(model, job, inputs.files, bag, out, origin, settings)
            if processes.is_first():
                # The photos of a folder that cannot be read may still be there, so their results stay.
                outputs.remove_stale(keep=lambda name: name in current or bool(inputs.unreadable and "/" in name))
    failures = [*inputs.unreadable, *outcome.failures]
    return replace(outcome, table=out / TABLE, failures=failures, passed_over=len(inputs.passed_over))


def _predict(
    model: Predictor,
    job: Job[Prediction],
    inputs: dict[str, Path],
    bag: Bag | None,
    out: Path,
    origin: dict[str, Any],
    settings: PredictSettings,
) -> tuple[Outcome, set[str]]:
    """Bring `out` up to date. Beside the outcome, return the files there that belong to the present inputs.

    A `bag` is the only input, and is treated as a video.
    """
    failures = Failures()
    journals = _open_journals(inputs, out, origin, failures)
    wanted = [name for name, journal in journals.items() if not journal.is_finished]
    processes.wait()  # until all have seen the same files as unfinished
    if processes.is_first():
        write_json(out / NOTE, origin)

    def predicting(samples: Iterable[Sample], are_photos: bool = False) -> Iterator[_Written]:
        return run(_writing(job, out, journals if are_photos else {}), samples, model.device, settings.batch_size)

    is_video = {name: bag is not None or inputs[name].suffix.lower() in VIDEO_SUFFIXES for name in wanted}
    videos = [name for name in wanted if is_video[name]]
    stills = [name for name in wanted if not is_video[name]]
    photos = {name: inputs[name] for name in stills[processes.share()]}
    for found in track(predicting(read_photos(model, photos, failures), are_photos=True), "Predicting", len(photos)):
        row = {"name": found.name, "frame": None, "time_s": None, **found.row}
        journals[found.name].write([{"row": row, "files": found.files}])
    for name in videos[processes.share()]:
        try:
            journals[name].forget()
            video = bag or Video(inputs[name], model.description.trained_on.intensity)
            journals[name].write(_video_lines(predicting, video, inputs[name], name, out, settings.overlays))
        except DataError as error:
            failures.note(name, inputs[name], error)
    failed = failures.of_all_processes(inputs)
    finished = [journal for name, journal in journals.items() if name not in failed]
    if not finished:
        raise DataError(f"No input could be read. The first: {next(iter(failed.values()))}")
    drift = DriftColumn(model)
    if processes.is_first():
        write_csv(out / TABLE, map(_cells, drift.follow(_rows(finished))))
        TASKS[model.task].conclude_prediction(model, settings, DriftColumn(model).follow(_rows(finished)), out)
    damage = [message for journal in finished for message in journal.read("damage")]
    done = len({*wanted} - {*failed})
    skipped = len(journals) - len(wanted)
    outcome = Outcome(out / TABLE, done, skipped, [*failed.values(), *damage], drift.verdict)
    return outcome, {name for journal in finished for name in journal.files()}


def _open_journals(
    inputs: dict[str, Path], out: Path, origin: dict[str, Any], failures: Failures
) -> dict[str, Journal]:
    def open_journal(name: str) -> Journal | None:
        try:
            return Journal(out, name, inputs[name], origin)
        except DataError as error:
            failures.note(name, inputs[name], error)
            return None

    journals = track(in_threads(open_journal, list(inputs)), "Recognising the files", len(inputs))
    return {name: journal for name, journal in zip(inputs, journals, strict=True) if journal}


def _rows(journals: Iterable[Journal]) -> Iterator[dict[str, Any]]:
    return (row for journal in journals for row in journal.read("row"))


def _cells(row: dict[str, Any]) -> dict[str, Any]:
    """A row's lists, such as a photo's objects, are only for the task's own files."""
    return {key: value for key, value in row.items() if not isinstance(value, list)}


def _writing(job: Job[Prediction], out: Path, photo_journals: dict[str, Journal]) -> Job[_Written]:
    """The job, which also writes each frame's files. A frame that has no journal of its own is a video's."""

    def finish(sample: Sample, arrays: Arrays) -> _Written:
        found = job.finish(sample, arrays)
        pictures = dict[str, np.ndarray | None](found.masks)
        if journal := photo_journals.get(sample.name):
            journal.forget()  # it no longer describes the files
            pictures["overlays"] = found.overlay
        files = []
        for kind, picture in pictures.items():
            if picture is not None:
                files.append(f"{kind}/{sample.name}.png")
                write_image(out / files[-1], picture)
        for name, content in found.files.items():
            files.append(name)
            write_bytes(out / name, content)
        if found.raw:
            files.append(f"raw/{sample.name}.npz")
            with replacing(out / files[-1]) as temporary:
                np.savez(temporary, **found.raw)  # type: ignore[arg-type]
        return _Written(sample.name, found.row | glimpse_cell(sample.image), files, found.overlay)

    return Job(job.compute, finish, job.batch_size)


def _video_lines(
    predicting: Callable[[Iterable[Sample]], Iterator[_Written]],
    video: Video | Bag,
    path: Path,
    name: str,
    out: Path,
    overlays: bool,
) -> Iterator[dict[str, Any]]:
    """The lines of a video's journal."""
    times = deque[float]()
    film = f"overlays/{name}.mp4"

    def frames() -> Iterator[Sample]:
        for index, (seconds, frame) in enumerate(prefetched(video)):
            times.append(seconds)
            yield Sample(f"{name}/{index:06d}", frame, time=seconds)

    with writing_video(out / film, video.rate) if overlays else nullcontext() as append:
        for index, found in enumerate(track(predicting(frames()), name, video.length)):
            seconds = times.popleft()
            if append and found.overlay is not None:
                append(found.overlay, seconds)
            stamp = {"stamp_ns": video.stamp(seconds)} if isinstance(video, Bag) else {}
            row = {"name": name, "frame": index, "time_s": round(seconds, 6), **stamp, **found.row}
            yield {"row": row, "files": found.files}
    if overlays:
        yield {"files": [film]}
    if video.damage:
        yield {"damage": video.damage.replace(str(path), name)}
