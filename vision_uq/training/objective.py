"""What each task tells the training loop: its targets, its loss and how to score a validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from vision_uq.data.dataset import Sample
from vision_uq.sampling.sampler import Features


@dataclass(frozen=True)
class Validation:
    """`cost` picks the best weights (lower is better); `figures` are shown and logged."""

    cost: float
    figures: dict[str, float]


class Objective(nn.Module):
    # What `observe` has noted since the last validation.
    observed: Any
    # How often each training frame is drawn in an epoch, (N,). None draws each once.
    repeats: np.ndarray | None = None

    def excerpt(self, inputs: Features, target: np.ndarray, rng: np.random.Generator) -> tuple[Features, np.ndarray]:
        """The part of one view that a training step learns from."""
        return inputs, target

    @staticmethod
    def target(view: Sample) -> np.ndarray:
        """The label of one view, without a batch axis. Labels stay on the host, and the loss moves what it needs."""
        raise NotImplementedError

    def forward(self, outputs: Features, targets: np.ndarray) -> Tensor:
        """The loss, from `Network.training_outputs`."""
        raise NotImplementedError

    def observe(self, outputs: Tensor, targets: np.ndarray) -> None:
        """Note a validation batch, from `Network.head`."""
        raise NotImplementedError

    def validation(self, observed: Sequence[Any]) -> Validation:
        """Score what each process has `observed`, and start afresh."""
        raise NotImplementedError
