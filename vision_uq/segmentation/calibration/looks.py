"""A photo's exposure, sharpness and colour, and how far those lie outside the range of the calibration frames.

A network is trained to ignore these, so its features hardly show that they have changed, even where it errs more.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vision_uq.runtime.devices import to_device
from vision_uq.segmentation.unknown.content import pixel_mean

# A brightness, contrast or roughness below this tells no more.
_LEAST_LEVEL = 2e-3
# Neither does a saturation, or a share of clipped pixels, below this.
_LEAST_SHARE = 0.02
# A squared step between neighbouring pixels that is smaller than this is the rounding to bytes.
_ROUNDING = 1e-5
_CLIPPED = 0.98
# Each look is taken to vary by at least this much, which is a tenth of its value.
_LEAST_DEVIATION = 0.1


def looks_of(photos: Tensor) -> Tensor:
    """Eight logarithms (B, 8), of RGB photos (B, 3, H, W) in [0, 1] at the scale at which the network sees them.

    They are those of the brightness, the contrast, the roughness, the roughness across over that down, the share of
    clipped highlights, the saturation, and red and blue over green.
    """
    grey = photos.mean(dim=1)
    brightness = pixel_mean(grey)
    variance = pixel_mean((grey - brightness[:, None, None]).square())
    across = pixel_mean((grey[:, :, 1:] - grey[:, :, :-1]).square())
    down = pixel_mean((grey[:, 1:] - grey[:, :-1]).square())
    brightest = photos.amax(dim=1)
    red, green, blue = (pixel_mean(photos) + _LEAST_LEVEL).unbind(dim=1)
    # The variance is clamped, since ONNX's optimiser takes the addition of a tiny number for that of 0.
    looks = [
        brightness + _LEAST_LEVEL,
        variance.sqrt() + _LEAST_LEVEL,
        across / (2 * variance).clamp_min(1e-12) + _LEAST_LEVEL,
        (across + _ROUNDING) / (down + _ROUNDING),
        pixel_mean((brightest > _CLIPPED).float()) + _LEAST_SHARE,
        pixel_mean(brightest - photos.amin(dim=1)) / (brightness + _LEAST_LEVEL) + _LEAST_SHARE,
        red / green,
        blue / green,
    ]
    return torch.stack(looks, dim=1).log()


def with_own_texture(looks: Tensor, content: Tensor) -> Tensor:
    """The looks (B, 8), with the contrast and roughness that the photos' `content_of` (B, 3) has at their own scale."""
    contrast, coherence, _ = content.unbind(dim=1)
    texture = (torch.stack([contrast, 1 - coherence], dim=1) + _LEAST_LEVEL).log()
    return torch.cat([looks[:, :1], texture, looks[:, 3:]], dim=1)


@dataclass(frozen=True)
class LookRange:
    """The `least` and the `most` of each of the calibration frames' looks, and each one's standard `deviation`."""

    least: tuple[float, ...]
    most: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def fit(cls, looks: np.ndarray) -> "LookRange":
        """From the frames' looks (N, 8)."""
        parts = (looks.min(axis=0), looks.max(axis=0), looks.std(axis=0).clip(min=_LEAST_DEVIATION))
        return cls(*(tuple(x.tolist()) for x in parts))

    def excess(self, looks: Tensor) -> Tensor:
        """How far each of the photos' looks (B, 8) lies outside the range. Inside, it is 0."""
        least, most = to_device(torch.tensor([self.least, self.most]), looks.device)
        return (least - looks).clamp_min(0.0) + (looks - most).clamp_min(0.0)

    def deviations_outside(self, looks: Tensor) -> Tensor:
        """(B,): the largest excess of each photo, in standard deviations."""
        return (self.excess(looks) / to_device(torch.tensor(self.deviation), looks.device)).amax(dim=1)
