"""What a model file says of a relocaliser, apart from tensors."""

from dataclasses import dataclass
from typing import Annotated, Any

import pydantic

from vision_uq.core.wrapped import WrappedSettings
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.settings import POSE_MODELS, PoseModelSettings
from vision_uq.relocalisation.uncertainty.calibration import PoseCalibration
from vision_uq.relocalisation.uncertainty.map_error import MapError
from vision_uq.splits.provenance import Provenance


def _read_model_settings(stored: dict[str, Any]) -> object:
    known: dict[str, type] = {**POSE_MODELS, WrappedSettings.architecture: WrappedSettings}
    if stored.get("architecture") not in known:
        raise ValueError(f"unknown architecture {stored.get('architecture')!r}")
    return pydantic.TypeAdapter(known[stored["architecture"]]).validate_python(stored)


@dataclass(frozen=True)
class RelocaliserDescription:
    """`camera` took the training photos. `tolerance` is a length in `units`, and degrees.

    A model has a `map_error` if `map` or `extend` found some of its poses. `up` is the world direction that points
    up, where `map` chose the frame or could tell.
    """

    model: Annotated[PoseModelSettings | WrappedSettings, pydantic.PlainValidator(_read_model_settings)]
    preprocessing: Preprocessing
    trained_on: Provenance
    scene: SceneFrame
    units: str
    camera: Camera | None = None
    calibration: PoseCalibration | None = None
    tolerance: tuple[float, float] | None = None
    map_error: MapError | None = None
    up: tuple[float, float, float] | None = None
