"""What `MCDropout` returns. Tensors stay on the model's device."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from statistics import NormalDist
from typing import Self

import torch
from torch import Tensor

from vision_uq.runtime.errors import SamplingError


class _Sampled:
    samples_per_image: tuple[int, ...]

    @property
    def samples(self) -> int:
        """The number of samples drawn; after early stopping, the most that any image took."""
        return max(self.samples_per_image)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """One result from those of consecutive images."""
        if len(parts) == 1:
            return parts[0]
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))  # type: ignore[arg-type]
        return cls(*(torch.cat(column) if isinstance(column[0], Tensor) else sum(column, ()) for column in columns))


@dataclass(frozen=True, eq=False)
class Classification(_Sampled):
    """`probabilities` (B, C, ...) is the samples' mean. The other maps are (B, ...), without the class axis.

    `entropy`, of the mean, is the total uncertainty and `mutual_information` the model's share of it, both in nats.
    `variance` is that of the probabilities, divided by T and averaged over classes.
    """

    probabilities: Tensor
    entropy: Tensor
    mutual_information: Tensor
    variance: Tensor
    samples_per_image: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Regression(_Sampled):
    """`mean` and `variance` (divided by T, plus any observation noise) have the shape of the model's output."""

    mean: Tensor
    variance: Tensor
    samples_per_image: tuple[int, ...]

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        """The lower and upper ends, shaped like `mean`, of the central `level` of a Gaussian with these moments.

        Without a `noise_precision` it is for the function and not for new readings. It is not calibrated.
        """
        if not 0 < level < 1:
            raise SamplingError(f"level must be between 0 and 1, such as 0.95, not {level}.")
        half = NormalDist().inv_cdf((1 + level) / 2) * self.variance.sqrt()
        return self.mean - half, self.mean + half


@dataclass(frozen=True)
class Explanation:
    """How a model is sampled. Work is counted in the floating-point operations of convolutions and matrix products.

    `shared_flops` are spent once for the input, and `sampled_flops` for every sample. `note` says why a model is not
    split or not batched, if it is not.
    """

    shared_flops: int
    sampled_flops: int
    dropout_sites: int
    chunk_size: int
    traced: bool
    note: str

    @property
    def shared(self) -> float:
        """The share of one ordinary pass that runs once."""
        return self.shared_flops / max(1, self.shared_flops + self.sampled_flops)

    @property
    def sampled(self) -> float:
        return 1 - self.shared

    def cost(self, samples: int = 40) -> float:
        """The arithmetic of `samples` samples, in ordinary passes."""
        return self.shared + samples * self.sampled

    def __str__(self) -> str:
        return (
            f"{self.shared:.1%} of the work is shared and {self.sampled:.1%} is sampled, so 40 samples take the "
            f"arithmetic of {self.cost():.1f} passes. Dropout sites: {self.dropout_sites}. "
            f"Samples in a chunk: up to {self.chunk_size}. {self.note}"
        ).rstrip()
