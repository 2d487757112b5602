"""What a pass of a user's model shows: which dropout calls are meant, and whether the output is probabilities."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling.dropout import DropoutOff, drawing
from vision_uq.sampling.foreign import ForeignModel, untouched
from vision_uq.sampling.interception import Call, SeenCall

aten = torch.ops.aten
_ACTIVATIONS = {aten._softmax, aten.softmax, aten.sigmoid, aten.sigmoid_, aten.hardsigmoid, aten.exp, aten.exp_}


@dataclass(frozen=True)
class Probe:
    """`training_rates` are those of the calls that drop nothing in evaluation mode. One that never drops has 0."""

    training_rates: Mapping[Call, float]
    meets_dropout: bool
    gives_probabilities: bool
    lies_in_unit_range: bool

    def check_activation(self, activation: str) -> None:
        """It is an error to take probabilities for logits, or logits for probabilities."""
        if activation != "none" and self.gives_probabilities:
            raise SamplingError(
                f"The network already ends in a softmax or a sigmoid, and activation='{activation}' would apply a "
                "second one. Give activation='none', or take that last layer off."
            )
        if activation == "none" and not self.lies_in_unit_range:
            raise SamplingError(
                "activation='none' is for probabilities, and the network gives values outside 0 to 1. For logits or "
                "their log-softmax, give activation='softmax', or 'sigmoid' for a single channel."
            )


def probe(foreign: ForeignModel, inputs: Sequence[Tensor]) -> Probe:
    """Run the model on the first of the images, with nothing dropped."""
    image = [x[:1] for x in inputs]
    with untouched(foreign.model), torch.no_grad(), drawing(draw := DropoutOff()), _Activated() as activated:
        output = foreign(*(x.clone() for x in image))
    in_range = _in_unit_range(output)
    doubtful = {call: seen for call, seen in foreign.observed.calls.items() if not seen.is_on}
    rates = _rates_in_training(foreign, image, doubtful)
    # The pass took each doubtful call that was given a rate for one that drops.
    certain_sites = len(draw.sites) - sum(seen.p > 0 for seen in doubtful.values())
    meets_dropout = certain_sites > 0 or any(rates.values())
    return Probe(rates, meets_dropout, in_range and output in activated.tensors, in_range)


def _rates_in_training(
    foreign: ForeignModel, image: Sequence[Tensor], calls: dict[Call, SeenCall]
) -> dict[Call, float]:
    """In evaluation mode, `training=self.training` looks like `training=False`, and attention is given a rate of 0.

    Training mode shows what is meant. The flag may be handed down from an outer module. But in training mode, outer
    modules are also the likeliest to fail for lack of targets, or to skip layers at random. So a second attempt
    switches only the innermost modules of the calls that the first did not reach.
    """
    rates: dict[Call, float] = {}
    unreached = calls
    failures = 0
    for depth in (None, 1):
        if not unreached:
            break
        observed = foreign.observed.calls
        observed.clear()
        try:
            _pass_in_training(foreign, image, {x for seen in unreached.values() for x in seen.callers[:depth]})
        except Exception:  # the user's code may fail in any way
            failures += 1
        rates |= {call: seen.p if seen.is_on else 0.0 for call, seen in observed.items() if call in unreached}
        unreached = {call: seen for call, seen in unreached.items() if call not in rates}
    if failures == 2 and (unknown := [call for call, seen in unreached.items() if seen.p and call.places]):
        raise SamplingError(
            f"The dropout call at {unknown[0].where} has training=False, and the model does not run in training mode, "
            "so there is no telling whether it is meant to be sampled. Use an nn.Dropout layer there, or remove the "
            "call."
        )
    return rates | dict.fromkeys(unreached, 0.0)


def _pass_in_training(foreign: ForeignModel, image: Sequence[Tensor], modules: Collection[nn.Module]) -> None:
    """It runs on copies of the weights, and whatever else these modules note in training is undone."""
    weights = {name: x.detach().clone() for name, x in foreign.named_parameters()}
    gpus = [image[0].device] if image[0].is_cuda else []
    with untouched(foreign.model), torch.no_grad(), drawing(DropoutOff()), torch.random.fork_rng(gpus):
        attributes = {module: dict(vars(module)) for module in modules}
        try:
            for module in modules:
                module.training = True
            torch.func.functional_call(foreign, weights, tuple(x.clone() for x in image))
        finally:
            for module, own in attributes.items():
                vars(module).update(own)


def _in_unit_range(x: Tensor) -> bool:
    """Up to the rounding of 16 bits, and the overshoot of bicubic scaling. A tensor without data passes."""
    return x.untyped_storage().device.type == "meta" or not bool(((x < -0.1) | (x > 1.1)).any())


class _Activated(TorchDispatchMode):
    """Collects the `tensors` that come from softmaxes and sigmoids alone, such as by scaling or averaging them.

    Values cannot tell: an untrained network's logits may well lie between 0 and 1.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tensors = WeakTensorKeyDictionary()

    def __torch_dispatch__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor) and x.ndim and x.is_floating_point()]
        activated = getattr(func, "overloadpacket", None) in _ACTIVATIONS or (
            given and all(x in self.tensors for x in given)
        )
        for x in (x for x in tree_leaves(result) if isinstance(x, Tensor)):
            if activated:
                self.tensors[x] = True
            else:
                self.tensors.pop(x, None)
        return result
