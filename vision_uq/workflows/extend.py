"""From a geometric model and more photos, posed or not, to a model of both in the same world frame."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from vision_uq.core.predictor import as_dataset
from vision_uq.data.dataset import RELOCALISATION, Dataset, Frame
from vision_uq.data.formats import READERS
from vision_uq.data.opening import read_folder, require_split
from vision_uq.data.readers.reading import Reading
from vision_uq.geometry.cameras import Camera
from vision_uq.model_file.loading import load
from vision_uq.relocalisation.fitting import add_views, fit_error_bars, last_calibration_settings
from vision_uq.relocalisation.geometric.estimator import GeometricEstimator
from vision_uq.relocalisation.mapping.capture import Capture
from vision_uq.relocalisation.mapping.extension import place_in_map, require_same_frame
from vision_uq.relocalisation.mapping.matching import read_photos
from vision_uq.relocalisation.mapping.reconstruction import require_pycolmap
from vision_uq.relocalisation.mapping.settings import ExtendSettings
from vision_uq.relocalisation.mapping.tables import HOW_TO_FILM, explain_left_out
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.outputs import new_file
from vision_uq.settings.data import DataSettings
from vision_uq.splits.manifest import digests_of

logger = logging.getLogger(__name__)

_POSED = ("seven_scenes", "cambridge", "posenet_list", "colmap", "nerfstudio", "tum", "csv")


def extend(settings: ExtendSettings) -> Path:
    """Write the new file, and return its path."""
    if not (settings.checkpoint and settings.input):
        raise ConfigError("Give checkpoint=FILE input=VIDEO|FOLDER out=FILE.")
    out = new_file(settings.out, settings.overwrite)
    source = Path(settings.input).expanduser()
    camera = DataSettings(camera=settings.camera).parsed_camera()
    model = load(settings.checkpoint, settings.device)
    if not (isinstance(model, Relocaliser) and isinstance(model.estimator, GeometricEstimator)):
        raise ConfigError(f"{settings.checkpoint} holds no map. Fine-tune a learned model with train init=FILE.")
    with tempfile.TemporaryDirectory() as scratch:
        if settings.use_poses and source.is_dir() and any(READERS[name].recognises(source) for name in _POSED):
            frames = _posed_frames(model, source, camera)
            if settings.check_poses:
                require_same_frame(model, frames, model.estimator.scene_size)
        else:
            capture = Capture(source, None, model.description.trained_on.intensity)
            frames = _placed_frames(model.estimator, capture, camera, Path(scratch), settings)
        _add(model, frames)
    model.save(out)
    return out


def _posed_frames(model: Relocaliser, folder: Path, camera: Camera | None) -> Dataset:
    """The folder's training split, or all of it if it has no splits."""
    reading = Reading(folder)
    data = read_folder(reading, None, camera, None, model.description.trained_on.intensity)
    reading.problems.raise_first()
    return data if data.made_splits else require_split(data, "train")


def _placed_frames(
    estimator: GeometricEstimator, capture: Capture, camera: Camera | None, scratch: Path, settings: ExtendSettings
) -> Dataset:
    """The frames that structure from motion connects with the map. A video's are written into `scratch`."""
    require_pycolmap()
    chosen = capture.choose_frames(scratch, settings.spacing)
    files = {name: capture.file_of(name, scratch) for name, reason in chosen.items() if not reason}
    photos = read_photos(files, estimator.features.extractor, camera, estimator.camera, capture.intensity)
    piece = place_in_map(estimator, photos, settings.seed) if photos else {}
    if not piece:
        raise DataError(f"No frame of {capture.source} connects with the map. Begin where it has views. {HOW_TO_FILM}")
    explain_left_out(chosen, [piece])
    frames = (
        Frame(name, "train", files[name], camera_to_world=np.array(placed.pose), camera=placed.camera)
        for name, placed in piece.items()
    )
    return Dataset(capture.source, "csv", RELOCALISATION, tuple(frames))


def _add(model: Relocaliser, frames: Dataset) -> None:
    """Add the frames that the map lacks, and calibrate on their errors together with those of its own."""
    frames = as_dataset(model, frames)
    trained_on = model.description.trained_on
    known = trained_on.manifest.digests("trained")
    new = {
        digest: frame for digest, frame in zip(digests_of(frames), frames.frames, strict=True) if digest not in known
    }
    if not new:
        raise DataError(f"The map has every photo of {frames.root} already.")
    logger.info("Adding %d photos to the map's %d.", len(new), len(model.estimator.references))
    calibration = model.description.calibration
    settings = last_calibration_settings(model, calibration.samples if calibration else 40)
    new_errors = add_views(model, frames.with_frames(new.values()), settings.samples)
    if new_errors:
        fit_error_bars(model, HeldOutErrors.join([model.estimator.held_out_errors, new_errors]), frames, settings)
    else:
        logger.info("No new photo could be localised without its neighbours, so the calibration stays as it was.")
    # A manifest that listed only the new photos would pass for a whole one.
    manifest = trained_on.manifest.adding("trained", new) if known else trained_on.manifest
    trained_on = replace(trained_on, frames=len(model.estimator.references), manifest=manifest)
    model.description = replace(model.description, trained_on=trained_on)
