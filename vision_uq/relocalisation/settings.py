"""The `model`, `loss` and `calibration` settings of relocalisation. A model's code is imported when it is built."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vision_uq.encoders.settings import EncoderSettings
from vision_uq.relocalisation.geometric.settings import GeometryOptions
from vision_uq.runtime.errors import ConfigError
from vision_uq.settings.training import NetworkSettings

if TYPE_CHECKING:
    from vision_uq.core.network import Network
    from vision_uq.geometry.cameras import Camera
    from vision_uq.relocalisation.estimator import PoseEstimator
    from vision_uq.relocalisation.scene import SceneFrame


@dataclass
class PoseModelSettings(NetworkSettings):
    """A kind of pose model: a network, and the `PoseEstimator` that uses it. `POSE_MODELS` lists the kinds."""

    # The kind of model. Choose it with model=NAME, and not here.
    architecture: str = ""
    # Start from the encoder's published weights, which are downloaded once.
    pretrained: bool = True

    def build(self, size: tuple[int, int], pretrained: bool) -> "Network":
        """The network, for inputs of this (height, width)."""
        raise NotImplementedError

    def build_estimator(self, scene: "SceneFrame", camera: "Camera | None") -> "PoseEstimator":
        from vision_uq.relocalisation.learned.estimator import LearnedEstimator

        return LearnedEstimator(scene, camera)


@dataclass
class RetrievalSettings(PoseModelSettings):
    """The base of models that train no weights, and whose network is a frozen encoder that finds similar views."""

    encoder: EncoderSettings = field(default_factory=EncoderSettings)

    def __post_init__(self) -> None:
        if self.members != 1:
            raise ConfigError(f"A {self.architecture} model has no weights to train, so model.members must be 1.")
        if self.learn_dropout:
            raise ConfigError(f"A {self.architecture} model has no weights to train, so leave model.learn_dropout off.")
        if self.encoder.tune_from or self.encoder.dropout_after:
            raise ConfigError(
                f"A {self.architecture} model's encoder is frozen. Leave tune_from and dropout_after unset."
            )

    def build(self, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.relocalisation.learned.networks import EncoderPoseNetwork

        return EncoderPoseNetwork(self.encoder, size, pretrained)


@dataclass
class GeometricSettings(GeometryOptions, RetrievalSettings):
    architecture: str = "geometric"

    def __post_init__(self) -> None:
        RetrievalSettings.__post_init__(self)
        GeometryOptions.__post_init__(self)

    def build_estimator(self, scene: "SceneFrame", camera: "Camera | None") -> "PoseEstimator":
        from vision_uq.relocalisation.geometric.estimator import GeometricEstimator

        return GeometricEstimator(scene, camera, self)


@dataclass
class PatchVotesSettings(PoseModelSettings):
    architecture: str = "patch_votes"
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    # The number of channels in the hidden layers of the head.
    width: int = 384
    # The share of regions that a sample leaves out.
    dropout: float = 0.5
    # Training reads this many random patches of each view. Many views of few patches learn fastest.
    training_patches: int = 48

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learn_dropout:
            raise ConfigError(
                "A patch_votes model drops regions only when it is sampled, so training cannot learn their rate. Leave "
                "model.learn_dropout off, or choose model=resnet_pooled or model=posenet."
            )

    def build(self, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.relocalisation.learned.patch_votes import PatchVotesNet

        return PatchVotesNet(self.encoder, size, pretrained, self.width, self.dropout, self.training_patches)


@dataclass
class PooledSettings(PoseModelSettings):
    architecture: str = "pooled"
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    # The number of units in the hidden layer.
    width: int = 1024
    # The rate of dropout after the hidden layer.
    dropout: float = 0.1

    def build(self, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.relocalisation.learned.pooled import PooledNet

        return PooledNet(self.encoder, size, pretrained, self.width, self.dropout)


@dataclass
class PoseNetSettings(PoseModelSettings):
    architecture: str = "posenet"
    # The rate of dropout.
    dropout: float = 0.5

    def build(self, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.relocalisation.learned.posenet import PoseNet

        return PoseNet(size, self.dropout, pretrained)


# Every kind of pose model, by the `architecture` that configs and model files name.
POSE_MODELS: dict[str, type[PoseModelSettings]] = {
    kind.architecture: kind for kind in (GeometricSettings, PatchVotesSettings, PooledSettings, PoseNetSettings)
}


@dataclass
class PoseLossSettings:
    # The weight of the rotation error, beside a position error counted in scene radii (see `SceneFrame`).
    beta: float = 1.0
    # Count the position error in the data's own units instead, as the published values of beta assume.
    in_data_units: bool = False
    # Learn both weights instead of using beta, from log-variances 0 and -3 (Kendall and Cipolla, arXiv 1704.00390).
    learn_weights: bool = False
    # The weight of the errors of PoseNet's two auxiliary heads.
    auxiliary_weight: float = 0.3
    # The weight of the patches' own errors, in a model whose patches vote.
    vote_weight: float = 0.5


@dataclass
class PoseCalibrationSettings:
    # The number of Monte Carlo samples for each calibration frame.
    samples: int = 40
    # Widen the covariance of a photo by how unlike every training view it looks.
    by_novelty: bool = False
    # The [length, degrees] within which a trusted pose lies. The default follows the scene's size and units.
    tolerance: tuple[float, float] | None = None
    # A pose is trusted if it is at least this probable that it lies within the tolerance.
    trusted_probability: float = 0.9

    def __post_init__(self) -> None:
        if self.samples < 4:
            raise ConfigError(f"calibration.samples must be at least 4, not {self.samples}.")
        if not 0 < self.trusted_probability < 1:
            raise ConfigError(f"calibration.trusted_probability must be in (0, 1), not {self.trusted_probability}.")
        if self.tolerance and not all(0 < limit < math.inf for limit in self.tolerance):
            raise ConfigError(f"calibration.tolerance is a positive length and degrees, not {self.tolerance}.")
