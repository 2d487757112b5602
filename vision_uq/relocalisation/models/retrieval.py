"""The settings of the geometric relocaliser, and its network, which only finds similar views."""

from dataclasses import dataclass, field

from vision_uq.encoders.encoder import build_encoder
from vision_uq.encoders.settings import EncoderSettings
from vision_uq.errors import ConfigError
from vision_uq.relocalisation.models.base import EncoderPoseNetwork


@dataclass
class GeometricSettings:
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

    def __post_init__(self) -> None:
        if self.encoder.tune_from or self.encoder.dropout_after:
            raise ConfigError("A geometric model's encoder is frozen. Leave tune_from and dropout_after unset.")
        for name in ("short_side", "keypoints", "partners", "mapping_pixels", "views", "inlier_pixels"):
            if not getattr(self, name) > 0:
                raise ConfigError(f"model.{name} must be positive, not {getattr(self, name)}.")
        if self.least_inliers < 6 or not (0 <= self.view_dropout < 1 and 0 <= self.region_dropout < 1):
            raise ConfigError("model.least_inliers must be at least 6, and the dropout rates at least 0 and under 1.")

    def build(self, size: tuple[int, int], pretrained: bool) -> EncoderPoseNetwork:
        return EncoderPoseNetwork(build_encoder(self.encoder, size, pretrained))
