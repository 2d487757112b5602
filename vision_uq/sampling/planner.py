"""The plans of one foreign model: one for each kind of call, made anew when the model changes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from vision_uq.runtime.devices import ambient_precision, choose_precision, computing_in
from vision_uq.sampling.fingerprint import fingerprint, model_fingerprint
from vision_uq.sampling.foreign import Arguments, ForeignModel, OutputChoice
from vision_uq.sampling.locks import PASSES
from vision_uq.sampling.planning import Plan, make_plan
from vision_uq.sampling.probing import Probe, probe
from vision_uq.sampling.sampler import Sampler, SamplingOptions

PLANS_KEPT = 8


@dataclass(frozen=True)
class Prepared:
    """A plan, with samplers of its head by whether that stops short of the model's last scaling."""

    foreign: ForeignModel
    plan: Plan
    probe: Probe
    samplers: dict[bool, Sampler]

    def sampler(self, coarse: bool = False) -> Sampler:
        """With the model's present weights."""
        with PASSES.shared():
            return self.samplers[coarse].of(self.plan.model.bind(coarse))

    def parts(self, inputs: Sequence[Tensor], apart: bool = False) -> list[tuple[Tensor, ...]]:
        """The inputs of the whole batch, or of one image after another."""
        size = len(inputs[0]) if self.plan.images_together and not apart else 1
        return list(zip(*(tensor.split(size) for tensor in inputs), strict=True))


class Planner:
    """Any number of threads may share one. `compile` and `hoist` are for `make_plan`."""

    def __init__(
        self,
        model: nn.Module,
        output: OutputChoice,
        options: SamplingOptions,
        compile: bool = False,
        hoist: bool = True,
    ) -> None:
        self._model = model
        self._output = output
        self._options = options
        self._compile = compile
        self._hoist = hoist
        # By the call and the model's fingerprint. A model that is not traced runs its own code, and needs none.
        self._prepared: dict[tuple[Hashable, Hashable], Prepared] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own plans, since these hold the original's weights and code."""
        return vars(self) | {"_prepared": {}}

    def prepare(self, x: Any) -> tuple[Prepared, list[Tensor]]:
        """The plan for a tensor or for a tuple or dict of arguments, and the tensors among them."""
        arguments, inputs = Arguments.split(x)
        precision = choose_precision(self._options.precision, inputs[0].device)
        if precision == torch.float32:
            precision = ambient_precision(inputs[0].device)
        kinds = tuple((tensor.shape[1:], tensor.dtype, tensor.device) for tensor in inputs)
        call = (fingerprint(arguments.leaves), repr(arguments.structure), kinds, precision)
        with PASSES.shared():
            prepared = self._find(call)
        if prepared is None:
            with PASSES.exclusive():
                prepared = self._find(call) or self._make(call, arguments, inputs, precision)
        return prepared, inputs

    def _find(self, call: Hashable) -> Prepared | None:
        return self._prepared.get((call, None)) or self._prepared.get((call, model_fingerprint(self._model)))

    def _make(self, call: Hashable, arguments: Arguments, inputs: list[Tensor], precision: torch.dtype) -> Prepared:
        foreign = ForeignModel(self._model, arguments, self._output, self._options.attention)
        with torch.inference_mode(False), computing_in(precision, inputs[0].device):
            probed = probe(foreign, inputs)
            foreign.training_rates = probed.training_rates
            plan = make_plan(foreign, inputs, self._compile, self._hoist)
        unbound = plan.model.bind()
        samplers = {
            coarse: self._options.sampler(unbound, precision, plan.samples_together) for coarse in (False, True)
        }
        if len(self._prepared) == PLANS_KEPT:
            del self._prepared[next(iter(self._prepared))]
        # The fingerprint is taken afterwards, since a model may write to its attributes as it runs.
        state = model_fingerprint(self._model) if plan.traced else None
        prepared = self._prepared[call, state] = Prepared(foreign, plan, probed, samplers)
        return prepared
