"""What a pose's error bars are predicted from, and the held-out errors that the prediction is fitted to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

# Parts of a photo that lie close together err together, so a sample drops whole regions: this many rows and columns.
REGIONS = (3, 4)


@dataclass(frozen=True)
class PoseEvidence:
    """For a batch of poses. An estimator that matches keypoints gives the optional fields too.

    Attributes:
        sample_covariance: (B, 6, 6), the covariance of the samples.
        novelty: (B,), one minus the cosine to the most similar training view, or NaN.
        inliers: (B,), how many keypoints agree with the pose.
        depth: (B,), their median depth.
        viewpoint_change: (B,), how far the photo is from the views that it was matched with.
        fit_covariance: (B, 6, 6), the covariance that one pixel of error in each inlier would give.
        residual: (B,), the median distance by which the inliers miss, in pixels.
        pattern: (B,), how clearly their misses show a cut or distorted photo. Chance gives about 5.
    """

    sample_covariance: Tensor
    novelty: Tensor
    inliers: Tensor | None = None
    depth: Tensor | None = None
    viewpoint_change: Tensor | None = None
    fit_covariance: Tensor | None = None
    residual: Tensor | None = None
    pattern: Tensor | None = None

    def tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in vars(self).items() if x is not None}


@dataclass(frozen=True)
class HeldOutErrors:
    """The errors of frames that were localised by a model that had not used them.

    Attributes:
        errors: (N, 6), as `pose_offsets` gives them.
        evidence: What the model knew of each frame.
        samples: How many samples each frame had.
    """

    errors: Tensor
    evidence: PoseEvidence
    samples: int

    def __len__(self) -> int:
        return len(self.errors)

    def tensors(self) -> dict[str, Tensor]:
        """Every field as a tensor (N, ...), by name."""
        return {"errors": self.errors, "samples": torch.full((len(self),), self.samples), **self.evidence.tensors()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "HeldOutErrors":
        """The reverse of `tensors`."""
        evidence = {name: x.double() for name, x in tensors.items() if name not in ("errors", "samples")}
        return cls(tensors["errors"].double(), PoseEvidence(**evidence), int(tensors["samples"][0]))

    @classmethod
    def join(cls, parts: Iterable["HeldOutErrors | None"]) -> "HeldOutErrors | None":
        """The frames of all parts in order, or None if there are none."""
        tables = [part.tensors() for part in parts if part]
        if not tables:
            return None
        return cls.from_tensors({name: torch.cat([table[name] for table in tables]) for name in tables[0]})

    def thinned(self, most: int) -> "HeldOutErrors":
        """At most this many frames, evenly spread."""
        rows = torch.linspace(0, len(self) - 1, min(most, len(self))).round().long()
        return self.from_tensors({name: x[rows] for name, x in self.tensors().items()})
