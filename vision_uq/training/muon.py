"""The Muon optimiser (Jordan et al., 2024) for convolutional networks. PyTorch's own takes matrices only."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from vision_uq.runtime.errors import ConfigError

# A quintic that drives every singular value to about 1 in five Newton-Schulz iterations.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
# The root mean square of a typical AdamW update. Matching it lets both use one learning rate (Liu et al., 2025).
_ADAMW_RMS = 0.2
_SQUARES_DECAY = 0.999
_EPSILON = 1e-8


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix (rows, columns) with its singular vectors kept, and its singular values brought to about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / matrix.norm().clamp_min(_EPSILON)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix


class Muon(torch.optim.Optimizer):
    """An optimiser with which a convolutional network learns from scratch in fewer steps than with AdamW.

    Kernels and matrices follow their momentum, made orthogonal. Biases and scales follow AdamW.

    Args:
        params: The parameters, or groups of them, as for any optimiser of PyTorch.
        lr: The learning rate. One that suits AdamW suits Muon too.
        weight_decay: As for AdamW: each step shrinks the weights by the share `lr * weight_decay`.
        momentum: From 0 to below 1.

    Raises:
        ConfigError: If a setting is out of range.

    Example:
        ```python
        optimiser = vision_uq.Muon(net.parameters(), lr=3e-3, weight_decay=0.1)
        ```
    """

    def __init__(self, params: ParamsT, lr: float = 1e-3, weight_decay: float = 0.0, momentum: float = 0.9) -> None:
        if not (lr >= 0 and weight_decay >= 0 and 0 <= momentum < 1):
            raise ConfigError("Muon's lr and weight_decay cannot be negative, and its momentum is from 0 to below 1.")
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. Return the loss of `closure`, if there is one."""
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, group)
        return loss

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, momentum = self.state[parameter], group["momentum"]
        if not state:
            state["mean"] = torch.zeros_like(parameter)
        state["mean"].lerp_(gradient, 1 - momentum)
        if parameter.ndim > 1:
            direction = _muon_direction(gradient.lerp(state["mean"], momentum))
        else:
            direction = _adam_direction(state, gradient, momentum)
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.sub_(direction, alpha=group["lr"])


def _muon_direction(nesterov_momentum: Tensor) -> Tensor:
    matrix = orthogonalised(nesterov_momentum.flatten(1))
    return (_ADAMW_RMS * max(matrix.shape) ** 0.5 * matrix).reshape(nesterov_momentum.shape)


def _adam_direction(state: dict[str, Any], gradient: Tensor, momentum: float) -> Tensor:
    if "squares" not in state:
        state.update(step=torch.tensor(0), squares=torch.zeros_like(gradient))
    state["step"] += 1
    state["squares"].lerp_(gradient.square(), 1 - _SQUARES_DECAY)
    steps = int(state["step"])
    mean = state["mean"] / (1 - momentum**steps)
    squares = state["squares"] / (1 - _SQUARES_DECAY**steps)
    return mean / (squares.sqrt() + _EPSILON)
