"""A user's own module as a source of samples."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.core.sources import EnsembleSource, Members, SampleSource
from vision_uq.encoders.histograms import histogram_descriptor
from vision_uq.runtime.devices import choose_precision, computing_in
from vision_uq.runtime.errors import ConfigError, NoDropout, SamplingError
from vision_uq.sampling.dropout import DropoutOff, drawing
from vision_uq.sampling.fingerprint import model_fingerprint
from vision_uq.sampling.foreign import Arguments, ForeignModel, OutputChoice
from vision_uq.sampling.locks import PASSES
from vision_uq.sampling.planner import Planner, Prepared
from vision_uq.sampling.planning import WholeModel
from vision_uq.sampling.probing import Probe, probe
from vision_uq.sampling.sampler import Features, Halves, Sampler, SamplingOptions, Split
from vision_uq.sampling.samples import EMBEDDING, DropoutSamples, OnePass, Samples, as_one_batch

Modules = nn.Module | Sequence[nn.Module]
_OUTPUT, _THUMBNAIL, _THUMBNAIL_SIZE = "whole output", "thumbnail", (12, 16)


@dataclass(frozen=True)
class WrappedSettings:
    """What a model file says of a user's module, whose code it does not hold."""

    architecture: str = "wrapped"
    members: int = 1
    # The index or key that picks from the module's outputs, or that a function did, which has to be given again.
    output: int | str | None = None
    output_is_function: bool = False
    # Segmentation: softmax, sigmoid or none.
    activation: str | None = None
    # Dropout masks repeat after this many elements, so that an ONNX file can hold those for photos of any size.
    mask_period: int | None = None
    # Whether dropout inside attention is sampled. A calibration holds only for the dropout that it was fitted with.
    samples_attention: bool = True

    @classmethod
    def of(cls, net: Modules, output: OutputChoice, activation: str | None = None) -> "WrappedSettings":
        key = None if callable(output) else output
        return cls(cls.architecture, len(_as_list(net)), key, callable(output), activation)


@dataclass(frozen=True)
class Adapter:
    """`convert` checks a module's output and brings it into the task's form.

    If it `commutes` with bilinear scaling, a module's last scaling is left to the statistics, which do it for less.
    `activation` says what the module's output must be, if it is classes. `embedder` gives a context for a pass on some
    images, which afterwards has their `embedding`.
    """

    convert: Callable[[Tensor], Tensor]
    commutes: bool = False
    activation: str | None = None
    embedder: Callable[[Tensor], Any] = nullcontext


