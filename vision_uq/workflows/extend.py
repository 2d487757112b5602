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
from vision_uq.relocalisation.mapping.extension import check_given_poses, extended_error, place_in_map
from vision_uq.relocalisation.mapping.matching import PhotoReader
from vision_uq.relocalisation.mapping.reconstruction import require_pycolmap
from vision_uq.relocalisation.mapping.records import covariances_of
from vision_uq.relocalisation.mapping.settings import ExtendSettings
from vision_uq.relocalisation.mapping.stages import is_map_folder
from vision_uq.relocalisation.mapping.tables import HOW_TO_FILM, explain_left_out, features_advice
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.outputs import new_file
from vision_uq.settings.data import DataSettings
from vision_uq.splits.manifest import digests_of, entries_of

logger = logging.getLogger(__name__)

_POSED = ("seven_scenes", "cambridge", "posenet_list", "colmap", "nerfstudio", "tum", "csv")


def extend(settings: ExtendSettings) -> Path:
    """Write the new file, and return its path."""
    if not (settings.checkpoint and settings.input):
        raise ConfigError("Give checkpoint=FILE input=VIDEO|BAG|FOLDER out=FILE.")
    out = new_file(settings.out, settings.overwrite)
    source = Path(settings.input).expanduser()
    camera = DataSettings(camera=settings.camera).parsed_camera()
    model = load(settings.checkpoint, settings.device)
    if not (isinstance(model, Relocaliser) and isinstance(model.estimator, GeometricEstimator)):
        raise ConfigError(f"{settings.checkpoint} holds no map. Fine-tune a learned model with train init=FILE.")
    is_posed = settings.use_poses and source.is_dir() and any(READERS[name].recognises(source) for name in _POSED)
    # Another map has a frame and a scale of its own, so it is joined by its photos.
    if is_posed and not (is_map_folder(source) and settings.check_poses):
        if settings.topic:
            raise ConfigError("topic names the images of a bag, and the input is no bag. Leave it out.")
        frames = _posed_frames(model, source, camera)
        offset = check_given_poses(model, frames) if settings.check_poses else np.zeros((6, 6))
        _add(model, frames, np.tile(offset, (len(frames), 1, 1)))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            _add(model, *_placed_frames(model, model.estimator, source, camera, Path(scratch), settings))
    model.save(out)
    return out


def _posed_frames(model: Relocaliser, folder: Path, camera: Camera | None) -> Dataset:
    """The folder's training split, or all of it if it has no splits."""
    reading = Reading(folder)
    data = read_folder(reading, None, camera, None, model.description.trained_on.intensity)
    reading.problems.raise_first()
    return data if data.made_splits else require_split(data, "train")


def _placed_frames(
    model: Relocaliser,
    estimator: GeometricEstimator,
    source: Path,
    camera: Camera | None,
    scratch: Path,
    settings: ExtendSettings,
) -> tuple[Dataset, np.ndarray]:
    """The frames that structure from motion connects with the map, and their poses' covariances (N, 6, 6) against it.

    A video's frames are written into `scratch`.
    """
    require_pycolmap()
    intensity = model.description.trained_on.intensity
    likely = estimator.camera
    if is_map_folder(source):
        other = _posed_frames(model, source, camera)
        files = {frame.name: frame.image_path for frame in other.frames}
        chosen = dict.fromkeys(files, "")
        likely = _likelier_camera(likely, other.typical().camera or likely)
    else:
        capture = Capture(source, None, intensity, settings.topic)
        chosen, _ = capture.choose_frames(scratch, settings.spacing)
        files = {name: capture.file_of(name, scratch) for name, reason in chosen.items() if not reason}
        camera = camera or (capture.bag.camera if capture.bag else None)
    reader = PhotoReader(files, estimator.features.extractor, camera, likely, intensity)
    piece = place_in_map(estimator, reader, settings.seed) if files else {}
    if not piece:
        advice = f"{HOW_TO_FILM} {features_advice(estimator.features)}".strip()
        raise DataError(f"No frame of {source} connects with the map. Film from where it has views. {advice}")
    explain_left_out(chosen, [piece])
    frames = (
        Frame(name, "train", files[name], camera_to_world=np.array(placed.pose), camera=placed.camera)
        for name, placed in piece.items()
    )
    return Dataset(source, "csv", RELOCALISATION, tuple(frames)), covariances_of(piece)


def _likelier_camera(own: Camera, other: Camera) -> Camera:
    """To start from, for another map's photos. A small piece knows its camera less well than the map does."""
    return own if (own.width, own.height, own.model) == (other.width, other.height, other.model) else other


def _add(model: Relocaliser, frames: Dataset, covariances: np.ndarray) -> None:
    """Add the frames that the map lacks, and calibrate on their errors together with those of its own.

    `covariances` (N, 6, 6) are those of the frames' poses against the map.
    """
    frames = as_dataset(model, frames)
    trained_on = model.description.trained_on
    known = trained_on.manifest.digests("trained")
    rows = list({digest: row for row, digest in enumerate(digests_of(frames)) if digest not in known}.values())
    if not rows:
        raise DataError(f"The map has every photo of {frames.root} already.")
    new = frames.with_frames(frames.frames[row] for row in rows)
    logger.info("Adding %d photos to the map's %d.", len(new), len(model.estimator.references))
    if model.description.map_error or covariances.any():
        model.description = replace(model.description, map_error=extended_error(model, new.poses, covariances[rows]))
    calibration = model.description.calibration
    settings = last_calibration_settings(model, calibration.samples if calibration else 40)
    new_errors = add_views(model, new, settings.samples)
    if new_errors:
        fit_error_bars(model, HeldOutErrors.join([model.estimator.held_out_errors, new_errors]), frames, settings)
    else:
        logger.info("No new photo could be localised without its neighbours, so the calibration stays as it was.")
    # A manifest that listed only the new photos would pass for a whole one.
    manifest = trained_on.manifest.adding("trained", entries_of(new)) if known else trained_on.manifest
    trained_on = replace(trained_on, frames=len(model.estimator.references), manifest=manifest)
    model.description = replace(model.description, trained_on=trained_on)
