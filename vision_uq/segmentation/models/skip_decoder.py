"""The default segmenter: pretrained encoders, and a light decoder that adds their maps from coarse to fine."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.core.network import Network
from vision_uq.encoders import dinov2
from vision_uq.encoders.backbones import FoldingBlock
from vision_uq.encoders.encoder import build_encoder, normalisation
from vision_uq.encoders.settings import EncoderSettings
from vision_uq.runtime.errors import ConfigError
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.samples import EMBEDDING
from vision_uq.segmentation.unknown.embedding import as_embedding

_MIRRORED = "mirrored "
_DECODED = "decoded"


class SkipDecoderNet(Network):
    """Each level projects the encoder maps of its stride, adds the coarser level's result, and convolves."""

    detail_gain: Tensor
    detail_offset: Tensor

    def __init__(
        self,
        classes: int,
        size: tuple[int, int],
        pretrained: bool,
        *,
        encoder: EncoderSettings,
        detail_encoder: EncoderSettings | None,
        widths: Sequence[int],
        dropout_rates: Sequence[float],
        mirror: bool,
    ) -> None:
        """`dropout_rates` are those after each level but the finest. The rest is as in `SkipDecoderSettings`."""
        super().__init__()
        self._size = size
        self._mirror = mirror
        self._with_lengths = encoder.bare_name not in dinov2.VARIANTS
        self.encoder = build_encoder(encoder, size, pretrained, embed=True)
        self.detail = detail_encoder and build_encoder(detail_encoder, size, pretrained, key="detail")
        self._encoders = [x for x in (self.encoder, self.detail) if x]
        # Photos come normalised for the first encoder. The second may have been trained otherwise.
        mean, std = torch.tensor(normalisation(encoder), device="cpu")[..., None, None]
        own_mean, own_std = torch.tensor(normalisation(detail_encoder or encoder), device="cpu")[..., None, None]
        self.register_buffer("detail_gain", std / own_std, persistent=False)
        self.register_buffer("detail_offset", (mean - own_mean) / own_std, persistent=False)
        strides = {name: stride for x in self._encoders for name, stride in x.strides.items()}
        channels = {name: count for x in self._encoders for name, count in x.channels.items()}
        self._levels = [[name for name in strides if strides[name] == s] for s in sorted({*strides.values()})[::-1]]
        if len(widths) != len(self._levels) or min(widths) < 1:
            raise ConfigError(f"model.widths needs {len(self._levels)} positive numbers, one for each size of map.")
        self.skips = nn.ModuleDict(
            {
                name: FoldingBlock(channels[name], width, kernel=1, relu=False)
                for names, width in zip(self._levels, widths, strict=True)
                for name in names
            }
        )
        stages = [
            nn.Sequential(FoldingBlock(width, width), Dropout(rate, "channels"), nn.Conv2d(width, finer, 1))
            for (width, finer), rate in zip(pairwise(widths), dropout_rates, strict=True)
        ]
        self.stages = nn.ModuleList([*stages, nn.Sequential(FoldingBlock(widths[-1], widths[-1]))])
        self.classifier = nn.Conv2d(widths[-1], classes, 1)
        # The levels that no dropout feeds belong to the trunk.
        self._shared_levels = 0
        if not any(x.dropouts for x in self._encoders):
            self._shared_levels = 1 + dropout_rates.count(0.0)

    @property
    def has_frozen_part(self) -> bool:
        return any(encoder.has_frozen_part for encoder in self._encoders)

    def frozen(self, images: Tensor) -> Features:
        detail = self.detail.frozen(images * self.detail_gain + self.detail_offset) if self.detail else {}
        return self.encoder.frozen(images) | detail

    def shared(self, features: Features) -> Features:
        return self._decode_shared(self._encode(features))

    def views(self, images: Tensor) -> list[Tensor]:
        return [images, images.flip(-1)] if self._mirror else [images]

    def finish_trunk(self, frozen: Sequence[Features], embed: bool = False) -> Features:
        encoded = self._encode(frozen[0])
        features = self._decode_shared(encoded)
        if self._mirror:
            features |= {_MIRRORED + name: x for name, x in self.shared(frozen[-1]).items()}
        if embed:
            features[EMBEDDING] = as_embedding(self.encoder.embedded_maps(encoded), self._size, self._with_lengths)
        return features

    def head(self, features: Features) -> Tensor:
        """Logits (B, C, h, w) at the finest level's stride."""
        mirrored = {name.removeprefix(_MIRRORED): x for name, x in features.items() if name.startswith(_MIRRORED)}
        # What follows runs along rows of one class, so the classes go back to being the slow axis.
        logits = self._decode(features).float().contiguous()
        if mirrored:
            other = self._decode(mirrored).float().contiguous().flip(-1)
            logits = torch.logaddexp(logits.log_softmax(1), other.log_softmax(1))
        return logits

    def forward(self, images: Tensor) -> Tensor:
        return F.interpolate(super().forward(images), self._size, mode="bilinear")

    def training_outputs(self, frozen: Features) -> Features:
        return {"logits": self._decode(self.shared(frozen))}

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return [weight for encoder in self._encoders for weight in encoder.parameters()]

    def _encode(self, features: Features) -> Features:
        for encoder in self._encoders:
            features = encoder.shared(features)
        return features

    def _project(self, features: Features) -> Features:
        """Fold each encoder map that is ready into its level's sum, so that unsampled skips are projected once."""
        features = {name: x for name, x in features.items() if name != EMBEDDING}
        for level, names in enumerate(self._levels):
            for name in (name for name in names if name in features):
                skip, key = self.skips[name](features.pop(name)), f"level{level}"
                features[key] = features[key] + skip if key in features else skip
        return features

    def _decode_shared(self, features: Features) -> Features:
        """Project the encoders' maps, and run the levels that no dropout feeds."""
        return self._run_levels(self._project(features), range(self._shared_levels))

    def _decode(self, features: Features) -> Tensor:
        for encoder in self._encoders:
            features = encoder.sampled(features)
        features = self._run_levels(self._project(features), range(self._shared_levels, len(self.stages)))
        return self.classifier(features[_DECODED])

    def _run_levels(self, features: Features, levels: range) -> Features:
        """Each level takes its own sum out of the features, and leaves its convolution's output as `_DECODED`."""
        features = dict(features)
        for level in levels:
            skip = features.pop(f"level{level}")
            if level == 0:
                x = F.relu(skip)
            else:
                _, dropout, narrowing = self.stages[level - 1].children()
                coarser = narrowing(dropout(features[_DECODED]))
                x = F.interpolate(coarser, skip.shape[2:], mode="bilinear").add_(skip).relu_()
            convolution = next(self.stages[level].children())
            features[_DECODED] = convolution(x)
        return features
