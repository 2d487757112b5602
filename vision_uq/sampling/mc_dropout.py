"""Monte Carlo dropout for any torch model."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from vision_uq.runtime.errors import SamplingError
from vision_uq.runtime.limits import check_samples
from vision_uq.sampling.dropout import Draw, drawing
from vision_uq.sampling.foreign import OutputChoice
from vision_uq.sampling.layers import SomeSites, sites_by_module
from vision_uq.sampling.likelihood import check_positive
from vision_uq.sampling.locks import PASSES
from vision_uq.sampling.masks import MaskStore
from vision_uq.sampling.moments import ClassMoments, Moments
from vision_uq.sampling.planner import Planner, Prepared
from vision_uq.sampling.results import Classification, Explanation, Regression
from vision_uq.sampling.sampler import SamplingOptions
from vision_uq.sampling.samples import DropoutSamples, as_one_batch
from vision_uq.sampling.statistics import check_activation


class MCDropout:
    """Samples `model` with its dropout on and all else in evaluation mode. The model stays as it was.

    Whatever no dropout feeds runs once. The first call for an input shape traces the model, which takes seconds, and so
    does the first after a change to the model other than to its weights' values. Threads may share one `MCDropout`.
    Each method's `x` is a tensor, a tuple of positional arguments or a dict of keyword arguments; every tensor in it
    has the batch first, and lies on the model's device.

    Args:
        model: Any module with dropout.
        output: An index, a key or a function that picks one tensor from a tuple or dict. Without it, `logits`
            (transformers) or `out` (torchvision) is taken.
        memory_budget: Samples run in chunks that fit this many bytes.
        chunk_size: A fixed number of samples in a chunk, in place of the budget.
        precision: `float32`, `bf16`, `fp16` or `auto`. `float32` follows an autocast around the call. Statistics are
            float32 or better in any case.
        compile: Pass a traced model through `torch.compile`.

    Example:
        ```python
        result = vision_uq.MCDropout(net).classify(images, samples=40)
        unsure = result.mutual_information > 0.1
        ```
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
        self.model = model
        self._compile = compile
        self._planner = Planner(model, output, SamplingOptions(precision, memory_budget, chunk_size), compile)

    def classify(
        self,
        x: Any,
        samples: int = 40,
        seed: int = 0,
        activation: str = "softmax",
        class_dim: int = 1,
        tolerance: float | None = None,
    ) -> Classification:
        """Sample a classifier or a segmenter.

        Args:
            x: The model's input.
            samples: The number of passes with dropout on.
            seed: It decides the dropout masks, so the same seed gives the same result.
            activation: `softmax` if the model gives logits of exclusive classes, `sigmoid` if it gives logits of
                independent classes, and `none` if it gives probabilities.
            class_dim: The output's axis of classes.
            tolerance: Stop an image's sampling early, once the standard error of every probability is under this.

        Returns:
            The mean probabilities (B, C, ...) and their uncertainty (B, ...).

        Raises:
            SamplingError: If no dropout feeds the output, or if `activation` does not suit the model's last layer.
        """
        check_samples(samples)
        check_activation(activation)
        prepared, inputs = self._planner.prepare(x)
        prepared.probe.check_activation(activation)
        results = []
        # The statistics scale the logits up a band at a time, which is far cheaper than the model's doing so.
        size = prepared.plan.model.scaled_to if class_dim == 1 else None
        for part in self._start(prepared, inputs, coarse=bool(size), apart=tolerance is not None):
            moments = ClassMoments(activation, class_dim, size, part.scratch_bytes)
            part.fold([moments], samples, seed, tolerance)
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
        """Sample a regressor.

        Args:
            x: The model's input.
            samples: As for `classify`.
            seed: As for `classify`.
            noise_precision: One over the variance of the observation noise, which is added to that of the samples.
            tolerance: As for `classify`, in the output's units.

        Returns:
            The mean and the variance, shaped like the model's output.
        """
        if noise_precision is not None:
            check_positive(noise_precision=noise_precision)
        check_samples(samples)
        results = []
        for part in self._start(*self._planner.prepare(x), apart=tolerance is not None):
            moments = Moments()
            part.fold([moments], samples, seed, tolerance)
            variance = moments.variance + (0 if noise_precision is None else 1 / noise_precision)
            results.append(Regression(moments.mean, variance, (moments.count,) * len(variance)))
        return Regression.join(results)

    def sample(self, x: Any, samples: int = 40, seed: int = 0) -> Tensor:
        """The raw outputs, (T, B, ...). Unlike the statistics, they take memory in proportion to T."""
        return torch.cat(list(self.stream(x, samples, seed)))

    def stream(self, x: Any, samples: int = 40, seed: int = 0) -> Iterator[Tensor]:
        """The outputs of `sample` in order, a chunk (t, B, ...) at a time, for statistics of your own."""
        check_samples(samples)
        return as_one_batch(list(self._start(*self._planner.prepare(x)))).draws(range(samples), seed)

    def draw(self, seed: int = 0) -> Callable[[Any], Tensor]:
        """One network from the posterior, as for Thompson sampling: a function from `x` to the output (B, ...).

        Its masks are those of the first sample of `seed`, for every row and every call. Its weights are the model's
        own, so it follows further training. It gives no gradients.
        """
        return lambda x: self.sample(x, 1, seed)[0]

    def variance_by_layer(self, x: Any, samples: int = 40, seed: int = 0) -> dict[str, float]:
        """Which layers the model's doubt about `x` comes from.

        Each module that drops anything is sampled in turn, with all other dropout off, so it costs `samples` passes for
        each. The variance is that of the model's raw output, summed over its elements and over the batch.

        Args:
            x: The model's input.
            samples: The number of passes for each module, at least 2.
            seed: As for `classify`.

        Returns:
            Each module's share of the sum of these variances, by its name in `named_modules()` and in the order in
            which they run. A call of `F.dropout` counts under the module that makes it.

        Example:
            ```python
            shares = vision_uq.MCDropout(net).variance_by_layer(x)
            suspect = max(shares, key=shares.get)
            ```
        """
        check_samples(samples)
        if samples < 2:
            raise SamplingError("A variance needs at least 2 samples.")
        prepared, inputs = self._planner.prepare(x)
        sampler = prepared.sampler()
        with sampler.computing(inputs[0].device):
            sites = sites_by_module(prepared.foreign, inputs)
        variances = dict.fromkeys(sites, 0.0)
        for part in prepared.parts(inputs):
            features = sampler.trunk(*part)
            for name, active in sites.items():
                moments = Moments()
                alone = sampler.with_masks(SomeSites(active), inputs[0].device)
                DropoutSamples(alone, features).fold([moments], samples, seed)
                variances[name] += moments.variance.sum().item()
        total = sum(variances.values())
        return {name: variance / total if total else 0.0 for name, variance in variances.items()}

    def explain(self, x: Any) -> Explanation:
        """What share of the work on `x` is shared between the samples, and what is sampled. Print the result."""
        from torch.utils.flop_counter import FlopCounterMode

        prepared, inputs = self._planner.prepare(x)
        plan = prepared.plan
        sampler = prepared.sampler()
        part = prepared.parts(inputs)[0]
        draw = Draw(MaskStore(0), 0, range(1), plan.samples_together)
        # The counter follows modules by gradient hooks, which inference mode refuses.
        with PASSES.exclusive(), torch.compiler.set_stance("force_eager"), torch.inference_mode(False), torch.no_grad():
            with FlopCounterMode(display=False) as shared:
                features = sampler.trunk(*(tensor.clone() for tensor in part))
            with FlopCounterMode(display=False) as sampled, drawing(draw):
                sampler.model.head(features)
            chunk = sampler.chunk_size(features)
        shared_flops, sampled_flops = (
            half.get_total_flops() * len(inputs[0]) // len(part[0]) for half in (shared, sampled)
        )
        return Explanation(shared_flops, sampled_flops, len(draw.sites), chunk, plan.traced, plan.note)

    def _start(
        self, prepared: Prepared, inputs: list[Tensor], coarse: bool = False, apart: bool = False
    ) -> Iterator[DropoutSamples]:
        """Run the trunk on the whole batch, or on one image after another."""
        sampler = prepared.sampler(coarse)
        for part in prepared.parts(inputs, apart):
            features = sampler.trunk(*part)
            if self._compile:  # measuring must see each operation, and the stance is the whole process's
                with PASSES.exclusive(), torch.compiler.set_stance("force_eager"):
                    sampler.chunk_size(features)
            yield DropoutSamples(sampler, features)
