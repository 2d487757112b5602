"""The `model`, `loss` and `calibration` settings of relocalisation. A model's code is imported when it is built."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vision_uq.encoders.settings import EncoderSettings
from vision_uq.runtime.errors import ConfigError
from vision_uq.settings.training import NetworkSettings

if TYPE_CHECKING:
    from vision_uq.core.network import Network


@dataclass
class GeometricSettings(NetworkSettings):
    architecture: str = "geometric"
    pretrained: bool = True
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    # Keypoints are found on the photo scaled down to this short side. Thresholds are in pixels of that size.
    short_side: int = 480
    keypoints: int = 1500
    # Each training view is triangulated against this many others.
    partners: int = 14
    # How far a match may miss what the training poses predict. It must allow for their own errors.
    mapping_pixels: float = 12.0
    # A photo is matched against this many training views.
    views: int = 12
    inlier_pixels: float = 8.0
    # A pose with fewer keypoints in agreement is a failure.
    least_inliers: int = 12
    # The shares of those views, and of the photo's regions, that a sample leaves out.
    view_dropout: float = 0.5
    region_dropout: float = 0.5
    # Polish the pose by robust least squares, and refit that in each sample. Otherwise each sample runs RANSAC anew.
    refit: bool = False
    # The most points that the map keeps, shared evenly between its views. Each takes 142 bytes.
    most_points: int | None = None

    def __post_init__(self) -> None:
        if self.members != 1:
            raise ConfigError("A geometric model has no weights to train, so model.members must be 1.")
        if self.encoder.tune_from or self.encoder.dropout_after:
            raise ConfigError("A geometric model's encoder is frozen. Leave tune_from and dropout_after unset.")
        for name in ("short_side", "keypoints", "partners", "mapping_pixels", "views", "inlier_pixels"):
            if not getattr(self, name) > 0:
                raise ConfigError(f"model.{name} must be positive, not {getattr(self, name)}.")
        if self.most_points is not None and self.most_points < 1000:
            raise ConfigError(f"model.most_points must be at least 1000, not {self.most_points}.")
        if self.least_inliers < 6 or not (0 <= self.view_dropout < 1 and 0 <= self.region_dropout < 1):
            raise ConfigError("model.least_inliers must be at least 6, and the dropout rates at least 0 and under 1.")

    def build(self, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.relocalisation.learned.networks import EncoderPoseNetwork

        return EncoderPoseNetwork(self.encoder, size, pretrained)


@dataclass
class PatchVotesSettings(NetworkSettings):
    architecture: str = "patch_votes"
    pretrained: bool = True
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    width: int = 384
    # The share of regions that a sample leaves out.
    dropout: float = 0.5
    # Training reads this many random patches of each view. Many views of few patches learn fastest.
    training_patches: int = 48

    def build(self, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.relocalisation.learned.patch_votes import PatchVotesNet

        return PatchVotesNet(self, size, pretrained)


@dataclass
class PooledSettings(NetworkSettings):
    architecture: str = "pooled"
    pretrained: bool = True
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    width: int = 1024
    # After the hidden layer.
    dropout: float = 0.1

    def build(self, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.relocalisation.learned.pooled import PooledNet

        return PooledNet(self, size, pretrained)


@dataclass
class PoseNetSettings(NetworkSettings):
    architecture: str = "posenet"
    # Start from torchvision's ImageNet weights.
    pretrained: bool = True
    dropout: float = 0.5

    def build(self, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.relocalisation.learned.posenet import PoseNet

        return PoseNet(size, self.dropout, pretrained)


ModelSettings = GeometricSettings | PatchVotesSettings | PooledSettings | PoseNetSettings


@dataclass
class PoseLossSettings:
    # The weight of the rotation error, beside a position error counted in scene radii (see `SceneFrame`).
    beta: float = 1.0
    # Count the position error in the data's own units instead, as the published values of beta assume.
    in_data_units: bool = False
    # Learn both weights instead of using beta, from log-variances 0 and -3 (Kendall and Cipolla, arXiv 1704.00390).
    learn_weights: bool = False
    auxiliary_weight: float = 0.3
    # The weight of the patches' own errors, in a model whose patches vote.
    vote_weight: float = 0.5


@dataclass
class PoseCalibrationSettings:
    samples: int = 40
    # Trust this share of the held-out frames, by their score, instead of going by the tolerance.
    trusted_share: float | None = None
    # Widen the covariance of a photo by how unlike every training view it looks.
    by_novelty: bool = False
    # [length, degrees] within which a trusted pose lies. The default follows the scene's size and units.
    tolerance: tuple[float, float] | None = None
    # How probable that must be.
    trusted_probability: float = 0.9

    def __post_init__(self) -> None:
        if self.samples < 4 or not (self.trusted_share is None or 0 < self.trusted_share <= 1):
            raise ConfigError("calibration.samples must be at least 4, and calibration.trusted_share in (0, 1].")
        if not 0 < self.trusted_probability < 1 or (
            self.tolerance and not all(0 < x < math.inf for x in self.tolerance)
        ):
            raise ConfigError("calibration.trusted_probability must be in (0, 1), and calibration.tolerance positive.")
        if self.tolerance and self.trusted_share:
            raise ConfigError("calibration.tolerance and calibration.trusted_share are two rules of trust. Give one.")
