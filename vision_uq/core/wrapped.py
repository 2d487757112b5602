"""A user's own module as a source of samples."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.core.embedding import WidestMap, as_embedding
from vision_uq.core.sources import EnsembleSource, Members, SampleSource
from vision_uq.encoders.histograms import histogram_descriptor
from vision_uq.runtime.devices import choose_precision, computing_in
from vision_uq.runtime.errors import ConfigError, NoDropout, SamplingError
from vision_uq.sampling.dropout import DropoutOff, drawing
from vision_uq.sampling.fingerprint import model_fingerprint
from vision_uq.sampling.foreign import Arguments, ForeignModel, OutputChoice, pick_output
from vision_uq.sampling.locks import PASSES
from vision_uq.sampling.planner import Planner, Prepared
from vision_uq.sampling.planning import WholeModel
from vision_uq.sampling.sampler import Features, Halves, Sampler, SamplingOptions, Split
from vision_uq.sampling.samples import EMBEDDING, DropoutSamples, OnePass, Samples, as_one_batch

Modules = nn.Module | Sequence[nn.Module]
# Where torchvision and transformers put a model's main output.
_MAIN_KEYS = ("out", "logits")
_OUTPUT, _THUMBNAIL, _THUMBNAIL_SIZE = "whole output", "thumbnail", (12, 16)


@dataclass(frozen=True)
class WrappedSettings:
    """What a model file says of a user's module, whose code it does not hold."""

    architecture: str = "wrapped"
    members: int = 1
    # The index or key that picks from the module's outputs, or that a function did, which has to be given again.
    output: int | str | None = None
    output_is_function: bool = False
    # Segmentation: softmax, sigmoid or none; and the commonest (height, width) of the calibration frames.
    activation: str | None = None
    usual_size: tuple[int, int] | None = None

    @classmethod
    def of(cls, net: Modules, output: OutputChoice, activation: str | None = None) -> "WrappedSettings":
        key = None if callable(output) else output
        return cls(cls.architecture, len(_as_list(net)), key, callable(output), activation)


@dataclass(frozen=True)
class Adapter:
    """`convert` checks a module's output and brings it into the task's form.

    If it `commutes` with bilinear scaling, a module's last scaling is left to the statistics, which do it for less.
    """

    convert: Callable[[Tensor], Tensor]
    commutes: bool = False


class ModuleSource:
    """Dropout is sampled as by `MCDropout`, and a module without any gives one pass. It keeps its modes and buffers."""

    def __init__(self, module: nn.Module, output: OutputChoice, adapter: Adapter, options: SamplingOptions) -> None:
        self.module, self._output, self._adapter, self._options = module, output, adapter, options
        self._pick = partial(_main_output, output)
        self._planner = Planner(module, self._pick, options)
        self._probed: tuple[Hashable, bool] | None = None

    def on(self, device: torch.device, options: SamplingOptions) -> "ModuleSource":
        return ModuleSource(self.module.to(device), self._output, self._adapter, options)

    def start(self, images: Tensor, embed: bool = False) -> Samples:
        with _naming_the_size(images):
            prepared, sampler = self._sampler(images, embed)
            if prepared is None:
                return OnePass(sampler, sampler.trunk(images))
            return as_one_batch([DropoutSamples(sampler, sampler.trunk(*part)) for part in prepared.parts([images])])

    def describe(self, features: Features) -> Tensor:
        """The module's own features are unknown, so histograms of the photo stand in."""
        return histogram_descriptor(features[_THUMBNAIL])

    def members(self, images: Tensor, embed: bool = False) -> Members:
        split = self._sampler(images, embed)[1].model
        return Members(lambda images: [split.trunk(images)], [split.head])

    def _sampler(self, images: Tensor, embed: bool) -> tuple[Prepared | None, Sampler]:
        """With its plan, unless no dropout feeds the output."""
        whole = WholeModel(ForeignModel(self.module, Arguments.split(images)[0], self._pick))
        plain = Sampler(self._adapted(whole), precision=choose_precision(self._options.precision, images.device))
        with PASSES.shared():
            state, example = model_fingerprint(self.module), images[:1].to(self._dtype())
        if self._probed is None or self._probed[0] != state:
            self._probed = state, plain.has_dropout(plain.trunk(example))
        try:
            with computing_in(torch.float32, images.device):  # an autocast of the caller's is no setting of the model
                prepared = self._planner.prepare(example)[0] if self._probed[1] else None
        except NoDropout:
            self._probed, prepared = (state, False), None
        if prepared is None:
            return None, plain.of(Halves(partial(_whole_pass, plain.model, embed), itemgetter(_OUTPUT)))
        sampler = prepared.sampler(coarse=self._adapter.commutes and prepared.plan.model.scaled_to == images.shape[2:])
        split = self._adapted(sampler.model)
        return prepared, sampler.of(Halves(partial(_embedding_trunk, split), split.head) if embed else split)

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


def _whole_pass(split: Split, embed: bool, images: Tensor) -> Features:
    """The trunk's features, and the output with dropout off."""
    with drawing(DropoutOff()), WidestMap(images) if embed else nullcontext() as widest:
        features = split.trunk(images)
        features = features | {_OUTPUT: split.head(features)}
    return features | ({EMBEDDING: as_embedding([widest.map], images.shape[2:])} if widest else {})


def _embedding_trunk(split: Split, images: Tensor) -> Features:
    """The widest map may lie behind a dropout, so this costs one pass of the head."""
    return {name: x for name, x in _whole_pass(split, True, images).items() if name != _OUTPUT}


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
    sources = [
        ModuleSource(x, settings.output if output is None else output, adapter, SamplingOptions()) for x in modules
    ]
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


def _main_output(choice: OutputChoice, output: Any) -> Tensor:
    if choice is None and isinstance(output, Mapping):
        choice = next((key for key in _MAIN_KEYS if key in output), None)
    return pick_output(choice, output)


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
            "size=(height, width)."
        ) from error
