"""Backbones from timm."""

from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.encoders.backbones import REVISIONS, Backbone, downloading
from vision_uq.runtime.errors import ConfigError


def pretrained_config(name: str) -> Any:
    """What timm knows of a model's weights, such as their `mean` and `std`."""
    # timm would follow a prefix such as "hf-hub:" to the network, and this name may come from a model file.
    if ":" in name or not timm.is_model(name):
        raise ConfigError(
            f"Unknown encoder '{name}'. Choose small, a DINOv2 (dinov2-small, dinov2-with-registers-base) or a model "
            "of timm (resnet18.a1_in1k, convnext_tiny.fb_in22k)."
        )
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        known = ", ".join(timm.list_pretrained(f"{name.partition('.')[0]}.*"))
        raise ConfigError(f"timm has no weights called '{name}'. It has: {known}.") from error


def _create(name: str, pretrained: bool, **options: Any) -> Any:
    if not pretrained:
        return timm.create_model(name, **options)
    repository = pretrained_config(name).hf_hub_id
    pinned = {"hf_hub_id": f"{repository}@{REVISIONS[repository]}"} if repository in REVISIONS else None
    with downloading(name):
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=pinned, **options)


def is_resnet(name: str) -> bool:
    pretrained_config(name)
    return timm.model_entrypoint(name).__module__ == "timm.models.resnet"


def resnet(name: str, pretrained: bool) -> Backbone:
    """Any ResNet of timm, such as `resnet18.a1_in1k`. Blocks: `stem`, `layer1` to `layer4`."""
    net = _create(name, pretrained)
    blocks: dict[str, nn.Module] = {
        "stem": nn.Sequential(*map(net.get_submodule, ("conv1", "bn1", "act1"))),
        "layer1": nn.Sequential(*map(net.get_submodule, ("maxpool", "layer1"))),
        **{layer: net.get_submodule(layer) for layer in ("layer2", "layer3", "layer4")},
    }
    levels = dict(zip(blocks, net.feature_info, strict=True))
    channels, strides = ({block: level[key] for block, level in levels.items()} for key in ("num_chs", "reduction"))
    return Backbone(blocks, channels, strides)


class Pyramid(nn.Module):
    """Any model of timm, from images of `size` to its feature maps (B, C, h, w) by name.

    They are named as a ResNet's are, so that one config serves both: `layer1` on, after a `stem` at stride 2.
    """

    def __init__(self, name: str, size: tuple[int, int], pretrained: bool) -> None:
        super().__init__()
        options: dict[str, Any] = {"features_only": True}
        try:
            with torch.device("meta"):
                outline: Any = timm.create_model(name, **options)
        except (RuntimeError, AttributeError) as error:
            raise ConfigError(f"timm gives no feature maps for '{name}'. Choose another encoder.") from error
        # Transformers cut the image into whole patches, and are built for one size.
        coarsest = outline.feature_info.reduction()[-1]
        self._size = tuple(max(1, round(side / coarsest)) * coarsest for side in size)
        if pretrained_config(name).fixed_input_size:
            options["img_size"] = self._size
        self.net = net = _create(name, pretrained, **options)
        strides = net.feature_info.reduction()
        names = ["stem", *(f"layer{number + 1}" for number in range(len(strides)))]
        names = names[:-1] if strides[0] <= 2 else names[1:]
        self.strides = dict(zip(names, strides, strict=True))
        self.channels = dict(zip(names, net.feature_info.channels(), strict=True))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if images.shape[2:] != self._size:
            images = F.interpolate(images, self._size, mode="bilinear")
        channels_last = getattr(self.net, "output_fmt", None) == "NHWC"
        maps = (x.permute(0, 3, 1, 2) if channels_last else x for x in self.net(images))
        return dict(zip(self.strides, maps, strict=True))
