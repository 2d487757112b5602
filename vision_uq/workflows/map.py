"""From a video or unposed photos to a calibrated geometric model, with the poses and the points that it rests on."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from vision_uq.data.dataset import RELOCALISATION
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.shapes import input_size
from vision_uq.encoders.encoder import normalisation
from vision_uq.relocalisation.building import new_relocaliser
from vision_uq.relocalisation.features.registry import LocalFeatures
from vision_uq.relocalisation.fitting import NO_ERROR_BARS, add_views, fit_error_bars
from vision_uq.relocalisation.io.ply import write_ply
from vision_uq.relocalisation.mapping.capture import Capture
from vision_uq.relocalisation.mapping.control import GroundControl
from vision_uq.relocalisation.mapping.extension import moved
from vision_uq.relocalisation.mapping.photo_copies import copy_name
from vision_uq.relocalisation.mapping.reconstruction import require_pycolmap
from vision_uq.relocalisation.mapping.records import LEAST_PHOTOS, Piece
from vision_uq.relocalisation.mapping.settings import MapSettings
from vision_uq.relocalisation.mapping.stages import IMAGES, Stages, choose_frames, place_frames
from vision_uq.relocalisation.mapping.tables import HOW_TO_FILM, explain_left_out, write_left_out, write_poses
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.settings import GeometricSettings
from vision_uq.runtime.devices import choose_device
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.runtime.outputs import Outputs, claimed
from vision_uq.settings.data import DataSettings, TrainingDataSettings
from vision_uq.splits.provenance import folder_digest
from vision_uq.splits.training import read_training_data, training_splits

logger = logging.getLogger(__name__)

MODEL, POINTS, POSES, LEFT_OUT = "model.safetensors", "map.ply", "poses.csv", "left_out.csv"
RETRIEVAL_SHORT_SIDE = 224


def map(settings: MapSettings) -> Path:
    """Returns the model file. An earlier map in the folder stays whole until the new one is."""
    if not (settings.input and settings.out):
        raise ConfigError("Give input=VIDEO|FOLDER out=DIR.")
    if not isinstance(settings.model, GeometricSettings):
        raise ConfigError("map makes a geometric model. Use model=geometric or model=geometric_light.")
    source, out = Path(settings.input).expanduser(), Path(settings.out).expanduser()
    if source.is_dir() and source.resolve().is_relative_to(out.resolve()):
        raise ConfigError(f"The results would mix with the input. Choose an out=DIR that does not hold {source}.")
    require_pycolmap()
    device = choose_device(settings.device)
    feature_names = (settings.model.extractor, settings.model.matcher)
    features = LocalFeatures.named(*feature_names)
    camera = DataSettings(camera=settings.camera).parsed_camera()
    capture = Capture(source, out)
    control = GroundControl.read(settings.positions, settings.distance, capture.frame_called, settings.accuracy)
    frames_digest = _digest(capture.fingerprint, settings.spacing, camera, settings.seed, feature_names)
    result_digest = _digest(frames_digest, settings.model, settings.calibration, control)
    with claimed(out, "map", settings.overwrite) as outputs:
        outputs.check(MODEL, POINTS, POSES, LEFT_OUT)
        if not settings.overwrite and _is_finished(outputs, result_digest):
            logger.info("The map in %s is finished already.", out)
            return out / MODEL
        with outputs.staged(resume=True) as folder:
            stages = choose_frames(capture, folder, out, frames_digest, settings.spacing, control.names)
            pieces = place_frames(stages, capture, folder, features, camera, settings.seed)
            write_left_out(folder / LEFT_OUT, explain_left_out(stages.chosen, pieces))
            piece = _largest(pieces, len(stages.kept_frames(capture, folder)), source)
            piece = moved(piece, control.to_world({name: np.array(placed.pose) for name, placed in piece.items()}))
            capture.copy_photos(list(piece), folder / IMAGES)
            write_poses(folder / POSES, {copy_name(name): placed for name, placed in piece.items()}, control.units)
            model = _build_model(settings, folder, out, device)
            poses = {name: np.array(placed.pose) for name, placed in piece.items()}
            map_error = control.map_error(poses, model.estimator.scene_size or 0.0, camera_given=bool(camera))
            up = control.up(np.array(list(poses.values())))
            model.description = replace(model.description, map_error=map_error, up=up)
            write_ply(folder / POINTS, model.estimator)
            model.save(folder / MODEL)
            replace(stages, result=result_digest).write(folder)
    return out / MODEL


def _is_finished(outputs: Outputs, result_digest: str) -> bool:
    """Whether the folder holds this very map, with all of its files. It is an error if it holds another."""
    if not (outputs.folder / MODEL).exists():
        return False
    if Stages.read(outputs.folder).result != result_digest:
        raise ConfigError(
            f"{outputs.folder} holds a map from another input or other settings. Choose another out=DIR, or replace "
            "it with overwrite=true, which keeps the stages that still apply."
        )
    return all((outputs.folder / name).exists() for name in outputs.names)


def _largest(pieces: list[Piece], kept_frames: int, source: Path) -> Piece:
    if not pieces:
        too_few = f"only {kept_frames} of its frames show texture and differ from each other"
        no_depth = "its frames do not show the same things from different places"
        raise DataError(
            f"{source} cannot be mapped: {too_few if kept_frames < LEAST_PHOTOS else no_depth}. {HOW_TO_FILM}"
        )
    if len(pieces) > 1 or len(pieces[0]) < 0.8 * kept_frames:
        warn(
            f"The capture falls into pieces. The largest holds {len(pieces[0])} of {kept_frames} frames, and "
            f"{LEFT_OUT} lists the others. {HOW_TO_FILM}"
        )
    return pieces[0]


def _build_model(settings: MapSettings, folder: Path, out: Path, device: torch.device) -> Relocaliser:
    """A calibrated model of the posed photos in `folder`, which will move to `out`."""
    data = TrainingDataSettings(str(folder), "csv", labels_on="upright", folds=2)
    splits = training_splits(read_training_data(data, RELOCALISATION), data)
    frames = splits.frames
    provenance = replace(splits.provenance, folder_digest=folder_digest(out))
    size = input_size(frames.typical().image.shape, RETRIEVAL_SHORT_SIDE, None)
    preprocessing = Preprocessing(size, None, *normalisation(settings.model.encoder))
    with torch.random.fork_rng(devices=[]):  # an encoder that is not pretrained draws its weights
        torch.default_generator.manual_seed(settings.seed)
        model = new_relocaliser(settings.model, frames, preprocessing, provenance)
    if errors := add_views(model.to(device, precision="auto"), frames, settings.calibration.samples):
        fit_error_bars(model, errors, frames, settings.calibration)
    else:
        warn(NO_ERROR_BARS)
    return model


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
