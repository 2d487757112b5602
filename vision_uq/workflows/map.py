"""From a video or unposed photos to a calibrated geometric model, with the poses and the points that it rests on."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from vision_uq.data.bags.reading import Bag
from vision_uq.data.bags.rig import Rig, read_rig
from vision_uq.data.dataset import RELOCALISATION
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.readers.poses import UNSCALED
from vision_uq.data.shapes import input_size
from vision_uq.encoders.encoder import normalisation
from vision_uq.relocalisation.building import new_relocaliser
from vision_uq.relocalisation.features.registry import LocalFeatures
from vision_uq.relocalisation.fitting import NO_ERROR_BARS, add_views, fit_error_bars
from vision_uq.relocalisation.io.bag_path import CameraPath, write_path_bag
from vision_uq.relocalisation.io.ply import write_ply
from vision_uq.relocalisation.mapping.capture import Capture
from vision_uq.relocalisation.mapping.control import (
    AnchoredPiece,
    Control,
    DistanceControl,
    NoControl,
    OdometryControl,
)
from vision_uq.relocalisation.mapping.photo_copies import copy_name
from vision_uq.relocalisation.mapping.position_control import PositionControl
from vision_uq.relocalisation.mapping.positions import KnownPositions
from vision_uq.relocalisation.mapping.reconstruction import require_pycolmap
from vision_uq.relocalisation.mapping.records import LEAST_PHOTOS, Piece, poses_of
from vision_uq.relocalisation.mapping.report import MapReport
from vision_uq.relocalisation.mapping.settings import FROM_TAGS, MapSettings
from vision_uq.relocalisation.mapping.stages import IMAGES, Stages, choose_frames, place_frames
from vision_uq.relocalisation.mapping.tables import (
    HOW_TO_FILM,
    explain_left_out,
    features_advice,
    piece_folder,
    write_left_out,
    write_poses,
)
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.settings import GeometricSettings
from vision_uq.relocalisation.uncertainty.map_error import MapError
from vision_uq.relocalisation.vertical import world_up
from vision_uq.runtime.devices import choose_device
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.runtime.files import write_text
from vision_uq.runtime.outputs import Outputs, claimed
from vision_uq.settings.data import DataSettings, TrainingDataSettings
from vision_uq.splits.provenance import folder_digest
from vision_uq.splits.training import read_training_data, training_splits

logger = logging.getLogger(__name__)

MODEL = "model.safetensors"
POINTS = "map.ply"
POSES = "poses.csv"
LEFT_OUT = "left_out.csv"
REPORT = "report.html"
BAG = "bag"
RETRIEVAL_SHORT_SIDE = 224


def map(settings: MapSettings) -> Path:
    """Returns the model file. An earlier map in the folder stays whole until the new one is."""
    if not (settings.input and settings.out):
        raise ConfigError("Give input=VIDEO|BAG|FOLDER out=DIR.")
    if not isinstance(settings.model, GeometricSettings):
        raise ConfigError("map makes a geometric model. Use model=geometric or model=geometric_light.")
    source, out = Path(settings.input).expanduser(), Path(settings.out).expanduser()
    if source.is_dir() and source.resolve().is_relative_to(out.resolve()):
        raise ConfigError(f"The results would mix with the input. Choose an out=DIR that does not hold {source}.")
    require_pycolmap()
    device = choose_device(settings.device)
    features = LocalFeatures.chosen(settings.features, settings.model, settings.model.pretrained).to(device)
    capture = Capture(source, out, topic=settings.topic)
    camera = DataSettings(camera=settings.camera).parsed_camera() or (capture.bag.camera if capture.bag else None)
    control = _measured_control(settings, capture)
    rig = read_rig(capture.bag, settings)
    if settings.mount and not capture.bag:
        raise ConfigError("map needs mount= only for a bag, and the input is no bag. Leave it out.")
    frames_digest = _digest(capture.fingerprint, settings.spacing, camera, settings.seed, features.fingerprint)
    result_digest = _digest(
        frames_digest, settings.model, settings.calibration, control, settings.odometry, settings.mount
    )
    with claimed(out, "map", settings.overwrite) as outputs:
        outputs.check(MODEL, POINTS, POSES, LEFT_OUT, REPORT)
        if not settings.overwrite and _is_finished(outputs, result_digest):
            logger.info("The map in %s is finished already.", out)
            return out / MODEL
        with outputs.staged(resume=True) as folder:
            stages = choose_frames(capture, folder, out, frames_digest, settings.spacing, control.names)
            files = stages.kept_frames(capture, folder)
            pieces = place_frames(stages, capture, folder, features, camera, settings.seed)
            write_left_out(folder / LEFT_OUT, explain_left_out(stages.chosen, pieces))
            _require_pieces(len(pieces), len(files), source)
            if rig.odometry and isinstance(control, NoControl):
                control = _odometry_control(rig, stages)
            anchored = control.anchor(pieces[0])
            _write_data_set(anchored, capture, folder, folder)
            for row, piece in enumerate(pieces[1:]):
                _write_data_set(NoControl().anchor(piece), capture, folder, folder / piece_folder(row))
                Stages().write(folder / piece_folder(row))
            model = _build_model(settings, features, folder, out, device)
            map_error = anchored.map_error(reach=model.estimator.scene_size or 0.0)
            model.description = replace(model.description, map_error=map_error, up=anchored.up)
            report = MapReport(model, anchored, pieces[1:], files, features_advice(features))
            write_text(folder / REPORT, report.html())
            write_ply(folder / POINTS, model.estimator)
            if capture.bag and model.units != UNSCALED:
                _write_drive(folder / BAG, anchored.piece, map_error, stages, capture.bag, rig, model)
            model.save(folder / MODEL)
            replace(stages, result=result_digest).write(folder)
    logger.info("%s", anchored.frame)
    if report.verdict.grade == "bad":
        warn(f"{report.verdict.summary} {report.verdict.findings[-1].answer} See {out / REPORT}.")
    else:
        logger.info("%s See %s.", report.verdict.summary, out / REPORT)
    return out / MODEL


def _measured_control(settings: MapSettings, capture: Capture) -> Control:
    """From `positions` or `distance`, if either is given."""
    if settings.distance:
        return DistanceControl.parse(settings.distance, capture.frame_called, settings.accuracy)
    if not settings.positions:
        return NoControl()
    if settings.positions.lower() != FROM_TAGS:
        table = Path(settings.positions).expanduser()
        return PositionControl(KnownPositions.read_table(table, capture.frame_called, settings.accuracy), settings.up)
    if capture.is_video:
        raise ConfigError("positions=exif needs a folder of photos. For a video or a bag, give positions=FILE.csv.")
    return PositionControl(KnownPositions.read_tags(capture.files, settings.accuracy), settings.up)


def _odometry_control(rig: Rig, stages: Stages) -> Control:
    in_odom = {name: rig.camera_in_odom(seconds) for name, seconds in stages.seconds.items()}
    return OdometryControl({name: pose.tolist() for name, pose in in_odom.items() if pose is not None})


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


def _require_pieces(pieces: int, kept_frames: int, source: Path) -> None:
    if not pieces:
        too_few = f"only {kept_frames} of its frames show texture and differ from each other"
        no_depth = "its frames do not show the same things from different places"
        raise DataError(
            f"{source} cannot be mapped: {too_few if kept_frames < LEAST_PHOTOS else no_depth}. {HOW_TO_FILM}"
        )


def _write_data_set(anchored: AnchoredPiece, capture: Capture, folder: Path, target: Path) -> None:
    """The piece's photos and their poses, into `target`. `folder` is the map's working folder."""
    capture.copy_photos(list(anchored.piece), folder / IMAGES, target / IMAGES)
    write_poses(target / POSES, {copy_name(name): x for name, x in anchored.piece.items()}, anchored.units)


def _write_drive(
    folder: Path, piece: Piece, error: MapError, stages: Stages, bag: Bag, rig: Rig, model: Relocaliser
) -> None:
    """The poses of the bag's placed frames, as a bag with their own stamps."""
    poses = poses_of(piece)
    seconds = np.array([stages.seconds[name] for name in piece])
    covariances = error.covariance(torch.from_numpy(poses)).numpy()
    path = CameraPath(seconds, poses, covariances, trusted=np.ones(len(poses), bool), start=bag.start)
    write_path_bag(folder, path, rig, world_up(model, poses))


def _build_model(
    settings: MapSettings, features: LocalFeatures, folder: Path, out: Path, device: torch.device
) -> Relocaliser:
    """A calibrated model of the posed photos in `folder`, which will move to `out`."""
    data = TrainingDataSettings(str(folder), "csv", labels_on="upright", folds=2)
    splits = training_splits(read_training_data(data, RELOCALISATION), data)
    frames = splits.frames
    provenance = replace(splits.provenance, folder_digest=folder_digest(out))
    size = input_size(frames.typical().image.shape, RETRIEVAL_SHORT_SIDE, None)
    preprocessing = Preprocessing(size, None, *normalisation(settings.model.encoder))
    with torch.random.fork_rng(devices=[]):  # an encoder that is not pretrained draws its weights
        torch.default_generator.manual_seed(settings.seed)
        model = new_relocaliser(settings.model, frames, preprocessing, provenance, features)
    if errors := add_views(model.to(device, precision="auto"), frames, settings.calibration.samples):
        fit_error_bars(model, errors, frames, settings.calibration)
    else:
        warn(NO_ERROR_BARS)
    return model


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
