"""The training views that a model remembers."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True, eq=False)
class ReferenceViews:
    """Their camera-to-world `poses` (N, 4, 4), float64, and their `descriptors` (N, D), float16, on the CPU."""

    poses: Tensor
    descriptors: Tensor

    def most_similar(self, descriptor: Tensor, count: int = 1) -> Tensor:
        """The indices (count,) of the views that look most like a descriptor (D,), best first."""
        similarity = F.cosine_similarity(self.descriptors.float(), descriptor.float().cpu().unsqueeze(0))
        return similarity.topk(min(count, len(similarity))).indices

    def novelty(self, descriptors: Tensor) -> Tensor:
        """One minus the cosine (B,) between unit descriptors (B, D) and their most similar views, on their device."""
        known = F.normalize(self.descriptors.to(descriptors.device, non_blocking=True).float(), dim=1)
        return (1 - (descriptors.float() @ known.T).amax(dim=1).double()).clamp_min(0)

    def distance_to_nearest(self, positions: Tensor) -> Tensor:
        """How far each of the positions (M, 3) is from the closest view, (M,)."""
        return torch.cdist(positions, self.poses[:, :3, 3], compute_mode="donot_use_mm_for_euclid_dist").amin(dim=1)
