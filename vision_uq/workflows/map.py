"""From a video or unposed photos to a calibrated geometric model, with the poses and the points that it rests on."""

import hashlib
import json
import logging
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from vision_uq.model_file.loading import load
from vision_uq.relocalisation.geometric.relocaliser import GeometricRelocaliser
from vision_uq.relocalisation.mapping.capture import Capture
from vision_uq.relocalisation.mapping.settings import MapSettings
from vision_uq.relocalisation.mapping.structure import (
    LEAST_PHOTOS,
    Piece,
    Placed,
    read_shots,
    reconstruct,
    require_pycolmap,
    write_matches,
)
from vision_uq.relocalisation.mapping.tables import HOW_TO_FILM, report_left_out, write_poses
from vision_uq.relocalisation.mapping.world import Survey
from vision_uq.relocalisation.settings import GeometricSettings, PoseLossSettings
from vision_uq.runtime.devices import choose_device
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.runtime.files import write_json
from vision_uq.runtime.outputs import Outputs, claimed
from vision_uq.settings.data import DataSettings, TrainingDataSettings
from vision_uq.settings.training import InputSettings, TrainSettings
from vision_uq.workflows.train import train

logger = logging.getLogger(__name__)

MODEL, POINTS, POSES, LEFT_OUT = "model.safetensors", "map.ply", "poses.csv", "left_out.csv"
_STAGES, _MATCHES = "stages/stages.json", "stages/matches.db"
RETRIEVAL_SHORT_SIDE = 224


def map(settings: MapSettings) -> Path:
    """Returns the model file. Stages that an earlier run finished on the same input are not done again."""
    if not (settings.input and settings.out):
        raise ConfigError("Give input=VIDEO|FOLDER out=DIR.")
    if not isinstance(settings.model, GeometricSettings):
        raise ConfigError("map makes a geometric model. Use model=geometric or model=geometric_light.")
    source, out = Path(settings.input).expanduser(), Path(settings.out).expanduser()
    if source.is_dir() and source.resolve().is_relative_to(out.resolve()):
        raise ConfigError(f"The results would mix with the input. Choose an out=DIR that does not hold {source}.")
    require_pycolmap(), choose_device(settings.device)
    capture = Capture(source, out)
    survey = Survey.read(settings.positions, settings.distance, capture.frame_called)
    with claimed(out, "map", settings.overwrite) as outputs:
        outputs.check(MODEL, POINTS, POSES, LEFT_OUT)
        stages = _Stages(outputs, settings.overwrite)
        result = _digest(settings.model, settings.calibration, survey)
        frames = _digest(capture.fingerprint, settings.spacing, settings.camera, settings.seed)
        if stages.is_finished(frames, result):
            logger.info("The map in %s is finished already.", out)
            return out / MODEL
        piece = _largest_piece(capture, survey, settings, stages, frames)
        similarity = survey.to_world({name: np.array(x.pose) for name, x in piece.items()})
        in_world = {name: Placed(similarity.poses(np.array(x.pose)).tolist(), x.camera) for name, x in piece.items()}
        stages.note(result=None)
        write_poses(out / POSES, in_world, survey.units)
        model = _build(settings, out)
        model.write_ply(out / POINTS)
        model.save(out / MODEL)
        stages.note(result=result)
    return out / MODEL


class _Stages:
    """What is done in the output folder, and from what."""

    def __init__(self, outputs: Outputs, overwrite: bool) -> None:
        self.outputs, self._overwrite, self._path = outputs, overwrite, outputs.folder / _STAGES
        self.done: dict[str, Any] = json.loads(self._path.read_bytes()) if self._path.exists() else {}

    def is_finished(self, frames: str, result: str) -> bool:
        """It is an error if another map is there, and may not be replaced."""
        if self._overwrite or not (self.done.get("result") and (self.outputs.folder / MODEL).exists()):
            return False
        if (self.done["frames"], self.done["result"]) != (frames, result):
            raise ConfigError(
                f"{self.outputs.folder} holds a map from another input or other settings. Choose another out=DIR, or "
                "replace it with overwrite=true, which keeps the stages that still apply."
            )
        return True

    def restart(self) -> None:
        self.outputs.remove_stale()
        self.done = {}

    def note(self, **facts: Any) -> None:
        self.done |= facts
        write_json(self._path, self.done)


def _largest_piece(capture: Capture, survey: Survey, settings: MapSettings, stages: _Stages, frames: str) -> Piece:
    out, camera = stages.outputs.folder, DataSettings(camera=settings.camera).parsed_camera()
    if stages.done.get("frames") != frames or any(stages.done["chosen"].get(name, True) for name in survey.names):
        stages.restart()
        stages.note(frames=frames, chosen=capture.keep_frames(out / "images", settings.spacing, survey.names))
    names = [name for name, reason in stages.done["chosen"].items() if not reason]
    if "pieces" not in stages.done and len(names) >= LEAST_PHOTOS:
        shots = read_shots(out / "images", names, camera)
        if not (out / _MATCHES).exists():
            write_matches(out / _MATCHES, shots, settings.seed)
        pieces = reconstruct(out / _MATCHES, shots, settings.seed)
        stages.note(pieces=[{name: asdict(x) for name, x in piece.items()} for piece in pieces])
    pieces = pydantic.TypeAdapter(list[Piece]).validate_python(stages.done.get("pieces", []))
    report_left_out(out / LEFT_OUT, stages.done["chosen"], pieces)
    if len(names) < LEAST_PHOTOS:
        cause = f"only {len(names)} of its frames show texture and differ from each other"
        raise DataError(f"{capture.source} cannot be mapped: {cause}. {HOW_TO_FILM}")
    if not pieces:
        cause = "its frames do not show the same things from different places"
        raise DataError(f"{capture.source} cannot be mapped: {cause}. {HOW_TO_FILM}")
    if len(pieces) > 1 or len(pieces[0]) < 0.8 * len(names):
        warn(f"The capture falls into pieces. The largest holds {len(pieces[0])} of {len(names)} frames. {HOW_TO_FILM}")
    return pieces[0]


def _build(settings: MapSettings, out: Path) -> GeometricRelocaliser:
    """As experiment=geometric does, on the poses in `out`."""
    with tempfile.TemporaryDirectory() as folder:
        training = TrainSettings(
            folder,
            settings.seed,
            settings.device,
            data=TrainingDataSettings(str(out), "csv", labels_on="upright", folds=2),
            input=InputSettings(RETRIEVAL_SHORT_SIDE),
            model=settings.model,
            loss=PoseLossSettings(),
            calibration=settings.calibration,
        )
        model = load(train(training), "cpu")
    assert isinstance(model, GeometricRelocaliser)
    return model


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
