"""Catching torch's own dropout calls, even in evaluation mode, and handing them to the draw in progress."""

import math
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd
from torch.overrides import TorchFunctionMode

from vision_uq.sampling.attention import ATTENTION_PARAMETERS, dot_product_attention, multi_head_attention
from vision_uq.sampling.dropout import Draw, DropoutOff

_KINDS: dict[Callable[..., Any], str] = {
    **dict.fromkeys((F.dropout, F.alpha_dropout, torch.dropout, torch.dropout_), "elements"),
    **dict.fromkeys((F.dropout1d, F.dropout2d, F.dropout3d, F.feature_alpha_dropout), "channels"),
    **dict.fromkeys((torch.feature_dropout, torch.feature_dropout_), "channels"),
}
# With this many axes, these functions take the input for one example without a batch axis.
_UNBATCHED_AXES: dict[Callable[..., Any], int] = {F.dropout1d: 2, F.dropout3d: 4}
_SELU_SATURATION = -1.7580993408473766
_VALUE_READS = frozenset(
    {"__array__", "__bool__", "__float__", "__index__", "__int__", "allclose", "equal", "item", "numpy", "tolist"}
)


@dataclass(frozen=True)
class Call:
    """A call of a dropout or attention function in a user's code, known again in any pass.

    `places` lead from the call up to the method of the nearest module. `repeat` counts earlier such calls in the pass.
    """

    module: int
    places: tuple[tuple[str, int | None, int | None], ...]
    repeat: int = 0

    @property
    def where(self) -> str:
        file, line, _ = self.places[0]
        return f"{Path(file).name}:{line}"


@dataclass(frozen=True)
class SeenCall:
    """The modules that a call was made in, innermost first, and the rate and the flag that it was given."""

    callers: list[nn.Module]
    p: float
    training: bool

    @property
    def is_on(self) -> bool:
        """Whether torch itself would drop anything."""
        return self.training and self.p > 0


@dataclass
class Observations:
    """The calls that a model made outside its dropout layers, and whether Python read the values of a tensor.

    `sampled` has the rates at which those calls were sampled, for every module that they were made in.
    """

    calls: dict[Call, SeenCall] = field(default_factory=dict)
    sampled: defaultdict[nn.Module, set[float]] = field(default_factory=lambda: defaultdict(set))
    read_values: bool = False


class Interceptor(TorchFunctionMode):
    """For one pass. Dropout layers are always sampled, and other calls as `training_rates` says that they train.

    A call that is not listed there is sampled at the rate that it is given. Without `attention`, torch's attention
    functions run as they are, and so does a call that is given a rate of 0, as attention layers do outside training.
    """

    def __init__(
        self, draw: Draw, observed: Observations, training_rates: Mapping[Call, float], attention: bool
    ) -> None:
        super().__init__()
        self._draw = draw
        self._observed = observed
        self._training_rates = training_rates
        self._attention = attention
        self._repeats = Counter[Call]()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _KINDS:
            return self._dropout(func, dict(zip(("input", "p", "training", "inplace"), args, strict=False)) | kwargs)
        if func in ATTENTION_PARAMETERS and self._attention:
            given = dict(zip(ATTENTION_PARAMETERS[func], args, strict=False)) | kwargs
            if p := self._rate(float(given.get("dropout_p", 0)), given.get("training", True)):
                attend = dot_product_attention if func is F.scaled_dot_product_attention else multi_head_attention
                return attend(given, partial(self._draw.drop, p=p, kind="elements"))
        self._observed.read_values |= getattr(func, "__name__", "") in _VALUE_READS
        return func(*args, **kwargs)

    def _dropout(self, func: Callable[..., Any], given: dict[str, Any]) -> Tensor:
        x = given["input"]
        p = float(given["p"])
        if p or self._attention:
            p = self._rate(p, bool(given.get("training", given.get("train"))))
        if not p:
            return x
        dropped = self._drop(func, x, p)
        return x.copy_(dropped) if given.get("inplace") or func.__name__.endswith("_") else dropped

    def _rate(self, p: float, training: bool) -> float:
        """The rate at which to sample the call on the stack, which was given these arguments."""
        call, callers = present_call()
        if isinstance(callers[0], _DropoutNd):
            return p
        self._repeats[call] += 1
        call = replace(call, repeat=self._repeats[call] - 1)
        seen = self._observed.calls[call] = SeenCall(callers, p, training)
        in_training = p if seen.is_on else self._training_rates.get(call, p)
        rate = (p or in_training) if in_training else 0.0
        for module in callers:
            self._observed.sampled[module].add(rate)
        return rate

    def _drop(self, func: Callable[..., Any], x: Tensor, p: float) -> Tensor:
        kind = _KINDS[func]
        if isinstance(self._draw, DropoutOff):
            return self._draw.drop(x, p, kind)
        if x.ndim == _UNBATCHED_AXES.get(func):
            return self._draw.drop(x.unsqueeze(0), p, kind).squeeze(0)
        if func not in (F.alpha_dropout, F.feature_alpha_dropout):
            return self._draw.drop(x, p, kind)
        if p == 1:
            return x * 0
        # Dropped units saturate, and an affine map restores mean and variance (Klambauer et al., 2017).
        gain = 1 / math.sqrt((1 - p) * (1 + p * _SELU_SATURATION**2))
        return gain * (1 - p) * (self._draw.drop(x - _SELU_SATURATION, p, kind) + _SELU_SATURATION)


def present_call() -> tuple[Call, list[nn.Module]]:
    """The dropout call on the stack, and the modules that it was made in, innermost first."""
    places, callers = [], list[nn.Module]()
    for frame, _ in traceback.walk_stack(None):
        package = frame.f_globals.get("__name__", "")
        if not (callers or package.startswith(("torch.", __name__))):
            line, _, column, _ = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
            places.append((frame.f_code.co_filename, line, column))
        if isinstance(owner := frame.f_locals.get("self"), nn.Module):
            callers.append(owner)
        if package == "vision_uq.sampling.foreign":
            break
    return Call(id(callers[0]), tuple(places)), callers
