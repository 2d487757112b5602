"""The frames of a training run: which train it, which are held out, and the record of both."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from vision_uq.data.checks import check_frames, read_data, report_duplicates
from vision_uq.data.dataset import Dataset, Frame
from vision_uq.data.hiding import hide_classes
from vision_uq.data.holdout import deal_folds, hold_out_runs
from vision_uq.data.opening import describe_made_splits, require_split
from vision_uq.data.readers.reading import Problems
from vision_uq.data.street.writing import write_street
from vision_uq.runtime import processes
from vision_uq.runtime.errors import DataError, warn
from vision_uq.settings.data import TrainingDataSettings
from vision_uq.splits.provenance import Provenance, SplitRecord
from vision_uq.training.roles import Roles

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSplits:
    """With folds there are no `held_out` frames, unless the data has a val split.

    Of those, the `picking` ones choose the best weights. Where there are none, the last weights are kept.
    """

    frames: Dataset
    held_out: Dataset
    provenance: Provenance
    picking: Dataset
    calibrating: Dataset


def training_splits(
    source: TrainingDataSettings,
    task: str,
    out: Path,
    by_number: bool,
    roles: Roles | None = None,
    top_bits: bool = False,
) -> TrainingSplits:
    """`out` is where the street is rendered, if that is the data. `by_number` is as for `Reading`.

    Without `roles`, the held-out frames both pick the weights and calibrate. With `top_bits`, 16-bit photos get no
    window.
    """
    data, digests = _checked_data(source, task, out, by_number, top_bits)
    frames, held_out, held_names = require_split(data, "train"), data.split("val"), tuple[str, ...]()
    if data.made_splits:
        logger.info(describe_made_splits(data))
        frames = data.with_frames(frame for frame in data.frames if frame.split != "test")
    has_val = bool(held_out) and source.use_val and not data.made_splits
    folds, holdout = tuple[int, ...](), data[:0].frames
    if roles and source.folds is None:
        count = len(held_out if has_val else hold_out_runs(frames, source.holdout, source.holdout_run)[1])
        source = replace(source, folds=roles.folds(count) if len(frames) > count else 0)
        if source.folds:
            logger.info("%d held-out frames are too few, so all frames will calibrate. data.folds=0 is quicker.", count)
    if source.folds or not has_val:
        rest, runs = hold_out_runs(frames, source.holdout, source.holdout_run)
        held_names = tuple(frame.name for frame in runs.frames)
    if source.folds:
        folds = tuple(deal_folds(len(frames), source.folds, source.holdout, source.holdout_run).tolist())
        held_out, holdout = held_out if has_val else held_out[:0], runs.frames
        if source.use_all and data.made_splits:
            dealt = dict(zip(frames.frames, folds, strict=True))
            frames, folds = data, tuple(dealt.get(frame, 0) for frame in data.frames)
            holdout += data.split("test").frames
    elif not has_val:
        frames, held_out = rest, runs
    picking, calibrating = roles.divide(held_out) if roles and not folds else (held_out, held_out)
    trained, validated, unused = (tuple(map(digests.__getitem__, x)) for x in (frames.frames, picking.frames, holdout))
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
        data.bands,
    )
    return TrainingSplits(frames, held_out, provenance, picking, calibrating)


def _checked_data(
    source: TrainingDataSettings, task: str, out: Path, by_number: bool, top_bits: bool
) -> tuple[Dataset, dict[Frame, str]]:
    """A bad frame should stop the run now. One in the test split is only a warning, since training never reads it."""
    if source.root is None and source.street:
        if processes.is_first():
            write_street(out / "street")
        processes.wait()
        source = replace(source, root=str(out / "street" / task))
    problems, for_later = Problems(), Problems()
    data = read_data(source, problems, by_number)
    data = replace(data, window=None) if top_bits else data
    if data.task != task:
        raise DataError(f"{data.root} is {data.task} data, but the model is for {task}. Try experiment={data.task}.")
    unused = data[:0] if source.use_all and source.folds and data.made_splits else data.split("test")
    found = check_frames(data.with_frames(x for x in data.frames if not unused or x.split != "test"), problems)
    problems.raise_first()
    report_duplicates(found.digests | check_frames(unused, for_later).digests)
    if for_later.errors:
        warn(f"{len(for_later.errors)} test frame(s) will stop an evaluation. {for_later.errors[0]}")
    return hide_classes(data, source.hidden_classes), found.digests
