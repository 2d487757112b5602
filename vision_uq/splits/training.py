"""The frames of a training run: which train it, which are held out, and the manifest of both."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vision_uq.data.checks import check_frames, read_data, report_duplicates, report_shared_groups
from vision_uq.data.copies import with_copies_grouped
from vision_uq.data.dataset import Dataset, Frame
from vision_uq.data.hiding import hide_classes
from vision_uq.data.opening import describe_made_splits, require_split
from vision_uq.data.readers.reading import Problems
from vision_uq.runtime.errors import DataError, warn
from vision_uq.settings.data import TrainingDataSettings
from vision_uq.splits.dividing import Division, divide
from vision_uq.splits.manifest import Entry, Manifest, entries_of
from vision_uq.splits.provenance import Provenance, folder_digest
from vision_uq.splits.roles import Roles
from vision_uq.splits.screening import screen

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSplits(Division):
    provenance: Provenance = field(kw_only=True)


def read_training_data(source: TrainingDataSettings, task: str) -> Dataset:
    problems = Problems()
    data = read_data(source, problems)
    if data.task != task:
        raise DataError(f"{data.root} is {data.task} data, but the model is for {task}. Try experiment={data.task}.")
    problems.raise_first()
    return data


def training_splits(
    data: Dataset, source: TrainingDataSettings, roles: Roles | None = None, earlier: Manifest | None = None
) -> TrainingSplits:
    """Check every frame, and divide them. `earlier` is the manifest of the model that training starts from."""
    data = hide_classes(with_copies_grouped(_checked(data, source)), source.hidden_classes)
    frames = require_split(data, "train")
    val = data.split("val")
    if data.made_splits:
        logger.info(describe_made_splits(data))
        frames = data.where(frame.split != "test" for frame in data.frames)
    if data.made_splits or not source.use_val:
        val = val[:0]
    training_groups = {frame.group for frame in frames.frames if frame.group}
    val = val.where(frame.group not in training_groups for frame in val.frames)
    if earlier:
        val = screen(val, earlier, ["trained"], "calibration").frames
    division = divide(frames, val, source, roles, _uses(earlier, frames))
    if division.folds and source.use_all and data.made_splits:
        folds = {frame: division.folds.get(frame, 0) for frame in data.frames}
        division = replace(division, frames=data, folds=folds)
    members = {
        "trained": division.frames.frames,
        "validated": division.picking.frames,
        "holdout": division.set_aside.frames,
        "test": data.split("test").frames if data.made_splits else (),
    }
    provenance = Provenance(
        folder_digest=folder_digest(data.root),
        format=data.format,
        frames=len(division.frames),
        manifest=_manifest(data, members, division.folds),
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
        find_copies=data.find_copies,
    )
    return TrainingSplits(**vars(division), provenance=provenance)


def _uses(manifest: Manifest | None, frames: Dataset) -> dict[Frame, str]:
    uses = manifest.uses(frames) if manifest else []
    return {frame: use for frame, use in zip(frames.frames, uses, strict=False) if use}


def _manifest(data: Dataset, members: Mapping[str, Sequence[Frame]], folds: Mapping[Frame, int]) -> Manifest:
    """From the frames that have each role. Only those that were set aside need their names."""
    roles: dict[Frame, tuple[str, ...]] = {}
    for role, frames in members.items():
        roles |= {frame: (*roles.get(frame, ()), role) for frame in frames}
    readable = data.where(frame.identity is not None for frame in data.frames)
    known = dict(zip(readable.frames, entries_of(readable), strict=True))
    entries = []
    for frame, own in roles.items():
        name = frame.name if {"holdout", "test"} & {*own} else None
        entries.append(replace(known.get(frame, Entry(None, None, ())), name=name, roles=own, fold=folds.get(frame)))
    return Manifest(tuple(entries))


def _checked(data: Dataset, source: TrainingDataSettings) -> Dataset:
    """With the frames' identities. A bad frame stops the run now, unless it is a test, which training never reads."""
    problems, for_later = Problems(), Problems()
    unused = data[:0] if source.use_all and source.folds and data.made_splits else data.split("test")
    found = check_frames(data.with_frames(x for x in data.frames if not unused or x.split != "test"), problems)
    problems.raise_first()
    found.require_two_classes(data)
    read = {(frame.split, frame.name): frame for frame in (*found.frames, *check_frames(unused, for_later).frames)}
    data = data.with_frames(read.get((frame.split, frame.name), frame) for frame in data.frames)
    report_duplicates(data)
    report_shared_groups(data)
    if for_later.errors:
        warn(f"{len(for_later.errors)} test frame(s) will stop an evaluation. {for_later.errors[0]}")
    return data
