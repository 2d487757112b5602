"""A logistic regression with an offset for each class, which stays near usual weights where frames are few."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from vision_uq.runtime.devices import to_device

_RIDGE = 0.2
# The ridges of each class's own offset and of their common one: where they share it, and where each has a prior.
_SHARING, _APART = (0.5, 0.01), (0.05, 100.0)


@dataclass(frozen=True)
class Logistic:
    """The sigmoid of a class's offset plus the weighted features. No weight is negative, so no feature can lower it."""

    weights: tuple[float, ...]
    offsets: tuple[float, ...]

    def __call__(self, features: Tensor) -> Tensor:
        """From (B, C, K) to (B, C)."""
        return self.log_odds(features).sigmoid()

    def log_odds(self, features: Tensor) -> Tensor:
        numbers = to_device(torch.tensor(self.weights + self.offsets), features.device)
        weights, offsets = numbers.split([len(self.weights), len(self.offsets)])
        # As a sum of products, OpenVINO 2026 would add the wrong offsets.
        return (features @ weights[:, None] + offsets[:, None])[..., 0]

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        targets: np.ndarray,
        used: np.ndarray,
        usual: tuple[float, ...],
        priors: np.ndarray | None,
    ) -> "Logistic":
        """To the `used` (N, C) of the `targets` (N, C) in [0, 1].

        Each class's offset stays near its entry of `priors` (C,), or without those near the other classes'.
        """
        (own, common), priors = (_SHARING, np.zeros(used.shape[1])) if priors is None else (_APART, priors)
        if not used.any():
            return cls((0.0,) * len(usual), tuple(priors.tolist()))
        count = len(usual)
        classes = np.nonzero(used)[1]
        centre = features[used].mean(axis=0)
        design = np.c_[features[used] - centre, np.eye(len(priors))[classes], np.ones(len(classes))]
        start, y = np.r_[usual, priors, 0], targets[used]
        ridge = np.r_[[_RIDGE] * count, [own] * len(priors), common]

        def cost(w: np.ndarray) -> tuple[float, np.ndarray]:
            logits, pull = design @ w, ridge * (w - start)
            loss = (np.logaddexp(0, logits) - y * logits).sum() + pull @ (w - start)
            return loss, design.T @ (special.expit(logits) - y) + 2 * pull

        bounds = [(0, None)] * count + [(None, None)] * (len(priors) + 1)
        w = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(tuple(w[:count].tolist()), tuple((w[count:-1] + w[-1] - w[:count] @ centre).tolist()))
