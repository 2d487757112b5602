"""An encoder cut into its frozen, shared and sampled parts."""

from collections.abc import Sequence
from typing import Self

from torch import Tensor, nn

from vision_uq.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from vision_uq.encoders import dinov2
from vision_uq.encoders.backbones import Backbone, small_cnn
from vision_uq.encoders.settings import EncoderSettings
from vision_uq.runtime.errors import ConfigError
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.samples import EMBEDDING

Colour = tuple[float, float, float]


class Encoder(nn.Module):
    """Runs a backbone in three parts, as `Network` describes them.

    Each part takes features, passes on those that are not its own, and adds the maps (B, C, h, w) that it finishes,
    named `KEY_BLOCK`. `channels` and `strides` describe those maps.
    """

    has_frozen_part: bool

    def __init__(self, settings: EncoderSettings, channels: dict[str, int], strides: dict[str, int], key: str) -> None:
        super().__init__()
        self._key = key
        self._names = _blocks_in_use(settings, list(channels))
        outputs = [name for name in self._names if name in settings.outputs]
        self.channels = {f"{key}_{name}": channels[name] for name in outputs}
        self.strides = {f"{key}_{name}": strides[name] for name in outputs}
        self.deepest = f"{key}_{outputs[-1]}"
        dropped = settings.dropout_after if settings.dropout else []
        self.dropouts = nn.ModuleDict({name: Dropout(settings.dropout, settings.dropout_kind) for name in dropped})
        self._frozen: list[nn.Module] = []

    def frozen(self, images: Tensor) -> Features:
        raise NotImplementedError

    def shared(self, features: Features) -> Features:
        raise NotImplementedError

    def sampled(self, features: Features) -> Features:
        raise NotImplementedError

    def embedded_maps(self, features: Features) -> list[Tensor]:
        """Among the output of `shared`, up to two deep maps that describe the patches, none of them dropped yet."""
        raise NotImplementedError

    def release_frozen(self) -> None:
        """Drop the layers of `frozen`, in an encoder that will be given another's output of them."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        """Frozen blocks keep their batch-norm statistics."""
        super().train(mode)
        for module in self._frozen:
            module.eval()
        return self


class ChainEncoder(Encoder):
    """A backbone that can be cut after any block. Between parts, the unfinished computation travels under `KEY`.

    With `embed`, the map of the backbone's `embedded` block travels under `EMBEDDING`, unless it is an output anyway.
    """

    def __init__(self, settings: EncoderSettings, backbone: Backbone, key: str, embed: bool = False) -> None:
        super().__init__(settings, backbone.channels, backbone.strides, key)
        names = self._names
        self._as_map = backbone.as_map
        self.blocks = nn.ModuleDict({name: backbone.blocks[name] for name in names})
        if settings.tune_from:
            _check_blocks(settings, "tune_from", [settings.tune_from], names)
        frozen = names[: names.index(settings.tune_from)] if settings.tune_from else names
        self._frozen = [self.blocks[name].requires_grad_(False) for name in frozen]

        # A step is a layer, by its container and its name there, and the name of the map that its result is, if any.
        self._steps: list[tuple[nn.ModuleDict, str, str | None]] = []
        outputs = {backbone.embedded: EMBEDDING} if embed else {}
        outputs |= {name: f"{key}_{name}" for name in settings.outputs}
        for name in names:
            if name in self.dropouts:
                self._steps += [(self.blocks, name, None), (self.dropouts, name, outputs.get(name))]
            else:
                self._steps.append((self.blocks, name, outputs.get(name)))
        first_dropout = min(map(names.index, self.dropouts), default=None)
        self._trunk_end = len(self._steps) if first_dropout is None else first_dropout + 1
        self._frozen_end = min(len(frozen), self._trunk_end)
        self.has_frozen_part = self._frozen_end > 0

    def frozen(self, images: Tensor) -> Features:
        return self._run({self._key: images}, 0, self._frozen_end)

    def shared(self, features: Features) -> Features:
        return self._run(features, self._frozen_end, self._trunk_end)

    def sampled(self, features: Features) -> Features:
        return self._run(features, self._trunk_end, len(self._steps))

    def embedded_maps(self, features: Features) -> list[Tensor]:
        maps = [features[name] for name in self.channels if name in features]
        if self._key in features:
            maps.append(self._as_map(features[self._key]))
        return [*maps[-2:-1], features.get(EMBEDDING, maps[-1])]

    def release_frozen(self) -> None:
        for index, name in enumerate(self._names[: self._frozen_end]):
            self.blocks[name] = self._frozen[index] = nn.Identity()
            self._steps[index] = (self.blocks, name, None)

    def _run(self, features: Features, start: int, stop: int) -> Features:
        if start == stop:
            return features
        features = dict(features)
        x = features.pop(self._key)
        for layers, name, output in self._steps[start:stop]:
            x = layers[name](x)
            if output:
                features[output] = self._as_map(x)
        return features if stop == len(self._steps) else {**features, self._key: x}


class PyramidEncoder(Encoder):
    """A backbone that runs in one piece: it is frozen or tuned whole, and dropout acts on the maps that are read."""

    def __init__(self, settings: EncoderSettings, size: tuple[int, int], pretrained: bool, key: str) -> None:
        from vision_uq.encoders.timm_models import Pyramid

        pyramid = Pyramid(settings.bare_name, size, pretrained)
        super().__init__(settings, pyramid.channels, pyramid.strides, key)
        if settings.tune_from not in (None, "stem") or not {*settings.dropout_after} <= {*settings.outputs}:
            raise ConfigError(
                f"{settings.name} runs in one piece, so tune_from is stem or null, and dropout_after may name only "
                "its outputs. ResNets and DINOv2 can be cut at any block."
            )
        self.pyramid: nn.Module = pyramid
        self.has_frozen_part = settings.tune_from is None
        self._frozen = [pyramid.requires_grad_(False)] if self.has_frozen_part else []

    def frozen(self, images: Tensor) -> Features:
        return self._maps(images) if self.has_frozen_part else {self._key: images}

    def shared(self, features: Features) -> Features:
        features = dict(features)
        return features if self.has_frozen_part else self._maps(features.pop(self._key)) | features

    def sampled(self, features: Features) -> Features:
        features = dict(features)
        for name, dropout in self.dropouts.items():
            features[f"{self._key}_{name}"] = dropout(features.pop(f"{self._key} {name}"))
        return features

    def embedded_maps(self, features: Features) -> list[Tensor]:
        return [features[name if name in features else name.replace("_", " ", 1)] for name in self.channels][-2:]

    def release_frozen(self) -> None:
        if self.has_frozen_part:
            self.pyramid = nn.Identity()
            self._frozen = []

    def _maps(self, images: Tensor) -> Features:
        """Those that still await their dropout travel as `KEY BLOCK`."""
        maps = {name: x for name, x in self.pyramid(images).items() if f"{self._key}_{name}" in self.channels}
        return {f"{self._key}{' ' if name in self.dropouts else '_'}{name}": x for name, x in maps.items()}


def build_encoder(
    settings: EncoderSettings, size: tuple[int, int], pretrained: bool, key: str = "encoder", embed: bool = False
) -> Encoder:
    """For images of `size` (height, width), normalised as `normalisation` says. `embed` is for `embedded_maps`."""
    name = settings.bare_name
    if name in dinov2.VARIANTS:
        if settings.patch_stride < 4:
            raise ConfigError(f"patch_stride must be at least 4, not {settings.patch_stride}.")
        return ChainEncoder(settings, dinov2.dinov2(name, size, pretrained, settings.patch_stride), key, embed)
    if settings.patch_stride != dinov2.PATCH:
        raise ConfigError(f"patch_stride is for DINOv2. To give {name} more pixels, raise input.short_side.")
    if name == "small":
        return ChainEncoder(settings, small_cnn(), key)
    from vision_uq.encoders import timm_models  # importing timm takes seconds

    if timm_models.is_resnet(name):
        return ChainEncoder(settings, timm_models.resnet(name, pretrained), key)
    return PyramidEncoder(settings, size, pretrained, key)


def normalisation(settings: EncoderSettings) -> tuple[Colour, Colour]:
    """The mean and standard deviation of RGB in [0, 1] that the encoder's weights were trained with."""
    if settings.bare_name in ("small", *dinov2.VARIANTS):
        return IMAGENET_MEAN, IMAGENET_STD
    from vision_uq.encoders.timm_models import pretrained_config

    config = pretrained_config(settings.bare_name)
    return tuple(config.mean), tuple(config.std)


def _blocks_in_use(settings: EncoderSettings, names: list[str]) -> list[str]:
    if not settings.outputs:
        raise ConfigError(f"outputs: name at least one block of {settings.name}: {', '.join(names)}.")
    _check_blocks(settings, "outputs", settings.outputs, names)
    names = names[: max(map(names.index, settings.outputs)) + 1]
    _check_blocks(settings, "dropout_after", settings.dropout_after, names)
    return names


def _check_blocks(settings: EncoderSettings, key: str, wanted: Sequence[str], names: Sequence[str]) -> None:
    if unknown := [name for name in wanted if name not in names]:
        raise ConfigError(f"{key}: {settings.name} has no block '{unknown[0]}' in use, only {', '.join(names)}.")
