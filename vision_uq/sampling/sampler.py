"""The engine: the trunk once, then the head in chunks of samples that fit a memory budget."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from vision_uq.runtime.devices import computing_in
from vision_uq.runtime.errors import NoDropout, SamplingError
from vision_uq.runtime.limits import check_samples
from vision_uq.sampling.dropout import Draw, DropoutOff, drawing
from vision_uq.sampling.locks import PASSES
from vision_uq.sampling.masks import MaskStore

logger = logging.getLogger(__name__)

Features = dict[str, Tensor]
Result = TypeVar("Result")

MIB = 2**20
# A CPU is fastest on chunks that stay in its cache; a GPU on chunks that keep it busy.
DEFAULT_BUDGET = {"cpu": 128 * MIB, "gpu": 2048 * MIB}
LARGEST_CPU_TENSOR = 7 * MIB
MASK_SHARE, SCRATCH_SHARE = 0.25, 0.2
# A head holds about this many tensors of its largest size at once, statistics included.
LIVE_TENSORS = 6
NO_DROPOUT = (
    "No active dropout feeds the model's output, so all samples would be the same. Add some with "
    "vision_uq.add_dropout(model, after=[...], p=0.2), and train with it."
)


class Split(Protocol):
    """A model cut where dropout starts. Every feature, and the output, has the batch first."""

    @property
    def trunk(self) -> Callable[..., Features]: ...

    @property
    def head(self) -> Callable[[Features], Tensor]: ...


@dataclass(frozen=True)
class Halves:
    """A `Split` from two functions."""

    trunk: Callable[..., Features]
    head: Callable[[Features], Tensor]


@dataclass(frozen=True)
class SamplingOptions:
    """`precision` is `float32`, `bf16`, `fp16` or `auto`.

    `attention` says whether a user's module has its attention dropout sampled. The others are those of `Sampler`.
    """

    precision: str = "float32"
    memory_budget: int | None = None
    chunk_size: int | None = None
    mask_period: int | None = None
    attention: bool = True

    def __post_init__(self) -> None:
        for name, value in (("memory_budget", self.memory_budget), ("chunk_size", self.chunk_size)):
            if value is not None and value < 1:
                raise SamplingError(f"{name} must be positive, not {value}.")

    def sampler(self, model: Split, precision: torch.dtype, batch_first: bool = True) -> "Sampler":
        limits = {"memory_budget": self.memory_budget, "chunk_size": self.chunk_size, "mask_period": self.mask_period}
        return Sampler(model, precision=precision, batch_first=batch_first, **limits)


class Sampler:
    """Samples one split model.

    `memory_budget` is in bytes, for the head's activations and the cached masks. `chunk_size` fixes the number of
    samples in a pass instead. `precision` is the type that the model computes in, through autocast. Without
    `batch_first`, features may have any shape, and the model gets one sample of one image at a time. `mask_period` is
    the `period` of `MaskStore`.
    """

    def __init__(
        self,
        model: Split,
        *,
        memory_budget: int | None = None,
        chunk_size: int | None = None,
        precision: torch.dtype = torch.float32,
        batch_first: bool = True,
        mask_period: int | None = None,
    ) -> None:
        self.model = model
        self.precision = precision
        self._memory_budget = memory_budget
        self._batch_first = batch_first
        self._mask_period = mask_period
        self._fixed_chunk = chunk_size if batch_first else 1
        self._chunks: dict[object, int] = {}
        self._stores: dict[torch.device, MaskStore] = {}

    def of(self, model: Split) -> "Sampler":
        """A sampler of the same model with other weights. The two share their chunk sizes and masks."""
        other = copy.copy(self)
        other.model = model
        return other

    def with_masks(self, store: MaskStore, device: torch.device) -> "Sampler":
        """A sampler of the same model that takes its masks on this device from the `store`."""
        other = copy.copy(self)
        other._stores = {device: store}
        return other

    def trunk(self, *inputs: Tensor) -> Features:
        """Run what no dropout feeds."""
        with self.computing(inputs[0].device):
            return in_parts_that_fit(self.model.trunk, inputs)

    def single_pass(self, features: Features) -> Tensor:
        """The output (B, ...) with dropout off."""
        with self.computing(_any(features).device), drawing(DropoutOff()):
            return in_parts_that_fit(self.model.head, [features]) if self._batch_first else self.model.head(features)

    def draws(self, features: Features, samples: int | range, seed: int) -> Iterator[Tensor]:
        """Yield the outputs of the samples in order, a chunk (t, B, ...) at a time."""
        if not isinstance(samples, range):
            check_samples(samples)
            samples = range(samples)
        while samples:
            chunk = samples[: self.chunk_size(features)]
            try:
                outputs = self._run(features, chunk, seed)
            except torch.OutOfMemoryError:
                if len(chunk) == 1:
                    raise
                self._chunks[_signature(features)] = len(chunk) // 2
                logger.info("Out of memory with %d samples at once; going on with %d.", len(chunk), len(chunk) // 2)
                continue
            yield outputs
            del outputs  # or two chunks would be alive during the next pass
            samples = samples[len(chunk) :]

    def chunk_size(self, features: Features) -> int:
        """Samples in one pass, for features of these shapes. The first call measures one sample."""
        key = _signature(features)
        if key not in self._chunks:
            self._chunks[key] = self._fixed_chunk or self._fit_budget(features)
        return self._chunks[key]

    def scratch_bytes(self, device: torch.device) -> int:
        """The part of the budget that the statistics may take for one tensor."""
        return int(self._budget(device) * SCRATCH_SHARE)

    @contextmanager
    def computing(self, device: torch.device) -> Iterator[None]:
        """No gradients, this sampler's precision, and no trace in another thread."""
        with PASSES.shared(), torch.no_grad(), computing_in(self.precision, device):
            yield

    def _budget(self, device: torch.device) -> int:
        return self._memory_budget or DEFAULT_BUDGET["cpu" if device.type == "cpu" else "gpu"]

    def _fit_budget(self, features: Features) -> int:
        with _LargestTensor() as largest:
            self._run(features, range(1), seed=0, store=MaskStore(0))
        room = self._budget(_any(features).device) * (1 - MASK_SHARE) / LIVE_TENSORS
        if _any(features).is_cpu and not self._memory_budget:
            room = min(room, LARGEST_CPU_TENSOR)
        return max(1, int(room / largest.nbytes))

    def _run(self, features: Features, samples: range, seed: int, store: MaskStore | None = None) -> Tensor:
        device = _any(features).device
        capacity = int(self._budget(device) * MASK_SHARE)
        store = store or self._stores.setdefault(device, MaskStore(capacity, self._mask_period))

        def one_pass(features: Features) -> Tensor:
            with self.computing(device), drawing(draw := Draw(store, seed, samples, self._batch_first)):
                outputs = self.model.head({name: _repeated(x, len(samples)) for name, x in features.items()})
            if not draw.sites:
                raise NoDropout(NO_DROPOUT)
            if outputs.shape[:1] != (len(samples) * len(_any(features)) if self._batch_first else 1,):
                raise SamplingError(f"The model's output {tuple(outputs.shape)} must have the batch as its first axis.")
            return outputs

        # Several samples that do not fit are split by `draws`.
        splittable = len(samples) == 1 and self._batch_first
        outputs = in_parts_that_fit(one_pass, [features]) if splittable else one_pass(features)
        return outputs.unflatten(0, (len(samples), -1))


