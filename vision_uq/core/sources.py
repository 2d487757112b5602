"""Where samples come from. A `Segmenter` or a `Relocaliser` knows nothing else about its model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn

from vision_uq.core.network import Network
from vision_uq.runtime.devices import choose_precision
from vision_uq.sampling.sampler import Features, SamplingOptions
from vision_uq.sampling.samples import DropoutSamples, EnsembleSamples, OnePass, Samples


@dataclass(frozen=True)
class Members:
    """A source as plain functions, for export: one from images to each member's features, and each member's head."""

    trunk: Callable[[Tensor], list[Features]]
    heads: list[Callable[[Features], Tensor]]
    mask_period: int | None = None


class SampleSource(Protocol):
    """Images are normalised floats (B, 3, H, W) on the source's device. `module` holds every weight."""

    @property
    def module(self) -> nn.Module: ...

    def on(self, device: torch.device, options: SamplingOptions) -> "SampleSource":
        """Move the weights, and return a source that samples them there."""

    def start(self, images: Tensor, embed: bool = False) -> Samples:
        """Do the work that all samples share. With `embed`, a segmenter's `features` include `EMBEDDING`."""

    def describe(self, features: Features) -> Tensor:
        """A unit vector (B, D) for finding similar photos, from the `features` of `start`."""

    def members(self, images: Tensor, embed: bool = False) -> Members:
        """For export. `images` are any that the model takes."""


class NetworkSource:
    """One of the project's own networks, with or without dropout, or an ensemble of heads on one frozen trunk."""

    def __init__(self, network: Network, options: SamplingOptions | None = None, device: str | torch.device = "cpu"):
        options, device = options or SamplingOptions(), torch.device(device)
        self.module = network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._networks = network.members
        self._device = device
        self._samplers = [options.sampler(x, choose_precision(options.precision, device)) for x in self._networks]

    def on(self, device: torch.device, options: SamplingOptions) -> "NetworkSource":
        return NetworkSource(self.module, options, device)

    def start(self, images: Tensor, embed: bool = False) -> Samples:
        with self._samplers[0].computing(self._device):
            features = self._trunk(images, embed)
        kind = DropoutSamples if self._networks[0].has_dropout else OnePass
        return as_ensemble([kind(*pair) for pair in zip(self._samplers, features, strict=True)])

    def describe(self, features: Features) -> Tensor:
        with self._samplers[0].computing(self._device):
            return self._networks[0].describe(features)

    def members(self, images: Tensor, embed: bool = False) -> Members:
        return Members(partial(self._trunk, embed=embed), [network.head for network in self._networks])

    def _trunk(self, images: Tensor, embed: bool) -> list[Features]:
        frozen = [self.module.frozen(view) for view in self._networks[0].views(images)]
        return [network.finish_trunk(frozen, embed and not index) for index, network in enumerate(self._networks)]


class EnsembleSource:
    """Sources that share nothing."""

    def __init__(self, sources: Sequence[SampleSource]) -> None:
        self._sources, self.module = sources, nn.ModuleList(source.module for source in sources)

    def on(self, device: torch.device, options: SamplingOptions) -> "EnsembleSource":
        return EnsembleSource([source.on(device, options) for source in self._sources])

    def start(self, images: Tensor, embed: bool = False) -> Samples:
        return as_ensemble([source.start(images, embed and not index) for index, source in enumerate(self._sources)])

    def describe(self, features: Features) -> Tensor:
        return self._sources[0].describe(features)

    def members(self, images: Tensor, embed: bool = False) -> Members:
        parts = [source.members(images, embed and not index) for index, source in enumerate(self._sources)]
        heads = [head for part in parts for head in part.heads]
        return Members(
            lambda images: [features for part in parts for features in part.trunk(images)], heads, parts[0].mask_period
        )


def as_ensemble(members: Sequence[Samples]) -> Samples:
    return members[0] if len(members) == 1 else EnsembleSamples(members)
