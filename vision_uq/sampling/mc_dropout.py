"""Monte Carlo dropout for any torch model."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

from vision_uq.runtime.devices import choose_precision
from vision_uq.runtime.errors import SamplingError
from vision_uq.runtime.limits import check_samples
from vision_uq.sampling.dropout import Draw, drawing
from vision_uq.sampling.foreign import Arguments, ForeignModel, OutputChoice
from vision_uq.sampling.likelihood import check_positive
from vision_uq.sampling.masks import MaskStore
from vision_uq.sampling.moments import ClassMoments, Moments
from vision_uq.sampling.planning import Plan, make_plan
from vision_uq.sampling.results import Classification, Explanation, Regression
from vision_uq.sampling.sampler import Features, Sampler

PLANS_KEPT = 8


class MCDropout:
    """Samples `model` with its dropout on and all else in evaluation mode. The model stays as it was.

    Whatever no dropout feeds runs once. The first call for an input shape traces the model, which takes seconds.
    Each method's `x` is a tensor, a tuple of positional arguments or a dict of keyword arguments; every tensor in it
    has the batch first, and lies on the model's device.

    `output` picks one tensor from a tuple or dict, by index, key or function. Samples run in chunks that fit
    `memory_budget` (bytes), unless `chunk_size` fixes their number. `precision` is `float32`, `bf16`, `fp16` or `auto`;
    statistics are float32 or better in any case. `compile` passes a traced model through `torch.compile`.
    """

    def __init__(
        self,
        model: nn.Module,
        output: OutputChoice = None,
        *,
        memory_budget: int | None = None,
        chunk_size: int | None = None,
        precision: str = "float32",
        compile: bool = False,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise SamplingError(f"MCDropout takes a torch.nn.Module, not {type(model).__name__}.")
        self.model, self._output, self._precision, self._compile = model, output, precision, compile
        self._memory_budget, self._chunk_size = memory_budget, chunk_size
        self._plans: dict[object, tuple[Plan, Sampler]] = {}

    def classify(
        self,
        x: Any,
        samples: int = 40,
        seed: int = 0,
        activation: str = "softmax",
        class_dim: int = 1,
        tolerance: float | None = None,
    ) -> Classification:
        """Mean probabilities (B, C, ...) and their uncertainty (B, ...).

        The model gives logits of exclusive classes (`activation="softmax"`), logits of independent classes
        (`"sigmoid"`) or probabilities (`"none"`), along `class_dim`. With `tolerance`, an image's sampling stops
        early once every probability's standard error is under it.
        """
        results = []
        for sampler, features in self._trunks(x, samples, apart=tolerance is not None):
            moments = ClassMoments(activation, class_dim)
            sampler.fold(moments, features, samples, seed, tolerance)
            results.append(moments.result())
        return Classification.join(results)

    def regress(
        self,
        x: Any,
        samples: int = 40,
        seed: int = 0,
        noise_precision: float | Tensor | None = None,
        tolerance: float | None = None,
    ) -> Regression:
        """The samples' mean and variance (B, ...), the variance plus `1 / noise_precision` if that is given.

        `tolerance` is as for `classify`, in the output's units.
        """
        if noise_precision is not None:
            check_positive(noise_precision=noise_precision)
        results = []
        for sampler, features in self._trunks(x, samples, apart=tolerance is not None):
            moments = Moments()
            sampler.fold(moments, features, samples, seed, tolerance)
            variance = moments.variance + (0 if noise_precision is None else 1 / noise_precision)
            results.append(Regression(moments.mean, variance, (moments.count,) * len(variance)))
        return Regression.join(results)

    def sample(self, x: Any, samples: int = 40, seed: int = 0) -> Tensor:
        """The raw outputs, (T, B, ...). Unlike the statistics, they take memory in proportion to T."""
        parts = [
            torch.cat(list(sampler.draws(features, samples, seed))) for sampler, features in self._trunks(x, samples)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def stream(self, x: Any, samples: int = 40, seed: int = 0) -> Iterator[Tensor]:
        """The outputs of `sample` in order, a chunk (t, B, ...) at a time, for statistics of your own."""
        draws = [sampler.draws(features, samples, seed) for sampler, features in self._trunks(x, samples)]
        if len(draws) == 1:
            return draws[0]
        # Images that go one by one could have chunks of different sizes, so their samples go one by one too.
        rows = ((row for chunk in chunks for row in chunk.split(1)) for chunks in draws)
        return (torch.cat(parts, dim=1) for parts in zip(*rows, strict=True))

    def draw(self, seed: int = 0) -> Callable[[Any], Tensor]:
        """One network from the posterior, as for Thompson sampling: a function from `x` to the output (B, ...).

        Its masks are those of the first sample of `seed`, for every row and every call. Its weights are the model's
        own, so it follows further training. It gives no gradients.
        """
        return lambda x: self.sample(x, 1, seed)[0]

    def explain(self, x: Any) -> Explanation:
        """What share of the work on `x` is shared between the samples, and what is sampled. Print the result."""
        from torch.utils.flop_counter import FlopCounterMode

        plan, sampler, inputs = self._prepare(x)
        together = len(inputs[0]) if plan.images_together else 1
        draw = Draw(MaskStore(0), 0, range(1), plan.samples_together)
        with torch.compiler.set_stance("force_eager"), torch.no_grad():
            with FlopCounterMode(display=False) as shared:
                features = sampler.trunk(*(tensor[:together] for tensor in inputs))
            with FlopCounterMode(display=False) as sampled, drawing(draw):
                plan.split.head(features)
            chunk = sampler.chunk_size(features)
        shared_flops, sampled_flops = (
            part.get_total_flops() * len(inputs[0]) // together for part in (shared, sampled)
        )
        return Explanation(shared_flops, sampled_flops, len(draw.sites), chunk, plan.traced, plan.note)

    def _trunks(self, x: Any, samples: int, apart: bool = False) -> Iterator[tuple[Sampler, Features]]:
        """The trunk's features of the whole batch, or of one image after another."""
        check_samples(samples)
        plan, sampler, inputs = self._prepare(x)
        size = len(inputs[0]) if plan.images_together and not apart else 1
        for part in zip(*(tensor.split(size) for tensor in inputs), strict=True):
            features = sampler.trunk(*part)
            if self._compile:
                with torch.compiler.set_stance("force_eager"):  # measuring must see each operation
                    sampler.chunk_size(features)
            yield sampler, features

    def _prepare(self, x: Any) -> tuple[Plan, Sampler, list[Tensor]]:
        arguments, inputs = Arguments.split(x)
        # A graph holds for these shapes, these other arguments and these dropout rates.
        rates = tuple(module.p for module in self.model.modules() if isinstance(module, _DropoutNd))
        key = (repr(arguments), rates, *((tensor.shape[1:], tensor.dtype, tensor.device) for tensor in inputs))
        if key not in self._plans:
            precision = choose_precision(self._precision, inputs[0].device)
            plan = make_plan(ForeignModel(self.model, arguments, self._output), inputs, self._compile)
            limits: dict[str, Any] = {"memory_budget": self._memory_budget, "chunk_size": self._chunk_size}
            if len(self._plans) == PLANS_KEPT:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = (
                plan,
                Sampler(plan.split, precision=precision, batch_first=plan.samples_together, **limits),
            )
        return *self._plans[key], inputs