def in_parts_that_fit(function: Callable[..., Result], arguments: Sequence[Any]) -> Result:
    """Call it on a batch or, if the device runs out of memory, on each half of the batch in turn.

    Every tensor in the arguments and in the result has the batch first.
    """
    try:
        return function(*arguments)
    except torch.OutOfMemoryError:
        middle = len(pytree.tree_leaves(arguments)[0]) // 2
        if not middle:
            raise
    # Only here has the error let go of the failed attempt's tensors.
    halves = (pytree.tree_map(itemgetter(rows), arguments) for rows in (slice(middle), slice(middle, None)))
    return pytree.tree_map(lambda *parts: torch.cat(parts), *(in_parts_that_fit(function, half) for half in halves))


def _any(features: Features) -> Tensor:
    return next(iter(features.values()))


def _signature(features: Features) -> object:
    return tuple((x.shape, x.dtype, x.device) for x in features.values())


def _repeated(x: Tensor, times: int) -> Tensor:
    """`times` copies along the batch; of one image, a view that takes no memory."""
    if times == 1:
        return x
    return x.expand(times, *x.shape[1:]) if len(x) == 1 else torch.cat([x] * times)


class _LargestTensor(TorchFunctionMode):
    """Notes the size of the largest new tensor that the block computes."""

    nbytes = 1

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result._base is None:
            self.nbytes = max(self.nbytes, result.numel() * result.element_size())
        return result
