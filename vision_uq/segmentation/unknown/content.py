"""Whether a photo shows anything. To a network, a blank frame is only a lot of sky, and may look familiar."""

import numpy as np
import torch
from torch import Tensor

from vision_uq.data.preprocessing import as_batch, unit_range

Content = tuple[float, float, float]
# The least of each measure that counts as a picture.
_FLOORS = (2 / 255, 0.2, 0.1)
_CLIPPED = 3 / 255
# A large photo is judged by at most this many of its rows.
_ROWS = 1024


def content_of(images: Tensor) -> Tensor:
    """Of RGB images (B, 3, H, W), three measures (B, 3) that are near 0 for a blank, a noise and a saturated frame.

    They are the grey levels' standard deviation, their correlation with the next pixel's, and the share not clipped.
    """
    grey = unit_range(images).mean(dim=1)
    variance = (grey - grey.mean(dim=(1, 2), keepdim=True)).square().mean(dim=(1, 2))
    steps = (grey[..., 1:] - grey[..., :-1]).square().mean(dim=(1, 2))
    exposed = ((grey > _CLIPPED) & (grey < 1 - _CLIPPED)).float().mean(dim=(1, 2))
    return torch.stack([variance.sqrt(), 1 - steps / (2 * variance + 1e-12), exposed], dim=1)


def content_of_photo(photo: np.ndarray) -> Tensor:
    """(1, 3), for a photo (H, W, 3) of any size."""
    return content_of(as_batch(photo[:: 1 + len(photo) // _ROWS]))


def least_content(found: Tensor) -> Content:
    """The limits for training photos with these measures (N, 3). Scans may be nearly white, and micrographs black."""
    usual = found.nan_to_num().quantile(0.1, dim=0).tolist()
    contrast, coherence, exposure = (min(floor, x - abs(x) / 2) for floor, x in zip(_FLOORS, usual, strict=True))
    return max(contrast, 1e-5), coherence, exposure
