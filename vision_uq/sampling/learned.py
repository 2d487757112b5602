"""Dropout that learns its rate: the concrete dropout of Gal, Hron and Kendall (2017)."""

import math
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.runtime.errors import SamplingError
from vision_uq.sampling.dropout import Dropout, is_drawing, mask_shape
from vision_uq.sampling.likelihood import check_positive

# The lower this is, the nearer the masks of training are to 0 or 1, and the noisier the gradient of the rate.
_TEMPERATURE = 0.1
# Rates stay this far from 0 and 1, where the layer would stop being sampled or would drop everything.
_LEAST_RATE = 1e-4
_LARGEST_LOGIT = math.log((1 - _LEAST_RATE) / _LEAST_RATE)


class LearnedDropout(Dropout):
    """Dropout whose rate `p` is a parameter. Train it with `dropout_penalty` in the loss, or the rate falls to 0.

    In training its masks are soft, so that the rate has a gradient. `MCDropout` draws ordinary masks at that rate.

    Args:
        p: The rate to start from, between 0 and 1.
        kind: As for `Dropout`.

    Example:
        ```python
        net = nn.Sequential(nn.Linear(8, 50), nn.ReLU(), vision_uq.LearnedDropout(), nn.Linear(50, 1))
        ```
    """

    def __init__(self, p: float = 0.1, kind: str = "elements") -> None:
        if not 0 < p < 1:
            raise SamplingError(f"A learned dropout rate must start between 0 and 1, not at {p}.")
        super().__init__(p, kind)
        # How many features it drops from, which its first input tells.
        self.features: int | None = None

    @property
    def rate(self) -> Tensor:
        """The rate as a tensor with a gradient."""
        return self._bounded_logit.sigmoid()

    @property
    def p(self) -> float:
        """The present rate."""
        # While a model is traced, its parameters hold no values.
        if not torch.compiler.is_exporting():
            self._last_rate = self._bounded_logit.cpu().sigmoid().item()  # the same on every device
        return self._last_rate

    @p.setter
    def p(self, rate: float) -> None:
        logit = torch.tensor(rate).logit(_LEAST_RATE)
        if hasattr(self, "logit"):
            with torch.no_grad():
                self.logit.copy_(logit)
        else:
            self.logit: nn.Parameter = nn.Parameter(logit)
        self._last_rate = rate

    def forward(self, x: Tensor) -> Tensor:
        is_sequence = x.ndim == 3 and self.kind == "elements"
        self.features = x.shape[-1 if is_sequence or x.ndim == 1 else 1]
        if is_drawing():
            return super().forward(x)
        if not self.training:
            return x
        noise = torch.rand(mask_shape(x, self.kind), device=x.device).logit(1e-7)
        dropped = ((self._bounded_logit + noise) / _TEMPERATURE).sigmoid()
        return x * ((1 - dropped) / (1 - self.rate)).to(x.dtype)

    def train(self, mode: bool = True) -> Self:
        self._note_rate()
        return super().train(mode)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # The weights of a network that had a fixed rate here leave this one as it is.
        state_dict.setdefault(f"{prefix}logit", self.logit)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self._note_rate()

    def _note_rate(self) -> None:
        """For a trace that comes before any other reading of `p`."""
        if not self.logit.is_meta:
            self._last_rate = self.p

    @property
    def _bounded_logit(self) -> Tensor:
        return self.logit.float().clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)


def make_rates_learned(net: nn.Module) -> None:
    """Replace each `Dropout` that drops anything by a `LearnedDropout` that starts from its rate."""
    for parent in list(net.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer) is Dropout and layer.p > 0:
                setattr(parent, name, LearnedDropout(layer.p, layer.kind))


def learned_layers(net: nn.Module) -> dict[str, LearnedDropout]:
    """By their names in `net.named_modules()`."""
    return {name: layer for name, layer in net.named_modules() if isinstance(layer, LearnedDropout)}


def dropout_penalty(net: nn.Module, rows: int, length_scale: float = 0.01) -> Tensor:
    """The term of the loss that keeps learned rates from falling further than the data warrants.

    It is the divergence of the weights' distribution from their prior, for each row of data. A layer with rate p adds
    l² |W|² / (2 (1 - p)) - K H(p), where H is the entropy of one draw and K the number of features that it drops from.
    W is the next weight matrix or kernel in the order of `net.modules()`.

    Args:
        net: A module with `LearnedDropout` layers, which has been run at least once.
        rows: The number of training examples in all, and not in a batch.
        length_scale: l, one over the prior's standard deviation of a weight. With 0, the weights are left to the
            optimiser's own decay.

    Returns:
        A scalar to add to the mean negative log-likelihood, in nats.

    Raises:
        SamplingError: If no `LearnedDropout` in `net` has been run.

    Example:
        ```python
        loss = F.cross_entropy(net(x), y) + vision_uq.dropout_penalty(net, rows=len(train))
        ```
    """
    check_positive(rows=rows)
    if length_scale != 0:
        check_positive(length_scale=length_scale)
    modules = list(net.modules())
    terms = []
    for index, layer in enumerate(modules):
        if isinstance(layer, LearnedDropout) and layer.features:
            rate = layer.rate
            entropy = F.binary_cross_entropy_with_logits(layer._bounded_logit, rate)
            size = _size_of_first_weight(modules[index:]) if length_scale else 0.0
            terms.append(length_scale**2 * size / (2 * (1 - rate)) - layer.features * entropy)
    if not terms:
        raise SamplingError("dropout_penalty needs a network with a LearnedDropout layer, after a forward pass.")
    return torch.stack(terms).sum() / rows


def _size_of_first_weight(modules: list[nn.Module]) -> Tensor | float:
    """The sum of its squares, or 0 where there is none."""
    for module in modules:
        weight = getattr(module, "weight", None)
        if isinstance(weight, Tensor) and weight.ndim > 1:
            return weight.float().square().sum()
    return 0.0