class ModuleSource:
    """Dropout is sampled as by `MCDropout`, and a module without any gives one pass. It keeps its modes and buffers."""

    def __init__(self, module: nn.Module, output: OutputChoice, adapter: Adapter, options: SamplingOptions) -> None:
        self.module = module
        self._output = output
        self._adapter = adapter
        self._options = options
        # An embedding is a map that one of the module's convolutions reads, so those must stay where they are.
        self._planner = Planner(module, output, options, hoist=False)
        self._probed: tuple[Hashable, Probe] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_probed": None}

    def on(self, device: torch.device, options: SamplingOptions) -> "ModuleSource":
        options = replace(options, mask_period=self._options.mask_period, attention=self._options.attention)
        return ModuleSource(self.module.to(device), self._output, self._adapter, options)

    def start(self, images: Tensor, embed: bool = False) -> Samples:
        with _naming_the_size(images):
            whole, prepared = self._whole(images), self._plan(images)
            if prepared is None:
                split = Halves(partial(self._whole_pass, whole, embed), itemgetter(_OUTPUT))
                sampler = Sampler(split, precision=choose_precision(self._options.precision, images.device))
                return OnePass(sampler, sampler.trunk(images))
            sampler = prepared.sampler(self._adapter.commutes and prepared.plan.model.scaled_to == images.shape[2:])
            sampler = sampler.of(self._embedding(self._adapted(sampler.model), embed))
            return as_one_batch([DropoutSamples(sampler, sampler.trunk(*part)) for part in prepared.parts([images])])

    def describe(self, features: Features) -> Tensor:
        """The module's own features are unknown, so histograms of the photo stand in."""
        return histogram_descriptor(features[_THUMBNAIL])

    def members(self, images: Tensor, embed: bool = False) -> Members:
        split = self._embedding(self._whole(images), embed)
        return Members(lambda images: [split.trunk(images)], [split.head], self._options.mask_period)

    def _whole(self, images: Tensor) -> Split:
        """The module in one piece. It is probed first, if it has changed."""
        foreign = ForeignModel(self.module, Arguments.split(images)[0], self._output, self._options.attention)
        with PASSES.shared():
            if self._probed is None or self._probed[0] != model_fingerprint(self.module):
                with computing_in(torch.float32, images.device):
                    found = probe(foreign, [images.to(self._dtype())])
                if self._adapter.activation:
                    found.check_activation(self._adapter.activation)
                self._probed = model_fingerprint(self.module), found
        foreign.training_rates = self._probed[1].training_rates
        return self._adapted(WholeModel(foreign))

    def _plan(self, images: Tensor) -> Prepared | None:
        """None if no dropout feeds the output."""
        assert self._probed
        state, found = self._probed
        try:
            with computing_in(torch.float32, images.device):  # an autocast of the caller's is no setting of the model
                return self._planner.prepare(images[:1].to(self._dtype()))[0] if found.meets_dropout else None
        except NoDropout:
            self._probed = state, replace(found, meets_dropout=False)
            return None

    def _embedding(self, split: Split, embed: bool) -> Split:
        """The map that it is made of may lie behind a dropout, so an embedding costs one more pass of the head."""

        def trunk(images: Tensor) -> Features:
            return {name: x for name, x in self._whole_pass(split, True, images).items() if name != _OUTPUT}

        return Halves(trunk, split.head) if embed else split

    def _whole_pass(self, split: Split, embed: bool, images: Tensor) -> Features:
        """The trunk's features, and the output with dropout off."""
        with drawing(DropoutOff()), self._adapter.embedder(images) if embed else nullcontext() as embedder:
            features = split.trunk(images)
            features = features | {_OUTPUT: split.head(features)}
        return features | ({EMBEDDING: embedder.embedding} if embedder else {})

    def _adapted(self, split: Split) -> Split:
        def trunk(images: Tensor) -> Features:
            thumbnail = F.interpolate(images.float(), _THUMBNAIL_SIZE, mode="bilinear")
            return split.trunk(images.to(self._dtype())) | {_THUMBNAIL: thumbnail}

        def head(features: Features) -> Tensor:
            own = {name: x for name, x in features.items() if name not in (_THUMBNAIL, EMBEDDING)}
            return self._adapter.convert(split.head(own))

        return Halves(trunk, head)

    def _dtype(self) -> torch.dtype:
        return next((x.dtype for x in self.module.parameters() if x.is_floating_point()), torch.float32)


def wrapped_source(
    net: Modules | None, settings: WrappedSettings, output: OutputChoice, adapter: Adapter
) -> SampleSource:
    """Of one module or an ensemble. An `output` replaces that of the settings."""
    if net is None:
        raise ConfigError(
            "This model wraps your own network, and its file holds no code. Give the network, as "
            "load(path, module=net) or to a command as module=package.file:function."
        )
    modules = _as_list(net)
    if len(modules) != settings.members:
        raise ConfigError(f"The model was saved from {settings.members} module(s), and {len(modules)} are given.")
    if settings.output_is_function and output is None:
        raise ConfigError(
            "The model was wrapped with a function as output=, which a file cannot hold. Give it again, as "
            "load(path, module=net, output=function). For commands, wrap with an index or a key instead."
        )
    options = SamplingOptions(mask_period=settings.mask_period, attention=settings.samples_attention)
    sources = [ModuleSource(x, settings.output if output is None else output, adapter, options) for x in modules]
    return sources[0] if len(sources) == 1 else EnsembleSource(sources)


def device_of(module: nn.Module) -> torch.device:
    return next((x.device for x in chain(module.parameters(), module.buffers())), torch.device("cpu"))


def _as_list(net: Modules) -> list[nn.Module]:
    modules = list(net) if isinstance(net, list | tuple | nn.ModuleList) else [net]
    if not (modules and all(isinstance(module, nn.Module) for module in modules)):
        raise ConfigError(f"Expected a torch.nn.Module, or a list of them as an ensemble, not {type(net).__name__}.")
    if len({*map(id, modules)}) < len(modules):
        raise ConfigError("The ensemble holds one module twice. Build each member anew.")
    return modules  # type: ignore[return-value]


@contextmanager
def _naming_the_size(images: Tensor) -> Iterator[None]:
    """Many networks take one size only, or multiples of their stride."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise SamplingError(
            f"The network fails on an input of {tuple(images.shape)}: {cause} If it needs another size, wrap it with "
            "size=(height, width). If it takes grey photos, give one mean and one std, and for RGB three of each."
        ) from error
