"""The frames of a training run: which train it, which are held out, and the record of both."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from vision_uq.core.provenance import Provenance, SplitRecord
from vision_uq.data.checks import check_frames, read_data, report_duplicates
from vision_uq.data.dataset import Dataset, Frame
from vision_uq.data.hiding import hide_classes
from vision_uq.data.holdout import deal_folds, hold_out_runs
from vision_uq.data.opening import describe_made_splits, require_split
from vision_uq.data.readers.reading import Problems
from vision_uq.data.street.writing import write_street
from vision_uq.runtime import processes
from vision_uq.runtime.errors import DataError, warn
from vision_uq.settings import TrainingDataSettings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSplits:
    """`held_out` frames pick the best weights. With folds there are none, unless the data has a val split."""

    frames: Dataset
    held_out: Dataset
    provenance: Provenance


def training_splits(source: TrainingDataSettings, task: str, out: Path, by_number: bool) -> TrainingSplits:
    """`out` is where the street is rendered, if that is the data. `by_number` is as for `Reading`."""
    data, digests = _checked_data(source, task, out, by_number)
    frames, held_out, held_names = require_split(data, "train"), data.split("val"), tuple[str, ...]()
    if data.made_splits:
        logger.info(describe_made_splits(data))
        frames = data.with_frames(frame for frame in data.frames if frame.split != "test")
    has_val = bool(held_out) and source.use_val and not data.made_splits
    folds, holdout = tuple[int, ...](), data[:0].frames
    if source.folds or not has_val:
        rest, runs = hold_out_runs(frames, source.holdout, source.holdout_run)
        held_names = tuple(frame.name for frame in runs.frames)
    if source.folds:
        folds = tuple(deal_folds(len(frames), source.folds, source.holdout, source.holdout_run).tolist())
        held_out, holdout = held_out if has_val else held_out[:0], runs.frames
    elif not has_val:
        frames, held_out = rest, runs
    trained, validated, unused = (tuple(map(digests.__getitem__, x)) for x in (frames.frames, held_out.frames, holdout))
    provenance = Provenance(
        str(data.root.resolve()),
        data.format,
        len(frames),
        held_names,
        source.ignore_index,
        source.parsed_camera(),
        tuple(source.hidden_classes),
        tuple(source.classes) if source.classes else None,
        source.labels_on,
        tuple(frame.name for frame in data.split("test").frames if data.made_splits),
        SplitRecord(trained, validated, holdout=unused),
        folds,
        data.window,
    )
    return TrainingSplits(frames, held_out, provenance)


def _checked_data(
    source: TrainingDataSettings, task: str, out: Path, by_number: bool
) -> tuple[Dataset, dict[Frame, str]]:
    """A bad frame should stop the run now. One in the test split is only a warning, since training never reads it."""
    if source.root is None and source.street:
        if processes.is_first():
            write_street(out / "street")
        processes.wait()
        source = replace(source, root=str(out / "street" / task))
    problems, for_later = Problems(), Problems()
    data = read_data(source, problems, by_number)
    if data.task != task:
        raise DataError(f"{data.root} is {data.task} data, but the model is for {task}. Try experiment={data.task}.")
    found = check_frames(data.with_frames(frame for frame in data.frames if frame.split != "test"), problems)
    problems.raise_first()
    report_duplicates(found.digests | check_frames(data.split("test"), for_later).digests)
    if for_later.errors:
        warn(f"{len(for_later.errors)} test frame(s) will stop an evaluation. {for_later.errors[0]}")
    return hide_classes(data, source.hidden_classes), found.digests
