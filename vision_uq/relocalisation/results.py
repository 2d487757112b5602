"""What a Relocaliser returns."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from vision_uq.drawing.overlays import captioned
from vision_uq.relocalisation.io.match_picture import INLIER, MatchPicture
from vision_uq.relocalisation.ros import (
    AXES,
    check_axes,
    levelled,
    levelling,
    nanoseconds,
    pose_message,
    require_metres,
)
from vision_uq.relocalisation.uncertainty.calibration import POSITION, ROTATION, PoseCalibration
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.files import undefined_as_none

Array = TypeVar("Array", np.ndarray, Tensor)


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


class CalibratedPose(_Pose[np.ndarray]):
    """The error bars that follow from a pose's covariance and its model's calibration, and its forms for others."""

    calibration: PoseCalibration | None
    trusted: bool
    probability: float
    reason: str | None
    units: str

    def to_ros(
        self, axes: str = "body", time: float | None = None, frame_id: str = "map", up: str | Sequence[float] = "z"
    ) -> dict[str, Any]:
        """The pose as a ROS message. The covariance is about the world's axes.

        Args:
            axes: `body` for the body of a tracker with a mount, and otherwise for the camera with x ahead, y left and
                z up. `optical` for the camera with x right, y down and z ahead.
            time: The stamp in seconds. By default it is the time that a tracker was given.
            frame_id: The name of the world frame.
            up: The model's direction that is up, such as `"-y"` or a vector. The world is turned so that it becomes z.

        Returns:
            The fields of `geometry_msgs/PoseWithCovarianceStamped`, as nested dicts of plain numbers.

        Raises:
            ConfigError: There is no time, the model is not in metres, or `axes` or `up` is none of the above.

        Example:
            ```python
            message = model.predict("photo.jpg").to_ros(time=12.5)
            ```
        """
        check_axes(axes)
        require_metres(self.units)
        seconds = self._stamp if time is None else time
        if seconds is None or not 0 <= seconds < math.inf:
            raise ConfigError("A ROS message needs the photo's time, in seconds of ROS's clock. Give it as time=.")
        pose, covariance = levelled(*self._ros_pose(axes), levelling(up))
        return pose_message(pose, covariance, nanoseconds(seconds), frame_id)

    def to_dict(self) -> dict[str, Any]:
        """The result in the types of JSON, for a log or a reply.

        Returns:
            Its fields, with matrices as nested lists, and `position_radius_90` and `rotation_radius_90_deg`. A number
            that is unknown or infinite is None.

        Example:
            ```python
            print(json.dumps(model.predict("photo.jpg").to_dict()))
            ```
        """
        arrays = {name: getattr(self, name).tolist() for name in ("position", "camera_to_world", "covariance")}
        trust = {name: getattr(self, name) for name in ("units", "trusted", "probability", "reason")}
        return undefined_as_none(arrays | trust | self.radii_at_90() | self._own_fields())

    def radii_at_90(self) -> dict[str, float]:
        """Both radii at the level 0.9, by their names in tables. They are NaN without a calibration for that level."""
        has_radii = self.calibration is not None and self.calibration.supports(0.9)
        return {
            "position_radius_90": self.position_radius(0.9) if has_radii else math.nan,
            "rotation_radius_90_deg": self.rotation_radius(0.9) if has_radii else math.nan,
        }

    def probability_within(self, length: float, degrees: float) -> float:
        """The probability that the true pose is within both limits of this one.

        Args:
            length: The limit on the distance, in the model's units.
            degrees: The limit on the angle.

        Returns:
            A probability, which is 0 if the pose is only a guess.

        Raises:
            ConfigError: The model has no calibration, or a limit is negative.

        Example:
            ```python
            if result.probability_within(0.1, 3.0) > 0.95:
                print(result.position)
            ```
        """
        trust = self._required_calibration().trust
        if not (length >= 0 and degrees >= 0):
            raise ConfigError(f"The limits are a length and degrees of 0 or more, not {length} and {degrees}.")
        if not self._has_error_bars:
            return 0.0
        return float(trust.probability(torch.tensor(self.covariance), length, degrees))

    def position_radius(self, level: float = 0.9) -> float:
        """The distance within which the true centre lies, on average over photos like the held-out ones.

        Args:
            level: The probability that it does.

        Returns:
            The radius in the model's units. It is infinite for a pose that is only a guess, and for one sample of a
            model that was calibrated on more.

        Raises:
            ConfigError: The model has no calibration, or too few calibration frames for the level.

        Example:
            ```python
            print(f"{result.position} +/- {result.position_radius(0.9):.2f} m")
            ```
        """
        return self._radius(POSITION, level)

    def rotation_radius(self, level: float = 0.9) -> float:
        """The angle within which the true rotation lies, on average over photos like the held-out ones.

        Args:
            level: The probability that it does.

        Returns:
            The angle in degrees. It is 180 where `position_radius` is infinite.

        Raises:
            ConfigError: The model has no calibration, or too few calibration frames for the level.

        Example:
            ```python
            print(f"+/- {result.rotation_radius(0.9):.1f} degrees")
            ```
        """
        return min(180.0, math.degrees(self._radius(ROTATION, level)))

    @property
    def verdict(self) -> str:
        """Whether the pose is trusted, and if not why, as a sentence."""
        return "Trusted." if self.trusted else f"{'NOT TRUSTED' if self._is_found else 'NOT LOCALISED'}. {self.reason}"

    @property
    def _is_found(self) -> bool:
        """Whether the pose is more than a guess."""
        raise NotImplementedError

    @property
    def _has_error_bars(self) -> bool:
        return self._is_found

    @property
    def _stamp(self) -> float | None:
        """The pose's time in seconds, if it has one."""
        return None

    def _ros_pose(self, axes: str) -> tuple[np.ndarray, np.ndarray]:
        """The pose of the frame that `axes` names, and its covariance."""
        return self.camera_to_world @ AXES[axes], self.covariance

    def _own_fields(self) -> dict[str, Any]:
        """What `to_dict` gives of this kind of pose alone."""
        raise NotImplementedError

    def _required_calibration(self) -> PoseCalibration:
        if self.calibration is None:
            raise ConfigError("The model holds no calibration, so it has no error bars. Call its calibrate(frames).")
        return self.calibration

    def _radius(self, block: slice, level: float) -> float:
        calibration = self._required_calibration()
        part = calibration.position if block == POSITION else calibration.rotation
        radius = part.radius(self.covariance[block, block], level) / (part.factor or 1)
        return radius if self._has_error_bars else math.inf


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
class Localisation(CalibratedPose):
    """One photo's pose, in float64. Lengths are in the model's `units`.

    Attributes:
        camera_to_world: (4, 4), in OpenCV axes: x right, y down, z ahead.
        covariance: (6, 6), calibrated. It is ordered as in ROS: world x, y, z, then d in radians, where
            R = Exp(d) R_mean.
        raw_covariance: (6, 6), the samples' own.
        score: From 0 to 1, higher for less sure: the percentile of the spread among the held-out frames.
        localised: If false, the pose is a guess, and both covariances are very wide.
        trusted: Whether `probability` is high enough, and nothing else is amiss.
        novelty: One minus the cosine between the descriptors of the photo and of the most similar training view.
        samples: How many samples there were.
        probability: That the true pose is within the model's tolerance. It is NaN before calibration.
        reason: Why the pose is not trusted, or None.
        inliers: Of a geometric model: how many keypoints agree with the pose.
        focal: Of a geometric model: the focal length that it used, in the photo's pixels.
        units: The model's.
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
    units: str = "metres"
    _picture: MatchPicture | None = field(default=None, repr=False)
    # By which `DriftMonitor` tells a repeated view.
    _glimpse: np.ndarray | None = field(default=None, repr=False)

    def draw_matches(self) -> np.ndarray:
        """Draw the photo's keypoints as inliers, outliers and unmatched ones, with the verdict below.

        Returns:
            RGB uint8 (H, W, 3).

        Raises:
            ConfigError: The result is not from a geometric model's `predict`.

        Example:
            ```python
            PIL.Image.fromarray(result.draw_matches()).save("matches.png")
            ```
        """
        if self._picture is None:
            raise ConfigError("Only a geometric model's predict gives matches to draw. Train experiment=geometric.")
        return self.drawn(self.verdict, [])

    def drawn(self, verdict: str, lines: list[str], photo: np.ndarray | None = None) -> np.ndarray:
        """The matches, or else the `photo`, above a verdict and these lines. Its size is the same for any verdict."""
        heading = textwrap.wrap(verdict, 44, max_lines=3, placeholder=" ...")
        wrapped = [*heading, *[""] * (3 - len(heading)), *lines]
        if self._picture:
            return self._picture.draw(wrapped)
        assert photo is not None
        return captioned(photo, wrapped)

    def inlier_depths(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the inliers are, as shares (N, 2) of the photo's width and height, and their points' depths (N,)."""
        table = self._picture.table if self._picture else np.zeros((0, 4))
        inliers = table[table[:, 2] == INLIER].astype(np.float64)
        return inliers[:, :2], inliers[:, 3]

    def _own_fields(self) -> dict[str, Any]:
        names = ("localised", "score", "novelty", "samples", "inliers", "focal")
        return {name: getattr(self, name) for name in names} | {"raw_covariance": self.raw_covariance.tolist()}

    @property
    def _is_found(self) -> bool:
        return self.localised

    @property
    def _has_error_bars(self) -> bool:
        return self.localised and self.calibration is not None and self.calibration.holds_for(self.samples)
