"""The `model`, `loss` and `calibration` settings of segmentation. A model's code is imported when it is built."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vision_uq.encoders.settings import EncoderSettings
from vision_uq.runtime.errors import ConfigError
from vision_uq.settings.training import NetworkSettings

if TYPE_CHECKING:
    from vision_uq.core.network import Network


@dataclass
class SkipDecoderSettings(NetworkSettings):
    # The kind of model. Choose it with model=NAME, and not here.
    architecture: str = "skip_decoder"
    # Start from the encoder's published weights, which are downloaded once.
    pretrained: bool = True
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    # A second encoder, for fine skips beside a transformer's coarse patches.
    detail_encoder: EncoderSettings | None = None
    # The decoder's channels at each size of feature map, from coarse to fine.
    widths: list[int] = field(default_factory=lambda: [128])
    # The rate of channel dropout between the decoder's levels.
    decoder_dropout: float = 0.1
    # At most this many of the finest levels get that dropout before them, so the others run once. None is all.
    dropout_levels: int | None = None
    # Take the samples' statistics at the decoder's stride and scale them up, which costs far less than scaling samples.
    coarse_statistics: bool = False
    # In use, every pass averages the probabilities of the photo and of its mirror image, at twice the cost.
    mirror: bool = False

    def build(self, classes: int, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.segmentation.models.skip_decoder import SkipDecoderNet

        gaps = len(self.widths) - 1
        dropped = gaps if self.dropout_levels is None else min(gaps, self.dropout_levels)
        if self.dropout_levels is not None and self.dropout_levels < 1:
            raise ConfigError("model.dropout_levels must be at least 1. For no dropout, set model.decoder_dropout=0.")
        return SkipDecoderNet(
            classes,
            size,
            pretrained,
            encoder=self.encoder,
            detail_encoder=self.detail_encoder,
            widths=self.widths,
            dropout_rates=[0.0] * (gaps - dropped) + [self.decoder_dropout] * dropped,
            mirror=self.mirror,
        )


@dataclass
class SegNetSettings(NetworkSettings):
    """VGG16 with batch norm and its mirror image: 13 + 13 convolutions, of which the last classifies."""

    # The kind of model. Choose it with model=NAME, and not here.
    architecture: str = "segnet"
    # Start the encoder from torchvision's ImageNet weights.
    pretrained: bool = True
    # The rate of dropout in the central stages.
    dropout: float = 0.5

    def build(self, classes: int, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.segmentation.models.segnet import segnet

        return segnet(classes, self.dropout, pretrained)


@dataclass
class SegNetBasicSettings(NetworkSettings):
    """Four and four stages of one 7x7x64 convolution, no ReLU in the decoder, and a 1x1 classifier."""

    # The kind of model. Choose it with model=NAME, and not here.
    architecture: str = "segnet_basic"
    # There are no pretrained weights for this model.
    pretrained: bool = False
    # The rate of dropout in the central stages.
    dropout: float = 0.5

    def build(self, classes: int, size: tuple[int, int], pretrained: bool) -> "Network":
        from vision_uq.segmentation.models.segnet import segnet_basic

        return segnet_basic(classes, self.dropout)


ModelSettings = SkipDecoderSettings | SegNetSettings | SegNetBasicSettings


@dataclass
class SegmentationLossSettings:
    # How classes are weighted: by median_frequency, or by a power of their frequency.
    class_weights: str = "power"
    # With class_weights=power, a class weighs frequency ** -weight_power. With 0, all weigh alike.
    weight_power: float = 0.3
    # Score this many random pixels of each image, which spares upsampling the logits. None scores all.
    pixels: int | None = 16384
    # The weight of the Lovasz loss beside cross-entropy.
    lovasz: float = 0.0
    # The weight of 1 - soft Dice, by image, in which a small thing counts as much as a large one.
    dice: float = 0.0
    # For rare defects on a background: draw their photos often, learn from windows around them, and add a loss in
    # which each defect counts alike and each invented one costs.
    defects: bool = False

    def __post_init__(self) -> None:
        if min(self.lovasz, self.dice) < 0:
            raise ConfigError("loss.lovasz and loss.dice cannot be negative.")


@dataclass
class SegmentationCalibrationSettings:
    # The number of Monte Carlo samples for each calibration frame.
    samples: int = 40
    # Use at most this many of the held-out frames, evenly spaced. Sets at level L need L / (1 - L) frames.
    frames: int = 500
    # Whether `abstain` holds each predicted class to its error rate. None does so where one class dominates.
    abstain_by_class: bool | None = None

    def __post_init__(self) -> None:
        if min(self.samples, self.frames) < 1:
            raise ConfigError("calibration.samples and calibration.frames must be at least 1.")
