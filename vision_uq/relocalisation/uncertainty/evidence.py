"""What a photo's error bars are worked out from, and such evidence beside the errors that it went with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Evidence:
    """For a batch: the samples' covariance `raw` (B, 6, 6), and the photos' `novelty` (B,).

    A geometric model adds its number of `inliers`, their median `depth` and the `viewpoint_change` (B,), and the
    `geometry` (B, 6, 6): the covariance that one pixel of error in each inlier would give.
    """

    raw: Tensor
    novelty: Tensor
    inliers: Tensor | None = None
    depth: Tensor | None = None
    viewpoint_change: Tensor | None = None
    geometry: Tensor | None = None

    def tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in vars(self).items() if x is not None}


@dataclass(frozen=True)
class Trials:
    """Frames that were localised by a model that had not used them: `errors` (N, 6), as `pose_offsets` gives them."""

    errors: Tensor
    evidence: Evidence
    # How many samples each had.
    samples: int

    def __len__(self) -> int:
        return len(self.errors)

    def tensors(self) -> dict[str, Tensor]:
        """All are (N, ...)."""
        return {"errors": self.errors, "samples": torch.full((len(self),), self.samples), **self.evidence.tensors()}

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> "Trials":
        """The reverse of `tensors`."""
        rest = {name: x.double() for name, x in tensors.items()}
        return cls(rest.pop("errors"), samples=int(rest.pop("samples")[0]), evidence=Evidence(**rest))

    @classmethod
    def join(cls, parts: Sequence["Trials"]) -> "Trials | None":
        """None if they hold no frame."""
        columns = [part.tensors() for part in parts if len(part)]
        return cls.of({name: torch.cat([x[name] for x in columns]) for name in columns[0]}) if columns else None

    def thinned(self, most: int) -> "Trials":
        """At most so many, evenly spread."""
        rows = torch.linspace(0, len(self) - 1, min(most, len(self))).round().long()
        return self.of({name: x[rows] for name, x in self.tensors().items()})
