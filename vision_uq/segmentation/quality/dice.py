"""Expected Dice: a small logistic regression from a class's doubt, relative to its area, to its real Dice."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from vision_uq.segmentation.quality.logistic import Logistic
from vision_uq.segmentation.quality.sums import ClassSums

# With few frames, the weights of the features stay near these.
_USUAL_WEIGHTS, _USUAL_ABSENCE_WEIGHTS = (0.3, 0.3, 0.2, 0.0), (0.5,)


@dataclass(frozen=True)
class DiceModel:
    """`predicted` gives the Dice of a class that some pixel has as its label.

    Any other class has Dice 1 if it is truly absent and 0 if not, so `absent` gives the probability of that.
    """

    predicted: Logistic
    absent: Logistic

    def __call__(self, sums: ClassSums) -> Tensor:
        """(B, C)."""
        return self.predicted(_features(sums)).where(sums.area > 0, self.absent(_absence_features(sums)))

    @classmethod
    def fit(cls, sums: ClassSums, dice: np.ndarray, present: np.ndarray, counted: tuple[int, ...]) -> "DiceModel":
        """From each frame's real `dice` (N, C), which is 1 if rightly absent, and which classes are truly `present`."""
        found, features = (sums.area > 0).numpy(), _features(sums).double().numpy()
        fitted = np.isin(np.arange(dice.shape[1]), counted)
        # A model that was calibrated on one pass must not go by a variance that it has never seen.
        weights = _USUAL_WEIGHTS if sums.variance.any() else (*_USUAL_WEIGHTS[:2], 0.0, *_USUAL_WEIGHTS[3:])
        predicted = Logistic.fit(features, dice, found & fitted, weights, None)
        for index in np.flatnonzero(~fitted & found.any(axis=0)):
            # The background is far easier than the rest, and would bend their weights. It gets only an offset.
            own, offsets = found[:, index], list(predicted.offsets)
            usual = np.clip(dice[own, index].mean(), 1e-4, 1 - 1e-4)
            offsets[index] = _offset_for(usual, features[own, index] @ predicted.weights)
            predicted = Logistic(predicted.weights, tuple(offsets))
        return cls(predicted, _fit_absence(sums, dice, present, counted))


def _fit_absence(sums: ClassSums, dice: np.ndarray, present: np.ndarray, counted: tuple[int, ...]) -> Logistic:
    """Whether a class that is not found is truly absent.

    Among several classes, only the frames where it was not found tell: a fence in every frame of one street says
    nothing of the next street. Where one class is all there is to find, every frame that holds it counts against that.
    """
    unfound, several = (sums.area == 0).numpy(), present[:, list(counted)].any(axis=0).sum() > 1
    telling, used = unfound | ~several, unfound & present.any(axis=0)
    odds = special.logit(((telling & ~present).sum(axis=0) + 0.5) / (telling.sum(axis=0) + 1))
    if several and not used.any():
        return Logistic(_USUAL_ABSENCE_WEIGHTS, tuple(odds.tolist()))
    return Logistic.fit(_absence_features(sums).double().numpy(), dice, used, _USUAL_ABSENCE_WEIGHTS, odds)


def _offset_for(mean: float, logits: np.ndarray) -> float:
    """With which the logits' sigmoids have this mean."""
    reach = abs(logits).max() + 10
    return float(optimize.brentq(lambda offset: special.expit(logits + offset).mean() - mean, -reach, reach))


def _features(sums: ClassSums) -> Tensor:
    """(B, C, 4), each higher for a better mask.

    They are the soft Dice of the probabilities against the labels, the Dice of the sure pixels against the possible
    ones, how little the samples vary for the area, and the area.
    """
    area = sums.area.clamp_min(1)
    soft, band = 2 * sums.overlap / (area + sums.mass), 2 * sums.sure / (sums.sure + sums.possible).clamp_min(1)
    features = [
        _logit(soft),
        _logit(band),
        -(sums.variance / area + 1e-6).log(),
        (area / sums.pixels.clamp_min(1)).log(),
    ]
    return torch.stack(features, dim=2)


def _absence_features(sums: ClassSums) -> Tensor:
    return -_logit(sums.peak)[..., None]


def _logit(share: Tensor) -> Tensor:
    share = share.clamp(0.005, 0.999)
    return (share / (1 - share)).log()
