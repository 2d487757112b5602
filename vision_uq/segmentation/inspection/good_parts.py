"""What good parts look like, patch by patch, and how far a photo's patches lie from that.

The distance needs no example of a defect, so it also shows the kinds that were never labelled.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.runtime.devices import computing_in
from vision_uq.segmentation.unknown.prototypes import Prototypes

# Distances below this are the rounding of 16-bit embeddings.
_ROUNDING = 1e-4


@dataclass(frozen=True, eq=False)
class GoodParts:
    """The `prototypes` of the good photos of each fold, so that a fold can be scored without its own.

    `unit` is the usual largest distance in a good photo that the prototypes do not know.
    """

    prototypes: Mapping[int, Prototypes]
    unit: float = 1.0

    @classmethod
    def fit(cls, embeddings: Mapping[int, Tensor]) -> "GoodParts":
        """From the embeddings (N, D, h, w) of the good photos in each of two or more folds, on the CPU."""
        found = cls({fold: Prototypes.fit(x.permute(0, 2, 3, 1).flatten(0, 2)) for fold, x in embeddings.items()})
        peaks = [found.without(fold)(photo[None].float()).max() for fold, own in embeddings.items() for photo in own]
        return cls(found.prototypes, max(_ROUNDING, float(torch.stack(peaks).median())))

    def without(self, fold: int) -> "GoodParts":
        return GoodParts({own: x for own, x in self.prototypes.items() if own != fold}, self.unit)

    def __call__(self, embedding: Tensor) -> Tensor:
        """The anomaly map (B, 2 h, 2 w) of photos with this embedding (B, D, h, w), in units of `unit`.

        A single patch is noisy, so each value is the mean of the four patches around the nearest corner.
        """
        patches = embedding.permute(0, 2, 3, 1).contiguous()
        with computing_in(torch.float32, patches.device):
            nearest = torch.stack([x.distances(patches).amin(dim=3) for x in self.prototypes.values()]).amin(dim=0)
        padded = F.pad(nearest[:, None], [1] * 4, "replicate")
        corners = F.avg_pool2d(padded, 2, stride=1)
        return F.interpolate(corners, scale_factor=2.0)[:, 0, 1:-1, 1:-1] / self.unit
