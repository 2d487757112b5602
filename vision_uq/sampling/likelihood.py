"""A dropout regressor as a probability model: its noise precision, and how likely it finds the truth.

After Gal and Ghahramani, "Dropout as a Bayesian Approximation" (2016).
"""

import math

import torch
from torch import Tensor

from vision_uq.runtime.errors import SamplingError


def precision_from_weight_decay(
    weight_decay: float | Tensor, rows: int, dropout: float | Tensor, length_scale: float = 0.01
) -> float | Tensor:
    """The noise precision tau = l^2 (1 - p) / (2 N lambda), in 1 / (unit of the training targets)^2.

    `weight_decay` is lambda in the loss `mean(error^2) / 2 + lambda * sum(weights^2)`, over N = `rows` training rows.
    With `MSELoss` on one output, the `weight_decay` of torch's SGD or Adam is 4 lambda. AdamW's has no such meaning.
    `dropout` is p, the rate of dropping, and `length_scale` is l, the prior's. Tensors broadcast.
    """
    check_positive(weight_decay=weight_decay)
    return _product(rows, dropout, length_scale) / weight_decay


def weight_decay_from_precision(
    noise_precision: float | Tensor, rows: int, dropout: float | Tensor, length_scale: float = 0.01
) -> float | Tensor:
    """The inverse of `precision_from_weight_decay`, which explains the terms."""
    check_positive(noise_precision=noise_precision)
    return _product(rows, dropout, length_scale) / noise_precision


def predictive_log_likelihood(samples: Tensor, targets: Tensor, noise_precision: float | Tensor) -> Tensor:
    """The log density of each of `targets` (B, ...) under equal Gaussians around `samples` (T, B, ...), in nats.

    Every element is scored by itself, so the result is (B, ...). `noise_precision` is 1 / the Gaussians' variance, in
    the targets' units, and broadcasts to their shape.
    """
    check_positive(noise_precision=noise_precision)
    if samples.shape[1:] != targets.shape or not samples.ndim or not len(samples):
        raise SamplingError(f"Samples {tuple(samples.shape)} must be (T, ...) for targets {tuple(targets.shape)}.")
    errors = samples.to(torch.promote_types(samples.dtype, torch.float32)) - targets
    precision = torch.as_tensor(noise_precision).to(errors)
    try:
        precision = precision.expand_as(targets)
    except RuntimeError:
        shapes = f"{tuple(precision.shape)} does not broadcast to the targets' {tuple(targets.shape)}"
        raise SamplingError(f"noise_precision's shape {shapes}.") from None
    mixture = torch.logsumexp(errors.square() * (-precision / 2), dim=0) - math.log(len(samples))
    return mixture + (precision / math.tau).log() / 2


def check_positive(**values: float | Tensor) -> None:
    for name, value in values.items():
        if not torch.as_tensor(value).gt(0).all():
            raise SamplingError(f"{name} must be positive, not {value}.")


def _product(rows: int, dropout: float | Tensor, length_scale: float) -> float | Tensor:
    """Of the precision and the weight decay."""
    check_positive(rows=rows, length_scale=length_scale)
    if not ((rate := torch.as_tensor(dropout)).ge(0) & rate.lt(1)).all():
        raise SamplingError(f"A dropout rate must be at least 0 and under 1, not {dropout}.")
    return length_scale**2 * (1 - dropout) / (2 * rows)
