"""An encoder cut into its frozen, shared and sampled parts."""

from dataclasses import dataclass, field
from typing import Self

from torch import Tensor, nn

from vision_uq.encoders.backbones import Backbone, small_cnn, timm_resnet
from vision_uq.encoders.dinov2 import PATCH, dinov2_small
from vision_uq.errors import ConfigError
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Features


@dataclass
class EncoderSettings:
    # small, dinov2-small, or a timm ResNet such as resnet18.a1_in1k
    name: str = "dinov2-small"
    # The blocks whose outputs are read. Blocks past the deepest of them are left out.
    outputs: list[str] = field(default_factory=lambda: ["block12"])
    # The first block that is trained; earlier ones are frozen. None freezes all.
    tune_from: str | None = None
    dropout_after: list[str] = field(default_factory=list)
    dropout: float = 0.2
    # elements, channels or positions
    dropout_kind: str = "channels"
    # DINOv2 only: the input's pixels to a patch. Under 14, the photo is enlarged, which finds smaller things.
    patch_stride: int = PATCH


def _backbone(settings: EncoderSettings, size: tuple[int, int], pretrained: bool) -> Backbone:
    if settings.name == "dinov2-small":
        if settings.patch_stride < 4:
            raise ConfigError(f"patch_stride must be at least 4, not {settings.patch_stride}.")
        return dinov2_small(size, pretrained, settings.patch_stride)
    if settings.patch_stride != PATCH:
        raise ConfigError(
            f"patch_stride is for dinov2-small. To give {settings.name} more pixels, raise input.short_side."
        )
    return small_cnn() if settings.name == "small" else timm_resnet(settings.name, pretrained)


class Encoder(nn.Module):
    """Runs a backbone in three parts, as `Network` describes them, for images of `size` (height, width).

    Each part takes features, passes on those that are not its own, and adds the maps (B, C, h, w) that it finishes,
    named `KEY_BLOCK`. Between parts, the unfinished computation travels under `KEY`.
    """

    def __init__(self, settings: EncoderSettings, size: tuple[int, int], pretrained: bool, key: str = "encoder"):
        super().__init__()
        backbone = _backbone(settings, size, pretrained)
        names = _blocks_in_use(settings, list(backbone.blocks))
        self._key, self._as_map = key, backbone.as_map
        self.blocks = nn.ModuleDict({name: backbone.blocks[name] for name in names})
        dropped = settings.dropout_after if settings.dropout else []
        self.dropouts = nn.ModuleDict({name: Dropout(settings.dropout, settings.dropout_kind) for name in dropped})
        self._frozen_blocks = names[: names.index(settings.tune_from)] if settings.tune_from else names
        for name in self._frozen_blocks:
            self.blocks[name].requires_grad_(False)

        outputs = [name for name in names if name in settings.outputs]
        self.channels = {f"{key}_{name}": backbone.channels[name] for name in outputs}
        self.strides = {f"{key}_{name}": backbone.strides[name] for name in outputs}
        self.deepest = f"{key}_{names[-1]}"

        # A step is a layer, and the name of the map that its result is, if it is one.
        self._steps: list[tuple[nn.Module, str | None]] = []
        for name in names:
            output = f"{key}_{name}" if name in outputs else None
            block = self.blocks[name]
            self._steps += [(block, None), (self.dropouts[name], output)] if name in dropped else [(block, output)]
        first_dropout = min(map(names.index, dropped), default=None)
        self._trunk_end = len(self._steps) if first_dropout is None else first_dropout + 1
        self._frozen_end = min(len(self._frozen_blocks), self._trunk_end)

    @property
    def has_frozen_part(self) -> bool:
        return self._frozen_end > 0

    def frozen(self, images: Tensor) -> Features:
        return self._run({self._key: images}, 0, self._frozen_end)

    def shared(self, features: Features) -> Features:
        return self._run(features, self._frozen_end, self._trunk_end)

    def sampled(self, features: Features) -> Features:
        return self._run(features, self._trunk_end, len(self._steps))

    def _run(self, features: Features, start: int, stop: int) -> Features:
        if start == stop:
            return features
        features = dict(features)
        x = features.pop(self._key)
        for layer, output in self._steps[start:stop]:
            x = layer(x)
            if output:
                features[output] = self._as_map(x)
        return features if stop == len(self._steps) else {**features, self._key: x}

    def train(self, mode: bool = True) -> Self:
        """Frozen blocks keep their batch-norm statistics."""
        super().train(mode)
        for name in self._frozen_blocks:
            self.blocks[name].eval()
        return self


def _blocks_in_use(settings: EncoderSettings, names: list[str]) -> list[str]:
    def check(key: str, wanted: list[str]) -> None:
        if unknown := [name for name in wanted if name not in names]:
            raise ConfigError(f"{key}: {settings.name} has no block '{unknown[0]}' in use, only {', '.join(names)}.")

    if not settings.outputs:
        raise ConfigError(f"outputs: name at least one block of {settings.name}: {', '.join(names)}.")
    check("outputs", settings.outputs)
    names = names[: max(map(names.index, settings.outputs)) + 1]
    check("dropout_after", settings.dropout_after)
    check("tune_from", [settings.tune_from] if settings.tune_from else [])
    return names
