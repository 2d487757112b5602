"""The training views that a model keeps."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.core.novelty import folds_of
from vision_uq.runtime.devices import computing_in, to_device

_MOST_LEFT_OUT = 500


@dataclass(frozen=True, eq=False)
class ReferenceViews:
    """Their camera-to-world `poses` (N, 4, 4), float64, and their `descriptors` (N, D), float16, on the CPU."""

    poses: Tensor
    descriptors: Tensor
    _uploaded: dict[torch.device, Tensor] = field(default_factory=dict, repr=False)

    @classmethod
    def none(cls) -> "ReferenceViews":
        return cls(torch.empty(0, 4, 4, dtype=torch.float64), torch.empty(0, 0))

    def __len__(self) -> int:
        return len(self.poses)

    def joined(self, others: "ReferenceViews") -> "ReferenceViews":
        if not self:
            return others
        return ReferenceViews(torch.cat([self.poses, others.poses]), torch.cat([self.descriptors, others.descriptors]))

    def take(self, kept: np.ndarray) -> "ReferenceViews":
        """The views of a mask (N,)."""
        return ReferenceViews(self.poses[torch.from_numpy(kept)], self.descriptors[torch.from_numpy(kept)])

    def most_similar_to(self, view: int) -> tuple[Tensor, Tensor]:
        """`most_similar` for one of the views, with all in order."""
        return self.most_similar(F.normalize(self.descriptors[view : view + 1].float(), dim=1), len(self))

    def most_similar(self, descriptors: Tensor, count: int = 1) -> tuple[Tensor, Tensor]:
        """The cosines and the indices (B, count) of the views most like unit descriptors (B, D), on their device."""
        known = self._uploaded.get(descriptors.device)
        if known is None:
            known = F.normalize(to_device(self.descriptors, descriptors.device).float(), dim=1)
            if not torch.compiler.is_exporting():
                self._uploaded[descriptors.device] = known
        with computing_in(torch.float32, descriptors.device):
            similarity, indices = (descriptors.float() @ known.T).topk(min(count, len(self)), dim=1)
        return similarity, indices

    def left_out_novelty(self) -> Tensor:
        """For some views (M,), one minus the cosine to the most similar that is in another fold."""
        folds = torch.from_numpy(folds_of(len(self)))
        step = math.ceil(len(self) / _MOST_LEFT_OUT)
        known = F.normalize(self.descriptors.float(), dim=1)
        return 1 - (known[::step] @ known.T).masked_fill(folds[::step, None] == folds, -1).amax(dim=1)

    def distance_to_nearest(self, positions: Tensor) -> Tensor:
        """How far each of the positions (M, 3) is from the closest view, (M,)."""
        return torch.cdist(positions, self.poses[:, :3, 3], compute_mode="donot_use_mm_for_euclid_dist").amin(dim=1)
