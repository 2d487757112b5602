"""Catching torch's own dropout calls, even in evaluation mode, and handing them to the draw in progress."""

import math
import traceback
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd
from torch.overrides import TorchFunctionMode

from vision_uq.sampling.dropout import Draw, DropoutOff

_KINDS: dict[Callable[..., Any], str] = {
    **dict.fromkeys((F.dropout, F.alpha_dropout, torch.dropout, torch.dropout_), "elements"),
    **dict.fromkeys((F.dropout1d, F.dropout2d, F.dropout3d, F.feature_alpha_dropout), "channels"),
    **dict.fromkeys((torch.feature_dropout, torch.feature_dropout_), "channels"),
}
# With this many axes, these functions take the input for one example without a batch axis.
_UNBATCHED_AXES: dict[Callable[..., Any], int] = {F.dropout1d: 2, F.dropout3d: 4}
_SELU_SATURATION = -1.7580993408473766
_FUSED = (F.scaled_dot_product_attention, F.multi_head_attention_forward)
_VALUE_READS = frozenset(
    {"__array__", "__bool__", "__float__", "__index__", "__int__", "allclose", "equal", "item", "numpy", "tolist"}
)


@dataclass(frozen=True)
class Call:
    """A call of a dropout function in a user's code, known again in any pass.

    `places` lead from the call up to the method of the nearest module. `repeat` counts earlier such calls in the pass.
    """

    module: int
    places: tuple[tuple[str, int | None, int | None], ...]
    repeat: int = 0

    @property
    def where(self) -> str:
        file, line, _ = self.places[0]
        return f"{Path(file).name}:{line}"


@dataclass
class Observations:
    """The dropout rates that a model used, whether it ran fused attention, and whether Python read tensor values.

    `callers` has the modules that each call was made in, innermost first. The calls that are `on` had `training=True`.
    """

    rates: set[float] = field(default_factory=set)
    fused_attention: bool = False
    read_values: bool = False
    callers: dict[Call, list[nn.Module]] = field(default_factory=dict)
    on: set[Call] = field(default_factory=set)


class Interceptor(TorchFunctionMode):
    """For one pass. Dropout layers are always sampled, and dropout functions unless their call is `switched_off`."""

    def __init__(self, draw: Draw, observed: Observations, switched_off: Collection[Call]) -> None:
        super().__init__()
        self._draw = draw
        self._observed = observed
        self._switched_off = switched_off
        self._repeats = Counter[Call]()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _KINDS:
            self._observed.fused_attention |= func in _FUSED
            self._observed.read_values |= getattr(func, "__name__", "") in _VALUE_READS
            return func(*args, **kwargs)
        call = dict(zip(("input", "p", "training", "inplace"), args, strict=False)) | kwargs
        x, p = call["input"], float(call["p"])
        if p == 0 or self._is_switched_off(call.get("training", call.get("train"))):
            return x
        self._observed.rates.add(p)
        dropped = self._drop(func, x, p)
        return x.copy_(dropped) if call.get("inplace") or func.__name__.endswith("_") else dropped

    def _is_switched_off(self, training: object) -> bool:
        call, callers = present_call()
        if isinstance(callers[0], _DropoutNd):
            return False
        self._repeats[call] += 1
        call = replace(call, repeat=self._repeats[call] - 1)
        self._observed.callers[call] = callers
        if training:
            self._observed.on.add(call)
        return not training and call in self._switched_off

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
