"""Catching torch's own dropout calls, whatever their `training` flag, and handing them to the draw in progress."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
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


@dataclass
class Observations:
    """The dropout rates that a model used, whether it ran fused attention, and whether Python read tensor values."""

    rates: set[float] = field(default_factory=set)
    fused_attention: bool = False
    read_values: bool = False


class Interceptor(TorchFunctionMode):
    def __init__(self, draw: Draw, observed: Observations) -> None:
        super().__init__()
        self._draw, self._observed = draw, observed

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _KINDS:
            self._observed.fused_attention |= func in _FUSED
            self._observed.read_values |= getattr(func, "__name__", "") in _VALUE_READS
            return func(*args, **kwargs)
        call = dict(zip(("input", "p", "training", "inplace"), args, strict=False)) | kwargs
        x, p = call["input"], float(call["p"])
        if p == 0:
            return x
        self._observed.rates.add(p)
        dropped = self._drop(func, x, p)
        return x.copy_(dropped) if call.get("inplace") or func.__name__.endswith("_") else dropped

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
