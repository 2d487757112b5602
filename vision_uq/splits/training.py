"""The frames of a training run: which train it, which are held out, and the manifest of both."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vision_uq.data.checks import check_frames, read_data, report_duplicates, report_shared_groups
from vision_uq.data.dataset import Dataset, Frame
from vision_uq.data.hiding import hide_classes
from vision_uq.data.holdout import deal_folds, hold_out_runs
from vision_uq.data.opening import describe_made_splits, require_split
from vision_uq.data.readers.reading import Problems
from vision_uq.runtime.errors import DataError, warn
from vision_uq.settings.data import TrainingDataSettings
from vision_uq.splits.manifest import Entry, Manifest, group_digest
from vision_uq.splits.provenance import Provenance, folder_digest
from vision_uq.splits.roles import Roles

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


def read_training_data(source: TrainingDataSettings, task: str) -> Dataset:
    problems = Problems()
    data = read_data(source, problems)
    if data.task != task:
        raise DataError(f"{data.root} is {data.task} data, but the model is for {task}. Try experiment={data.task}.")
    problems.raise_first()
    return data


def training_splits(data: Dataset, source: TrainingDataSettings, roles: Roles | None = None) -> TrainingSplits:
    """Check every frame, and divide them. Without `roles`, the held-out frames both pick the weights and calibrate."""
    digests = _checked_digests(data, source)
    data = hide_classes(data, source.hidden_classes)
    frames = require_split(data, "train")
    val = data.split("val")
    if data.made_splits:
        logger.info(describe_made_splits(data))
        frames = data.with_frames(frame for frame in data.frames if frame.split != "test")
    if data.made_splits or not source.use_val:
        val = val[:0]
    training_groups = {frame.group for frame in frames.frames if frame.group}
    val = val.where(frame.group not in training_groups for frame in val.frames)
    fold_count = _fold_count(source, frames, val, roles)
    held_out = val
    set_aside = val[:0]
    folds = dict[Frame, int]()
    if fold_count:
        set_aside = hold_out_runs(frames, source.holdout, source.holdout_run)[1]
        dealt = deal_folds(frames.groups, fold_count, source.holdout, source.holdout_run).tolist()
        folds = dict(zip(frames.frames, dealt, strict=True))
        if source.use_all and data.made_splits:
            frames = data
            folds = {frame: folds.get(frame, 0) for frame in data.frames}
    elif not val:
        frames, held_out = hold_out_runs(frames, source.holdout, source.holdout_run)
        set_aside = held_out
    picking, calibrating = roles.divide(held_out) if roles and not folds else (held_out, held_out)
    members = {
        "trained": frames.frames,
        "validated": picking.frames,
        "holdout": set_aside.frames,
        "test": data.split("test").frames if data.made_splits else (),
    }
    provenance = Provenance(
        folder_digest=folder_digest(data.root),
        format=data.format,
        frames=len(frames),
        manifest=_manifest(members, digests, folds),
        ignore_index=source.ignore_index,
        camera=source.parsed_camera(),
        hidden_classes=tuple(source.hidden_classes),
        classes=tuple(source.classes) if source.classes else None,
        labels_on=source.labels_on,
        masks=None if Path(source.masks or "").expanduser().is_absolute() else source.masks,
        binary=source.binary,
        window=data.window,
        bands=data.bands,
        groups=source.groups,
    )
    return TrainingSplits(frames, held_out, provenance, picking, calibrating)


def _fold_count(source: TrainingDataSettings, frames: Dataset, val: Dataset, roles: Roles | None) -> int:
    """Unless the settings say, a segmenter is cross-validated where too few frames would be held out."""
    if source.folds is not None or roles is None:
        return source.folds or 0
    held_out = (val or hold_out_runs(frames, source.holdout, source.holdout_run)[1]).group_count
    if count := roles.folds(held_out) if frames.group_count > held_out else 0:
        logger.info("%d held-out frames are too few, so all frames will calibrate. data.folds=0 is quicker.", held_out)
    return count


def _manifest(
    members: Mapping[str, Sequence[Frame]], digests: Mapping[Frame, str], folds: Mapping[Frame, int]
) -> Manifest:
    """From the frames that have each role. Only those that were set aside need their names."""
    roles: dict[Frame, tuple[str, ...]] = {}
    for role, frames in members.items():
        roles |= {frame: (*roles.get(frame, ()), role) for frame in frames}
    entries = []
    for frame, own in roles.items():
        name = frame.name if {"holdout", "test"} & {*own} else None
        entries.append(Entry(digests.get(frame), name, own, folds.get(frame), group_digest(frame)))
    return Manifest(tuple(entries))


def _checked_digests(data: Dataset, source: TrainingDataSettings) -> dict[Frame, str]:
    """A bad frame should stop the run now. One in the test split is only a warning, since training never reads it."""
    problems, for_later = Problems(), Problems()
    unused = data[:0] if source.use_all and source.folds and data.made_splits else data.split("test")
    found = check_frames(data.with_frames(x for x in data.frames if not unused or x.split != "test"), problems)
    problems.raise_first()
    found.require_two_classes(data)
    digests = found.digests | check_frames(unused, for_later).digests
    report_duplicates(digests)
    report_shared_groups(data)
    if for_later.errors:
        warn(f"{len(for_later.errors)} test frame(s) will stop an evaluation. {for_later.errors[0]}")
    return digests
