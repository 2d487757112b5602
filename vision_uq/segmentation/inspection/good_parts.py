"""What good parts look like, patch by patch, and how far a photo's patches lie from that.

The distance needs no example of a defect, so it also shows the kinds that were never labelled. So does a thin line
that is stronger than those of the good parts.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.runtime.devices import computing_in, to_device
from vision_uq.segmentation.inspection.lines import line_contrast
from vision_uq.segmentation.unknown.prototypes import Prototypes

# Distances below this are the rounding of 16-bit embeddings.
_ROUNDING = 1e-4
# Lines and distances are put on one scale, at which this share of the good photos stays under the same value.
_MATCHED_SHARE = 0.9
# A bright line counts at this share, since a good part now and then has a glint.
_BRIGHT_SHARE = 0.5
# However smooth the good parts are, a line of less contrast than this is usual.
_LEAST_CONTRAST = 0.03


@dataclass(frozen=True, eq=False)
class GoodParts:
    """The `prototypes` of the good photos of each fold, so that a fold can be scored without its own.

    `unit` is the usual largest distance in a good photo that the prototypes do not know. `line_gains` turn the contrast
    of a dark line, and that of a bright one, into such units.
    """

    prototypes: Mapping[int, Prototypes]
    unit: float = 1.0
    line_gains: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def fit(cls, embeddings: Mapping[int, Tensor], strongest_lines: Tensor) -> "GoodParts":
        """From tensors on the CPU.

        Args:
            embeddings: Those (N, D, h, w) of the good photos in each of two or more folds.
            strongest_lines: Each good photo's highest `line_contrast` (N, 2).
        """
        found = cls({fold: Prototypes.fit(x.permute(0, 2, 3, 1).flatten(0, 2)) for fold, x in embeddings.items()})
        photos = [(fold, photo[None].float()) for fold, own in embeddings.items() for photo in own]
        peaks = torch.stack([found.without(fold).distances(photo).max() for fold, photo in photos]).clamp_min(_ROUNDING)
        unit = float(peaks.median())
        contrasts = strongest_lines.quantile(_MATCHED_SHARE, dim=0).clamp_min(_LEAST_CONTRAST)
        dark_gain, bright_gain = (peaks.quantile(_MATCHED_SHARE) / unit / contrasts).tolist()
        return cls(found.prototypes, unit, (dark_gain, _BRIGHT_SHARE * bright_gain))

    def without(self, fold: int) -> "GoodParts":
        return replace(self, prototypes={own: x for own, x in self.prototypes.items() if own != fold})

    def __call__(self, embedding: Tensor, photos: Tensor) -> Tensor:
        """The anomaly map (B, 2 h, 2 w), from the embedding (B, D, h, w) of RGB photos (B, 3, H, W) in [0, 1]."""
        distances = self.distances(embedding)
        gains = to_device(torch.tensor(self.line_gains), photos.device)
        lines = (gains[:, None, None] * line_contrast(photos)).amax(dim=1, keepdim=True)
        # Pooling to no more than the map's size, and then scaling up, loses no line.
        cell = [math.ceil(fine / coarse) for fine, coarse in zip(lines.shape[2:], distances.shape[1:], strict=True)]
        lines = F.interpolate(F.max_pool2d(lines, cell, ceil_mode=True), distances.shape[1:])
        return torch.maximum(distances, lines[:, 0])

    def distances(self, embedding: Tensor) -> Tensor:
        """(B, 2 h, 2 w), in units of `unit`, from an embedding (B, D, h, w).

        A single patch is noisy, so each value is the mean of the four patches around the nearest corner.
        """
        patches = embedding.permute(0, 2, 3, 1).contiguous()
        with computing_in(torch.float32, patches.device):
            nearest = torch.stack([x.distances(patches).amin(dim=3) for x in self.prototypes.values()]).amin(dim=0)
        padded = F.pad(nearest[:, None], [1] * 4, "replicate")
        corners = F.avg_pool2d(padded, 2, stride=1)
        return F.interpolate(corners, scale_factor=2.0)[:, 0, 1:-1, 1:-1] / self.unit
