"""What each task tells the training loop: its targets, its loss and how to judge a validation run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from vision_uq.data.dataset import Sample
from vision_uq.sampling.sampler import Features


@dataclass(frozen=True)
class Verdict:
    """`cost` picks the best weights (lower is better); `figures` are shown and logged."""

    cost: float
    figures: dict[str, float]


class Objective(nn.Module):
    # What `observe` has noted since the last verdict, on the CPU.
    observed: Any

    @staticmethod
    def target(view: Sample) -> Tensor:
        """The label of one view, without a batch axis."""
        raise NotImplementedError

    def forward(self, outputs: Features, targets: Tensor) -> Tensor:
        """The loss, from `Network.training_outputs`."""
        raise NotImplementedError

    def observe(self, outputs: Tensor, targets: Tensor) -> None:
        """Note a validation batch, from `Network.head`."""
        raise NotImplementedError

    def verdict(self, observed: Sequence[Any]) -> Verdict:
        """Judge what each process has `observed`, and start afresh."""
        raise NotImplementedError
