"""The two signs of a defect: how sure the samples are of one, and how unlike the good parts the place looks."""

import torch
from torch import Tensor

from vision_uq.segmentation.quality.sums import ClassSums

# With few frames, the weights of the two signs stay near these: for a whole photo, and for one object.
PHOTO_WEIGHTS, OBJECT_WEIGHTS = (3.0, 9.0), (2.0, 4.0)
# Under these log odds, a further fall counts at this share. Samples that see nothing must not overrule the distance,
# which alone shows a kind of defect that they never met.
_LOW_LOG_ODDS, _LOW_SHARE = -4.0, 0.1
# Probabilities nearer than this to 0 or 1 are mostly rounding.
_ROUNDING = 1e-4
# Both signs then have weights of one order, and one ridge suits both.
_LOGIT_SCALE = 5.0
# The logarithm of the anomaly levels off towards this, or a few glaring defects would make a faint one look harmless.
_MOST_LOG_ANOMALY = 2.0


def signs_of(probability: Tensor, anomaly: Tensor) -> Tensor:
    """(..., 2), from the highest raw probability and the highest anomaly in each of some places, both (...)."""
    probability = probability.clamp(_ROUNDING, 1 - _ROUNDING)
    log_odds = (probability / (1 - probability)).log()
    log_odds = log_odds.maximum(_LOW_LOG_ODDS + _LOW_SHARE * (log_odds - _LOW_LOG_ODDS))
    oddness = _MOST_LOG_ANOMALY * (anomaly.clamp_min(1e-6).log() / _MOST_LOG_ANOMALY).tanh()
    return torch.stack([log_odds / _LOGIT_SCALE, oddness], dim=-1)


def photo_signs(sums: ClassSums, anomaly: Tensor | None, background: int) -> Tensor:
    """(B, C, 2), for each class. The background's place holds the signs of any defect.

    `anomaly` is the map (B, H, W). For a model that knows no good parts, the second sign is 0.
    """
    is_background = torch.arange(sums.peak.shape[1], device=sums.peak.device) == background
    probability = (1 - sums.trough).where(is_background, sums.peak)
    highest = torch.ones_like(probability)
    return signs_of(probability, highest if anomaly is None else highest * anomaly.amax(dim=(1, 2))[:, None])
