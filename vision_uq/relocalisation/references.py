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
    """All tensors are on the CPU.

    Attributes:
        poses: Every view's, camera-to-world (N, 4, 4), float64.
        kept: The indices (K,) of the views that can be found, in rising order. A map drops those that it does not need.
        descriptors: Theirs, (K, D), float16.
    """

    poses: Tensor
    kept: Tensor
    descriptors: Tensor
    _uploaded: dict[torch.device, tuple[Tensor, Tensor]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, poses: Tensor, descriptors: Tensor) -> "ReferenceViews":
        """With all of them kept."""
        return cls(poses, torch.arange(len(poses)), descriptors)

    @classmethod
    def none(cls) -> "ReferenceViews":
        return cls.of(torch.empty(0, 4, 4, dtype=torch.float64), torch.empty(0, 0))

    def __len__(self) -> int:
        return len(self.poses)

    def joined(self, others: "ReferenceViews") -> "ReferenceViews":
        if not self:
            return others
        kept = torch.cat([self.kept, len(self) + others.kept])
        descriptors = torch.cat([self.descriptors, others.descriptors])
        return ReferenceViews(torch.cat([self.poses, others.poses]), kept, descriptors)

    def keeping(self, mask: np.ndarray) -> "ReferenceViews":
        """With only the views of a mask (N,) still kept. The others leave their poses."""
        rows = torch.from_numpy(mask)[self.kept]
        return ReferenceViews(self.poses, self.kept[rows], self.descriptors[rows])

    def take(self, mask: np.ndarray) -> "ReferenceViews":
        """The views of a mask (N,), numbered anew."""
        taken = self.keeping(mask)
        numbers = torch.from_numpy(mask.cumsum() - 1)
        return ReferenceViews(self.poses[torch.from_numpy(mask)], numbers[taken.kept], taken.descriptors)

    def most_similar(self, descriptors: Tensor, count: int = 1) -> tuple[Tensor, Tensor]:
        """The cosines and the indices (B, count) of the views most like unit descriptors (B, D), on their device."""
        known, kept = self._on(descriptors.device)
        with computing_in(torch.float32, descriptors.device):
            similarity, rows = (descriptors.float() @ known.T).topk(min(count, len(kept)), dim=1)
        return similarity, kept[rows]

    def mirror_novelty(self, descriptors: Tensor) -> Tensor:
        """Roughly the novelty (B,) that photos would have if they were flipped, without running the network again.

        It needs the descriptors (B, D) of `pool_descriptor`, whose left and right quarters it swaps. It swaps only what
        differs from the views' mean, since an encoder's features also tell on which side they lie.
        """
        mean = self._on(descriptors.device)[0].mean(dim=0)
        swapped = (descriptors - mean).unflatten(1, (-1, 2)).flip(2).flatten(1) + mean
        return 1 - self.most_similar(F.normalize(swapped, dim=1))[0][:, 0]

    def left_out_novelty(self) -> Tensor:
        """For some views (M,), one minus the cosine to the most similar that is in another fold."""
        folds = torch.from_numpy(folds_of(len(self.kept)))
        step = math.ceil(len(self.kept) / _MOST_LEFT_OUT)
        known = F.normalize(self.descriptors.float(), dim=1)
        return 1 - (known[::step] @ known.T).masked_fill(folds[::step, None] == folds, -1).amax(dim=1)

    def distance_to_nearest(self, positions: Tensor) -> Tensor:
        """How far each of the positions (M, 3) is from the closest view, (M,)."""
        return torch.cdist(positions, self.poses[:, :3, 3], compute_mode="donot_use_mm_for_euclid_dist").amin(dim=1)

    def _on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The descriptors as unit vectors in float32, and `kept`. Both stay on the device for the next query."""
        uploaded = self._uploaded.get(device)
        if uploaded is None:
            uploaded = F.normalize(to_device(self.descriptors, device).float(), dim=1), to_device(self.kept, device)
            if not torch.compiler.is_exporting():
                self._uploaded[device] = uploaded
        return uploaded
