"""From a geometric model and more photos, posed or not, to a model of both in the same world frame."""

import logging
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from vision_uq.data.dataset import RELOCALISATION, Dataset, Frame
from vision_uq.data.formats import READERS
from vision_uq.data.opening import read_folder, require_split
from vision_uq.data.readers.reading import Reading
from vision_uq.geometry.cameras import Camera
from vision_uq.model_file.loading import load
from vision_uq.relocalisation.geometric.relocaliser import GeometricRelocaliser
from vision_uq.relocalisation.mapping.capture import Capture
from vision_uq.relocalisation.mapping.extension import place_in_map, require_same_frame
from vision_uq.relocalisation.mapping.settings import ExtendSettings
from vision_uq.relocalisation.mapping.structure import read_shots, require_pycolmap
from vision_uq.relocalisation.mapping.tables import HOW_TO_FILM, UNPLACED
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.runtime.outputs import new_file
from vision_uq.settings.data import DataSettings
from vision_uq.splits.manifest import digests_of

logger = logging.getLogger(__name__)

_POSED = ("seven_scenes", "cambridge", "posenet_list", "colmap", "nerfstudio", "tum", "csv")


def extend(settings: ExtendSettings) -> Path:
    """Write the new file, and return its path."""
    out = new_file(settings.out, settings.overwrite)
    if not settings.input:
        raise ConfigError("Say what to add, with input=VIDEO|FOLDER.")
    model, source = load(settings.checkpoint or "", settings.device), Path(settings.input).expanduser()
    if not isinstance(model, GeometricRelocaliser):
        raise ConfigError(f"{settings.checkpoint} holds no map. Fine-tune a learned model with train init=FILE.")
    camera = DataSettings(camera=settings.camera).parsed_camera()
    with tempfile.TemporaryDirectory() as scratch:
        if settings.use_poses and source.is_dir() and any(READERS[name].recognises(source) for name in _POSED):
            frames = _posed_frames(model, source, camera)
        else:
            frames = _placed_frames(model, source, camera, Path(scratch), settings)
        _add(model, frames)
    model.save(out)
    return out


def _posed_frames(model: GeometricRelocaliser, folder: Path, camera: Camera | None) -> Dataset:
    """Its training split, if it has splits."""
    data = read_folder(reading := Reading(folder), None, camera, None, model.intensity)
    reading.problems.raise_first()
    frames = data if data.made_splits else require_split(data, "train")
    require_same_frame(model, frames)
    return frames


def _placed_frames(
    model: GeometricRelocaliser, source: Path, camera: Camera | None, scratch: Path, settings: ExtendSettings
) -> Dataset:
    require_pycolmap()
    chosen = Capture(source, None, model.intensity).keep_frames(folder := scratch / "images", settings.spacing)
    shots = read_shots(folder, [name for name in chosen if not chosen[name]], camera, model.camera, model.intensity)
    if not (piece := place_in_map(model, shots, scratch, settings.seed) if shots else {}):
        raise DataError(f"No frame of {source} connects with the map. Begin where it has views. {HOW_TO_FILM}")
    reasons = {name: reason or UNPLACED for name, reason in chosen.items() if name not in piece}
    for reason, count in Counter(reasons.values()).most_common():
        logger.info("%d left out, such as %s: %s.", count, next(x for x in reasons if reasons[x] == reason), reason)
    frames = (Frame(name, "train", folder / name, None, np.array(x.pose), camera=x.camera) for name, x in piece.items())
    return Dataset(source, "csv", RELOCALISATION, tuple(frames), units=model.units)


def _add(model: GeometricRelocaliser, frames: Dataset) -> None:
    frames, trained_on = model.as_dataset(frames), model.description.trained_on
    known = trained_on.manifest.digests("trained")
    new = {
        content: frame for content, frame in zip(digests_of(frames), frames.frames, strict=True) if content not in known
    }
    if not new:
        raise DataError(f"The map has every photo of {frames.root} already.")
    logger.info("Adding %d photos to the map's %d.", len(new), len(model.map))
    settings = model.calibration_settings(getattr(model.description.calibration, "samples", 40))
    if trials := model.add_views(frames.with_frames(new.values()), settings.samples):
        model.fit_error_bars(trials, settings)
    else:
        warn("No new photo could be localised without its neighbours, so the calibration is unchanged.")
    # An older file's record is empty, and half a record would pass for a whole one.
    manifest = trained_on.manifest.adding("trained", new) if known else trained_on.manifest
    trained_on = replace(trained_on, frames=len(model.map), manifest=manifest)
    model.description = replace(model.description, trained_on=trained_on)
