"""What a Relocaliser returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from vision_uq.relocalisation.calibration import POSITION, ROTATION, PoseCalibration
from vision_uq.runtime.errors import ConfigError

Array = TypeVar("Array", np.ndarray, Tensor)


@dataclass(frozen=True, eq=False)
class _Pose(Generic[Array]):
    camera_to_world: Array
    covariance: Array = field(repr=False)
    raw_covariance: Array = field(repr=False)

    @property
    def position(self) -> Array:
        """The camera's centre in the world, (..., 3)."""
        return self.camera_to_world[..., :3, 3]

    @property
    def position_covariance(self) -> Array:
        """(..., 3, 3), in the model's units squared."""
        return self.covariance[..., POSITION, POSITION]

    @property
    def rotation_covariance(self) -> Array:
        """(..., 3, 3), in radians squared, about the world's axes."""
        return self.covariance[..., ROTATION, ROTATION]


@dataclass(frozen=True, eq=False)
class LocalisationBatch(_Pose[Tensor]):
    """The fields of `Localisation` as tensors with the batch first, on the model's device if that has float64."""

    score: Tensor
    localised: Tensor
    trusted: Tensor
    novelty: Tensor
    samples: int

    def tensors(self) -> dict[str, Tensor]:
        """Every field as (B, ...)."""
        return vars(self) | {"samples": torch.full((len(self.score),), self.samples)}


@dataclass(frozen=True, eq=False)
class Localisation(_Pose[np.ndarray]):
    """One photo's pose, in float64. Lengths are in the model's `units`.

    `camera_to_world` (4, 4) is in OpenCV axes. `covariance` (6, 6) is ordered as in ROS: world x, y, z, then d in
    radians, where R = Exp(d) R_mean. It is calibrated; `raw_covariance` is the samples' own. `score` is in [0, 1],
    higher for less sure. Where `localised` is false, the pose is a guess and both covariances are very wide.
    `trusted` says that the photo was localised, from more than one sample, with a score under the model's threshold.
    `novelty` is one minus the cosine between the descriptors of the photo and of the most similar training view.
    """

    score: float
    localised: bool
    trusted: bool
    novelty: float
    samples: int
    calibration: PoseCalibration | None = field(repr=False)

    def position_radius(self, level: float = 0.9) -> float:
        """The distance, in the model's units, within which the true centre lies with probability `level`.

        That holds on average over frames that are like the held-out ones. The radius is infinite for a failed
        localisation, and for one sample of a model that was calibrated on more.
        """
        return self._radius(POSITION, level)

    def rotation_radius(self, level: float = 0.9) -> float:
        """As `position_radius`, for the angle to the true rotation, in degrees. It is at most 180."""
        return min(180.0, math.degrees(self._radius(ROTATION, level)))

    def _radius(self, block: slice, level: float) -> float:
        if self.calibration is None:
            raise ConfigError("The model holds no calibration, so it has no radii. Call its calibrate() first.")
        part = self.calibration.position if block == POSITION else self.calibration.rotation
        spread = self.calibration.spread(
            torch.tensor(self.raw_covariance), torch.tensor(self.novelty, dtype=torch.float64)
        )
        radius = part.radius(spread[block, block].numpy(), level)
        return radius if self.localised and (self.samples > 1 or self.calibration.samples == 1) else math.inf


def as_localisation(found: Mapping[str, np.ndarray], calibration: PoseCalibration | None) -> Localisation:
    """From one row of each field of a `LocalisationBatch`."""
    values: dict[str, Any] = {entry.name: found[entry.name] for entry in fields(LocalisationBatch)}
    return Localisation(**{name: x if x.ndim else x.item() for name, x in values.items()}, calibration=calibration)
