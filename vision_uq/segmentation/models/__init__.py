"""Segmentation networks. `head` gives logits (B, C, H, W) at the input's size; `training_outputs` may give coarser."""

from vision_uq.segmentation.models.segnet import SegNetBasicSettings, SegNetSettings
from vision_uq.segmentation.models.skip_decoder import SkipDecoderSettings

ModelSettings = SkipDecoderSettings | SegNetSettings | SegNetBasicSettings
