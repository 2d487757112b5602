"""From a model file and unlabelled photos or videos to pictures, labels, poses and `frames.csv`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vision_uq.core.pipeline import Arrays, Job, run
from vision_uq.core.predictor import Predictor
from vision_uq.core.task import Prediction
from vision_uq.data.dataset import Sample
from vision_uq.data.images import IMAGE_SUFFIXES, write_image
from vision_uq.data.unlabelled import find_inputs, paths_of
from vision_uq.data.videos import VIDEO_SUFFIXES, Video, writing_video
from vision_uq.model_file.loading import load_for_command
from vision_uq.runtime import processes
from vision_uq.runtime.background import prefetched
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.files import replacing, write_csv
from vision_uq.runtime.outputs import Outputs, claimed
from vision_uq.runtime.progress import track
from vision_uq.settings.commands import PredictSettings
from vision_uq.tasks.drifting import DriftWatch
from vision_uq.tasks.journal import NOTE, TABLE, Journal, claim, comes_from
from vision_uq.tasks.registry import TASKS
from vision_uq.tasks.unlabelled import Failures, Outcome, read_photos

# From frames to their names and predictions, of which the maps are written by then.
Predict = Callable[[Iterable[Sample]], Iterator[tuple[str, Prediction]]]


def predict(settings: PredictSettings) -> Outcome:
    """Processes share the files. The first writes the table, from the journals of all."""
    checkpoint, source, out = paths_of(settings)
    inputs = find_inputs(source, out, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    model = load_for_command(settings, settings.device)
    job = TASKS[model.task].prediction_job(model, settings)
    with claimed(out, "predict", settings.overwrite) as outputs:
        outcome = _predict(model, job, inputs.files, outputs, claim(outputs, checkpoint, source, settings), settings)
    return replace(outcome, failures=[*inputs.unreadable, *outcome.failures], passed_over=len(inputs.passed_over))


def _predict(
    model: Predictor,
    job: Job[Prediction],
    inputs: dict[str, Path],
    outputs: Outputs,
    origin: dict[str, Any],
    settings: PredictSettings,
) -> Outcome:
    out, failures, journals = outputs.folder, Failures(), {}
    for name, path in inputs.items():
        try:
            journals[name] = Journal(out, name, path, origin)
        except DataError as error:
            failures.note(name, path, error)
    wanted = {name: journal for name, journal in journals.items() if settings.overwrite or not journal.is_finished}
    processes.wait()  # until all have seen the same files as unfinished
    for journal in wanted.values() if processes.is_first() else ():
        journal.forget()
    # A changed video may have fewer frames than before, and a changed photo may no longer be readable.
    outputs.remove(name for name in outputs.names if comes_from(name, wanted))
    stills, videos = (
        [x for x in wanted if (inputs[x].suffix.lower() in VIDEO_SUFFIXES) == kind] for kind in (False, True)
    )
    photos = {name: inputs[name] for name in stills[processes.share()]}

    def predicting(are_photos: bool) -> Predict:
        return partial(run, _writing(job, out, are_photos), device=model.device, size=settings.batch_size)

    for name, found in track(predicting(True)(read_photos(model, photos, failures)), "Predicting", len(photos)):
        journals[name].write([{"name": name, "frame": None, "time_s": None, **found.row}])
    for name in videos[processes.share()]:
        try:
            video = Video(inputs[name], model.tones)
            journals[name].write(_video_rows(predicting(False), video, name, out, settings.overlays))
            if video.damage:
                journals[name].note_damage(video.damage)
        except DataError as error:
            failures.note(name, inputs[name], error)
    failed, drift = failures.of_all_processes(inputs), DriftWatch(model)
    finished = [journal for name, journal in journals.items() if name not in failed]
    if processes.is_first():
        write_csv(out / TABLE, drift.follow(_rows(finished)))
        TASKS[model.task].conclude_prediction(model, settings, _rows(finished), out)
    # What stands in the folder itself speaks of all inputs, and so is out of date unless it was written again.
    outputs.remove_stale(keep=lambda name: "/" in name or name == NOTE)
    done, skipped = len({*wanted} - {*failed}), len(journals) - len(wanted)
    damage = filter(None, (journal.damage for journal in finished))
    return Outcome(out / TABLE, done, skipped, [*failed.values(), *damage], drift.verdict)


def _rows(journals: Iterable[Journal]) -> Iterator[dict[str, Any]]:
    return (row for journal in journals for row in journal.rows())


def _writing(job: Job[Prediction], out: Path, are_photos: bool) -> Job[tuple[str, Prediction]]:
    """The job, which also writes each frame's files. The overlays of a video's frames are left for its film."""

    def finish(sample: Sample, arrays: Arrays) -> tuple[str, Prediction]:
        found, name = job.finish(sample, arrays), sample.name
        if found.labels is not None:
            write_image(out / "labels" / f"{name}.png", found.labels)
        for kind, mask in found.masks.items():
            write_image(out / kind / f"{name}.png", mask)
        if found.raw:
            with replacing(out / "raw" / f"{name}.npz") as temporary:
                np.savez(temporary, **found.raw)  # type: ignore[arg-type]
        if are_photos and found.overlay is not None:
            write_image(out / "overlays" / f"{name}.png", found.overlay)
        return name, replace(found, labels=None, raw={}, masks={})

    return Job(job.compute, finish, job.batch_size)


def _video_rows(predict: Predict, video: Video, name: str, out: Path, overlays: bool) -> Iterator[dict[str, Any]]:
    times = deque[float]()

    def frames() -> Iterator[Sample]:
        for index, (seconds, frame) in enumerate(prefetched(video)):
            times.append(seconds)
            yield Sample(f"{name}/{index:06d}", frame, time=seconds)

    with writing_video(out / "overlays" / f"{name}.mp4", video.rate) if overlays else nullcontext() as append:
        for index, (_, found) in enumerate(track(predict(frames()), name, video.length)):
            seconds = times.popleft()
            if append and found.overlay is not None:
                append(found.overlay, seconds)
            yield {"name": name, "frame": index, "time_s": round(seconds, 6), **found.row}
