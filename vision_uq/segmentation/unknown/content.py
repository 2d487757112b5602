"""Whether a photo shows anything. To a network, a blank frame is only a lot of sky, and may look familiar."""

import torch
from torch import Tensor

from vision_uq.data.preprocessing import unit_range

Content = tuple[float, float, float]
# The least of each measure that counts as a picture.
_FLOORS = (2 / 255, 0.2, 0.1)
_CLIPPED = 3 / 255


def content_of(images: Tensor) -> Tensor:
    """Of RGB images (B, 3, H, W), three measures (B, 3) that are near 0 for a blank, a noise and a saturated frame.

    They are the grey levels' standard deviation, their correlation with the next pixel's, and the share not clipped.
    """
    grey = unit_range(images).mean(dim=1)
    variance = pixel_mean((grey - pixel_mean(grey)[:, None, None]).square())
    steps = pixel_mean((grey[..., 1:] - grey[..., :-1]).square())
    exposed = pixel_mean(((grey > _CLIPPED) & (grey < 1 - _CLIPPED)).float())
    return torch.stack([variance.sqrt(), 1 - steps / (2 * variance).clamp_min(1e-12), exposed], dim=1)


def least_content(found: Tensor) -> Content:
    """The limits for training photos with these measures (N, 3). Scans may be nearly white, and micrographs black."""
    usual = found.nan_to_num().quantile(0.1, dim=0).tolist()
    contrast, coherence, exposure = (min(floor, x - abs(x) / 2) for floor, x in zip(_FLOORS, usual, strict=True))
    return max(contrast, 1e-5), coherence, exposure


def pixel_mean(maps: Tensor) -> Tensor:
    """Over the last two axes, by rows, or a runtime that adds in order would lose the small terms."""
    return maps.mean(dim=-1).mean(dim=-1)
