"""Bayesian SegNet and Bayesian SegNet-Basic (Kendall, Badrinarayanan and Cipolla, arXiv 1511.02680)."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.core.network import Network
from vision_uq.encoders.backbones import conv_block, downloading
from vision_uq.runtime.devices import computing_in
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.samples import EMBEDDING
from vision_uq.segmentation.unknown.embedding import as_embedding

# The widths that each stage of VGG16 passes through, from its input on.
_VGG16 = ((3, 64, 64), (64, 128, 128), (128, 256, 256, 256), (256, 512, 512, 512), (512, 512, 512, 512))
# Both models are deterministic up to the third pooling.
_PLAIN_STAGES = 2
# The step between the pixels that give SegNet-Basic's last batch statistics. It is odd, so that it meets all four
# places of a pooling window.
_STATISTICS_STRIDE = 5


class SegNet(Network):
    """Encoder stages that each end in 2x2 max pooling, and decoder stages that each begin by undoing one.

    `decoders[i]` mirrors `encoders[i]`. Element-wise dropout follows the pooling and the decoder of every stage from
    the third on.
    """

    def __init__(self, encoders: Sequence[nn.Module], decoders: Sequence[nn.Module], classifier: nn.Module, p: float):
        super().__init__()
        self.encoders, self.decoders, self.classifier = nn.ModuleList(encoders), nn.ModuleList(decoders), classifier
        self.encoder_dropouts, self.decoder_dropouts = (
            nn.ModuleList(Dropout(p) if stage >= _PLAIN_STAGES else nn.Identity() for stage in range(len(encoders)))
            for _ in range(2)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)

    def shared(self, features: Features) -> Features:
        x = features["images"]
        # An empty tensor carries the image's size, which unpooling needs since pooling rounds up.
        features = {"size": x[:, :0]}
        for stage in range(_PLAIN_STAGES + 1):
            x, features[f"indices{stage}"] = self._encode(stage, x)
        return {"pooled": x, **features}

    def finish_trunk(self, frozen: Sequence[Features], embed: bool = False) -> Features:
        features = self.shared(frozen[0])
        return features | ({EMBEDDING: as_embedding([features["pooled"]], features["size"].shape[2:])} if embed else {})

    def head(self, features: Features) -> Tensor:
        indices = [features[f"indices{stage}"] for stage in range(_PLAIN_STAGES + 1)]
        x = self.encoder_dropouts[_PLAIN_STAGES](features["pooled"])
        for stage in range(_PLAIN_STAGES + 1, len(self.encoders)):
            x, chosen = self._encode(stage, x)
            x = self.encoder_dropouts[stage](x)
            indices.append(chosen)
        sizes = [features["size"].shape[2:], *(chosen.shape[2:] for chosen in indices)]

        def unpooled(x: Tensor, stage: int) -> Tensor:
            return F.max_unpool2d(x, indices[stage], (2, 2), output_size=sizes[stage]).to(x.dtype)

        for stage in reversed(range(1, len(self.decoders))):
            x = self.decoder_dropouts[stage](self.decoders[stage](unpooled(x, stage)))
        return self._classify(unpooled(x, 0))

    def training_outputs(self, frozen: Features) -> Features:
        return {"logits": self.head(self.shared(frozen))}

    def _encode(self, stage: int, x: Tensor) -> tuple[Tensor, Tensor]:
        return F.max_pool2d(self.encoders[stage](x), 2, ceil_mode=True, return_indices=True)

    def _classify(self, x: Tensor) -> Tensor:
        """The last decoder stage and the classifier."""
        return self.classifier(self.decoders[0](x))


class SegNetBasic(SegNet):
    """Its last convolution, batch norm and classifier have no ReLU between them, so they run as one convolution.

    That one has an output for each class where the stage has 64, at the size where outputs cost most.
    """

    def _classify(self, x: Tensor) -> Tensor:
        convolution, norm = cast(Iterable[Any], self.decoders[0])
        classifier = cast(Any, self.classifier)
        variance, mean = _statistics(x, convolution, norm)
        with computing_in(torch.float32, x.device):
            scale = norm.weight * (variance + norm.eps).rsqrt()
            shift = norm.bias - mean * scale
            mixing = classifier.weight.flatten(1)
            weight = ((mixing * scale) @ convolution.weight.flatten(1)).unflatten(1, convolution.weight.shape[1:])
            bias = classifier.bias + mixing @ shift
        return F.conv2d(x, weight, bias, padding=convolution.padding)


def _statistics(x: Tensor, convolution: nn.Conv2d, norm: Any) -> tuple[Tensor, Tensor]:
    """The variance and mean (C,) with which `norm` treats the convolution of `x`. In training, of a grid of pixels."""
    if not norm.training:
        return norm.running_var, norm.running_mean
    on_grid = F.conv2d(x, convolution.weight, stride=_STATISTICS_STRIDE, padding=convolution.padding)
    on_grid = on_grid.to(norm.weight.dtype)
    norm(on_grid.detach())  # updates the running statistics
    return torch.var_mean(on_grid, dim=(0, 2, 3), correction=0)


def _stage(widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(*(conv_block(inputs, outputs) for inputs, outputs in pairwise(widths)))


def copy_vgg(source: nn.Module, encoders: nn.Module) -> None:
    """Copy torchvision's VGG16-BN features. Our convolutions have no bias, so it moves into the batch norm's mean."""
    theirs, ours = (
        [m for m in net.modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d)] for net in (source, encoders)
    )
    for index in range(0, len(ours), 2):
        convolution, norm = theirs[index].state_dict(), theirs[index + 1].state_dict()
        ours[index].load_state_dict({"weight": convolution["weight"]})
        ours[index + 1].load_state_dict({**norm, "running_mean": norm["running_mean"] - convolution["bias"]})


def segnet(classes: int, p: float, pretrained: bool) -> SegNet:
    encoders = [_stage(widths) for widths in _VGG16]
    decoders = [_stage((64, 64)), *(_stage(widths[::-1]) for widths in _VGG16[1:])]
    network = SegNet(encoders, decoders, nn.Conv2d(64, classes, 3, padding=1), p)
    if pretrained:
        from torchvision.models import vgg16_bn

        with downloading("VGG16"):
            copy_vgg(vgg16_bn(weights="IMAGENET1K_V1").features, network.encoders)
    return network


def segnet_basic(classes: int, p: float) -> SegNet:
    encoders = [conv_block(inputs, 64, kernel=7) for inputs in (3, 64, 64, 64)]
    decoders = [conv_block(64, 64, kernel=7, relu=False) for _ in encoders]
    return SegNetBasic(encoders, decoders, nn.Conv2d(64, classes, 1), p)
