"""What a Relocaliser returns."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from vision_uq.drawing.overlays import captioned
from vision_uq.relocalisation.io.match_picture import MatchPicture
from vision_uq.relocalisation.ros import ros_message
from vision_uq.relocalisation.uncertainty.calibration import POSITION, ROTATION, PoseCalibration
from vision_uq.relocalisation.uncertainty.trust import REASONS, UNSURE, Doubt
from vision_uq.runtime.errors import ConfigError

if TYPE_CHECKING:
    from vision_uq.relocalisation.relocaliser import RelocaliserDescription

Array = TypeVar("Array", np.ndarray, Tensor)
NO_PROBABILITIES = (
    "The model has no calibration for probabilities. Its calibrate(frames), or vision-uq calibrate, adds one."
)


@dataclass(frozen=True, eq=False)
class _Pose(Generic[Array]):
    camera_to_world: Array
    covariance: Array = field(repr=False)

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
class PoseWithCovariance(_Pose[np.ndarray]):
    def to_ros(self, axes: str = "body", time: float | None = None, frame_id: str = "map") -> dict[str, Any]:
        """The fields of `geometry_msgs/PoseWithCovarianceStamped`, as nested dicts of plain numbers.

        `axes` are the camera's: `body` (x ahead, y left, z up) or `optical` (x right, y down, z ahead). The world frame
        stays the map's. `time` is the stamp in seconds, by default a tracker's own or 0.
        """
        stamp = getattr(self, "time", 0.0) if time is None else time
        return ros_message(self.camera_to_world, self.covariance, axes, stamp, frame_id)


@dataclass(frozen=True, eq=False)
class LocalisationBatch(_Pose[Tensor]):
    """The fields of `Localisation` as tensors with the batch first, on the model's device if that has float64.

    `doubt` holds the codes of the reasons. `evidence` is for calibration and pictures.
    """

    raw_covariance: Tensor = field(repr=False)
    score: Tensor
    localised: Tensor
    trusted: Tensor
    novelty: Tensor
    samples: int
    probability: Tensor
    doubt: Tensor
    inliers: Tensor | None = None
    focal: Tensor | None = None
    evidence: Mapping[str, Tensor] = field(default_factory=dict, repr=False)

    def tensors(self) -> dict[str, Tensor]:
        """Every field that is there, as (B, ...)."""
        own = {name: x for name, x in vars(self).items() if isinstance(x, Tensor)}
        return {**self.evidence, **own, "samples": torch.full((len(self.score),), self.samples)}


@dataclass(frozen=True, eq=False)
class Localisation(PoseWithCovariance):
    """One photo's pose, in float64. Lengths are in the model's `units`.

    `camera_to_world` (4, 4) is in OpenCV axes. `covariance` (6, 6) is ordered as in ROS: world x, y, z, then d in
    radians, where R = Exp(d) R_mean. It is calibrated; `raw_covariance` is the samples' own. `score` is in [0, 1],
    higher for less sure. Where `localised` is false, the pose is a guess and both covariances are very wide.
    `novelty` is one minus the cosine between the descriptors of the photo and of the most similar training view.

    `probability` is that of being within the model's tolerance, or NaN if it has none. `trusted` says that this is high
    enough and that nothing else is amiss; otherwise `reason` says why not. A geometric model gives the number of
    keypoints that agree with the pose, `inliers`, and the `focal` length that it used, in the photo's pixels.
    """

    raw_covariance: np.ndarray = field(repr=False)
    score: float
    localised: bool
    trusted: bool
    novelty: float
    samples: int
    calibration: PoseCalibration | None = field(repr=False)
    probability: float = math.nan
    reason: str | None = None
    inliers: int | None = None
    focal: float | None = None
    _picture: MatchPicture | None = field(default=None, repr=False)

    def probability_within(self, length: float, degrees: float) -> float:
        """That the true pose is within both limits, the first in the model's units. It is 0 if not `localised`."""
        if not (self.calibration and self.calibration.trust):
            raise ConfigError(NO_PROBABILITIES)
        if not (length >= 0 and degrees >= 0):
            raise ConfigError(f"The limits are a length and degrees of 0 or more, not {length} and {degrees}.")
        if not self._has_error_bars:
            return 0.0
        return float(self.calibration.trust.probability(torch.tensor(self.covariance), length, degrees))

    def position_radius(self, level: float = 0.9) -> float:
        """The distance, in the model's units, within which the true centre lies with probability `level`.

        That holds on average over frames that are like the held-out ones. The radius is infinite for a failed
        localisation, and for one sample of a model that was calibrated on more.
        """
        return self._radius(POSITION, level)

    def rotation_radius(self, level: float = 0.9) -> float:
        """As `position_radius`, for the angle to the true rotation, in degrees. It is at most 180."""
        return min(180.0, math.degrees(self._radius(ROTATION, level)))

    def draw_matches(self) -> np.ndarray:
        """RGB uint8 (H, W, 3): the photo's keypoints as inliers, outliers and unmatched ones, and the verdict below."""
        if self._picture is None:
            raise ConfigError("Only a geometric model's predict gives matches to draw. Train experiment=geometric.")
        return self.drawn([])

    def drawn(self, lines: list[str], photo: np.ndarray | None = None) -> np.ndarray:
        """The matches, or else the `photo`, above the verdict and these lines. Its size is the same for any verdict."""
        verdict = textwrap.wrap(self.verdict, 44, max_lines=3, placeholder=" ...")
        wrapped = [*verdict, *[""] * (3 - len(verdict)), *lines]
        if self._picture:
            return self._picture.draw(wrapped)
        assert photo is not None
        return captioned(photo, wrapped)

    @property
    def verdict(self) -> str:
        """In words."""
        return "Trusted." if self.trusted else f"{'NOT TRUSTED' if self.localised else 'NOT LOCALISED'}. {self.reason}"

    @property
    def _has_error_bars(self) -> bool:
        return self.localised and self.calibration is not None and (self.samples > 1 or self.calibration.samples == 1)

    def _radius(self, block: slice, level: float) -> float:
        if self.calibration is None:
            raise ConfigError("The model holds no calibration, so it has no radii. Call its calibrate() first.")
        part = self.calibration.position if block == POSITION else self.calibration.rotation
        radius = part.radius(self.covariance[block, block], level) / (part.factor or 1)
        return radius if self._has_error_bars else math.inf


def as_localisation(
    found: Mapping[str, np.ndarray],
    description: "RelocaliserDescription",
    photo: np.ndarray | None = None,
) -> Localisation:
    """From one row of `LocalisationBatch.tensors`. With the `photo`, its matches can be drawn."""
    calibration, tolerance, units = description.calibration, description.tolerance, description.units
    matrices: dict[str, Any] = {name: found[name] for name in ("camera_to_world", "covariance", "raw_covariance")}
    names = ("score", "localised", "trusted", "novelty", "samples", "probability", "focal")
    numbers = {name: found[name].item() for name in names if name in found}
    reason = REASONS.get(doubt := Doubt(int(found["doubt"])))
    if doubt == Doubt.UNSURE and tolerance and calibration and calibration.threshold is None:
        chance = math.floor(100 * numbers["probability"])
        reason = f"{UNSURE} {tolerance[0]:g} {units} and {tolerance[1]:g} degrees is only {chance}%."
    return Localisation(
        **matrices,
        **numbers,
        calibration=calibration,
        reason=reason,
        inliers=int(found["inliers"]) if "inliers" in found else None,
        _picture=MatchPicture.of(photo, found["keypoints"]) if photo is not None and "keypoints" in found else None,
    )
