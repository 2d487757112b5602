"""Choosing the fastest way to sample a foreign model that still gives each image and sample its own result."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vision_uq.runtime.devices import ambient_precision
from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling import rewriting
from vision_uq.sampling.foreign import ForeignModel, reporting_unsampled, untouched
from vision_uq.sampling.graph import GraphSplit
from vision_uq.sampling.sampler import Features, Sampler, Split
from vision_uq.sampling.tracing import trace

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """Whether `model` may get many images in a pass, and many samples. `note` says what stands in the way."""

    model: "GraphSplit | WholeModel"
    images_together: bool
    samples_together: bool
    note: str = ""

    @property
    def traced(self) -> bool:
        return isinstance(self.model, GraphSplit)


class WholeModel:
    """The `Split` of a model that has no graph: everything is head."""

    scaled_to = None

    def __init__(self, foreign: ForeignModel) -> None:
        self._foreign = foreign

    def bind(self, coarse: bool = False) -> Split:
        return self

    def trunk(self, *inputs: Tensor) -> Features:
        return {str(index): x for index, x in enumerate(inputs)}

    def head(self, features: Features) -> Tensor:
        with untouched(self._foreign.model):
            return self._foreign(*(x.clone() for x in features.values()))  # the model may write to its input


def make_plan(foreign: ForeignModel, inputs: Sequence[Tensor], compile: bool, hoist: bool) -> Plan:
    """With `hoist`, convolutions may read other maps than they do in the model's own code."""
    with reporting_unsampled(foreign):
        plan = _best_plan(foreign, inputs, compile, hoist)
    if plan.note:
        logger.warning("%s", plan.note)
    return plan


def _best_plan(foreign: ForeignModel, inputs: Sequence[Tensor], compile: bool, hoist: bool) -> Plan:
    reason = ""
    for any_batch in (True, False):
        try:
            with untouched(foreign.model):
                program = trace(foreign, inputs, any_batch)
            rewriting.fold_batch_norms(program.graph)
            if hoist:
                rewriting.hoist_pointwise_convolutions(program.graph)
            split = GraphSplit(program, foreign, any_batch, compile)
        except SamplingError:
            raise
        except Exception as error:  # tracing runs the user's code, which may fail in any way
            first_line = str(error).strip().partition("\n")[0]
            reason = f"{type(error).__name__}: {first_line[:160]}"
            continue
        note = "" if any_batch else f"The model is sampled one image and one sample at a time ({reason})."
        return Plan(split, any_batch, any_batch, note)
    whole = WholeModel(foreign)
    together = _takes_chunks(whole, foreign, [x[:1] for x in inputs])
    how = "in chunks" if together else "one sample at a time"
    return Plan(whole, False, together, f"The model cannot be traced, so it is sampled whole, {how} ({reason}).")


def _takes_chunks(whole: WholeModel, foreign: ForeignModel, image: Sequence[Tensor]) -> bool:
    """Whether samples can share a pass. They cannot where Python branches on values, which differ between them."""
    features, precision = whole.trunk(*image), ambient_precision(image[0].device)
    foreign.observed.read_values = False
    apart = torch.cat(list(Sampler(whole, precision=precision, batch_first=False).draws(features, 2, seed=0)))
    if foreign.observed.read_values:
        return False
    try:
        together = next(Sampler(whole, precision=precision, chunk_size=2).draws(features, 2, seed=0))
        # A GPU picks its kernels by the batch size, and those in TF32 or 16 bits round differently.
        tolerance = 1e-4 if apart.is_cpu and precision == torch.float32 else 2e-2
        return together.shape == apart.shape and bool((together - apart).abs().max() <= tolerance * apart.abs().max())
    except Exception:  # it ran for one row, so it is written for no more
        return False
