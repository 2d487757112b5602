"""A pose's covariance as a weighted sum of components, fitted to the errors of held-out frames.

The samples show only how far the evidence disagrees. They cannot show an error that all of it shares, such as the map's
own, nor that a handful of inliers may agree on the wrong wall. So the covariance is G (sum of w_k C_k) G. The C_k are
the components. The diagonal G holds a gain for position and one for rotation, whose logarithms are linear in a few
features of the photo, such as its number of inliers.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors, PoseEvidence

# The errors are taken to follow Student's t with these degrees of freedom, so that a few blunders do not set the fit.
DEGREES_OF_FREEDOM = 6
# Of the normal priors on the logarithms of the weights, and on the slopes. They matter for a few dozen frames.
WEIGHT_STD = 2.0
SLOPE_STD = 1.0
# The bounds on those logarithms and on the slopes, which keep the search finite.
MOST_LOG = 12.0
MOST_SLOPE = 4.0
# The map's own error stays however easy a photo is, so each feature is clamped at this quantile of the held-out frames.
FLOOR_QUANTILE = 0.15
# Errors are taken to grow at least in proportion to novelty. Held-out frames are never novel enough to show otherwise.
NOVELTY_SLOPE = 1.0
# Below this, novelty is the rounding of 16-bit descriptors.
LEAST_NOVELTY = 1e-4
_POSITION_ONLY = torch.diag(torch.tensor([1.0, 1, 1, 0, 0, 0], dtype=torch.float64))
_ROTATION_ONLY = torch.eye(6, dtype=torch.float64) - _POSITION_ONLY


class _Slope(NamedTuple):
    """How steeply errors are expected to grow with a feature, and how steeply they are taken to grow at the least."""

    prior: float
    least: float = 0.0


@dataclass(frozen=True)
class ErrorModel:
    """The fitted numbers.

    Attributes:
        weights: One for each component.
        slopes: For the position's gain and for the rotation's: an intercept, then a slope for each feature.
        floors: The least value of each feature.
        by_novelty: Whether novelty is among the features.
    """

    weights: tuple[float, ...]
    slopes: tuple[tuple[float, ...], tuple[float, ...]]
    floors: tuple[float, ...]
    by_novelty: bool

    @classmethod
    def fit(cls, held_out: HeldOutErrors, by_novelty: bool) -> "ErrorModel":
        """The most probable weights and slopes. No slope is negative, so a harder photo never gets narrower bars."""
        evidence = held_out.evidence
        by_novelty = by_novelty and bool(evidence.novelty.isfinite().all())
        features, assumed_slopes = _features(evidence, by_novelty)
        floors = features.quantile(FLOOR_QUANTILE, dim=0)
        features = features.clamp_min(floors)
        centre = features.median(dim=0).values
        # The fit works in units of the median error, and starts with an equal share for every component.
        unit = held_out.errors.view(-1, 2, 3).norm(dim=2).median(dim=0).values.clamp_min(1e-9).repeat_interleave(3)
        components = _components(evidence) / (unit[:, None] * unit)
        traces = components.diagonal(dim1=2, dim2=3).sum(dim=2).median(dim=0).values
        shares = torch.where(traces > 1e-20, 1 / (traces * len(traces)), 0)
        weights, log_gains, slopes = _most_probable(
            held_out.errors / unit, components * shares[:, None, None], features - centre, assumed_slopes
        )
        position, rotation = map(tuple, torch.cat([(log_gains - slopes @ centre)[:, None], slopes], dim=1).tolist())
        return cls(tuple((weights * shares).tolist()), (position, rotation), tuple(floors.tolist()), by_novelty)

    def covariance(self, evidence: PoseEvidence) -> Tensor:
        """(B, 6, 6)."""
        as_tensor = evidence.sample_covariance.new_tensor
        slopes = as_tensor(self.slopes)
        features = _features(evidence, self.by_novelty)[0].maximum(as_tensor(self.floors))
        log_gains = slopes[:, 0] + features @ slopes[:, 1:].T
        return _combined(_components(evidence), as_tensor(self.weights), log_gains)


def _components(evidence: PoseEvidence) -> Tensor:
    """(B, K, 6, 6). The two constant ones stand for the errors of the training poses."""
    sampled = evidence.sample_covariance
    components = [sampled, _POSITION_ONLY.expand_as(sampled), _ROTATION_ONLY.expand_as(sampled)]
    if evidence.fit_covariance is not None and evidence.inliers is not None and evidence.depth is not None:
        components += [
            evidence.fit_covariance,  # each inlier errs on its own
            evidence.fit_covariance * evidence.inliers[:, None, None],  # all inliers err together
            _POSITION_ONLY * evidence.depth[:, None, None] ** 2,  # the map's error grows with the depth
        ]
    return torch.stack(components, dim=1)


def _features(evidence: PoseEvidence, by_novelty: bool) -> tuple[Tensor, list[_Slope]]:
    """The features (B, F), which are larger for harder photos, and what is assumed of each one's slope."""
    features = [(torch.zeros_like(evidence.novelty), _Slope(0.0))]
    if evidence.inliers is not None and evidence.viewpoint_change is not None:
        # Blunders have few inliers and unsteady samples, and err by far more than those samples do.
        rotation_std = evidence.sample_covariance.diagonal(dim1=1, dim2=2)[:, 3:].sum(dim=1).sqrt()
        features = [
            (-evidence.inliers.clamp_min(1).log(), _Slope(0.3)),
            ((evidence.viewpoint_change + 0.05).log(), _Slope(0.5)),
            ((100 * rotation_std).log1p(), _Slope(0.5)),
        ]
    if by_novelty:
        novelty = torch.where(evidence.novelty.isnan(), 0, evidence.novelty)  # `predict_near` measures none
        features.append((novelty.clamp_min(LEAST_NOVELTY).log(), _Slope(NOVELTY_SLOPE, least=NOVELTY_SLOPE)))
    return torch.stack([values for values, _ in features], dim=1), [slope for _, slope in features]


def _combined(components: Tensor, weights: Tensor, log_gains: Tensor) -> Tensor:
    gains = log_gains.exp()[:, [0, 0, 0, 1, 1, 1]]
    return (components * weights[:, None, None]).sum(dim=1) * gains[:, :, None] * gains[:, None]


def _most_probable(
    errors: Tensor, components: Tensor, features: Tensor, assumed_slopes: list[_Slope]
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights (K,), the logarithms of the two gains where all features are 0 (2,), and the slopes (2, F)."""
    both_slopes = assumed_slopes * 2
    sizes = [components.shape[1], 2, len(both_slopes)]
    prior_mean = torch.tensor([slope.prior for slope in both_slopes], dtype=torch.float64)

    def cost_and_gradient(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(numbers, requires_grad=True)
        log_weights, log_gains, slopes = parameters.split(sizes)
        covariances = _combined(components, log_weights.exp(), log_gains + features @ slopes.view(2, -1).T)
        roots = torch.linalg.cholesky(covariances + 1e-9 * torch.diag_embed(covariances.diagonal(dim1=1, dim2=2)))
        distances = torch.linalg.solve_triangular(roots, errors[..., None], upper=False).square().sum(dim=(1, 2))
        misfit = (DEGREES_OF_FREEDOM + 6) / 2 * (distances / DEGREES_OF_FREEDOM).log1p().sum()
        prior = (log_weights / WEIGHT_STD).square().sum() + ((slopes - prior_mean) / SLOPE_STD).square().sum()
        cost = (misfit + roots.diagonal(dim1=1, dim2=2).log().sum() + prior / 2) / len(errors)
        return cost.item(), torch.autograd.grad(cost, parameters)[0].numpy()

    start = np.r_[np.zeros(sizes[0] + 2), prior_mean.numpy()]
    bounds = [(-MOST_LOG, MOST_LOG)] * (sizes[0] + 2) + [(slope.least, MOST_SLOPE) for slope in both_slopes]
    with torch.inference_mode(False), torch.enable_grad():
        best = optimize.minimize(cost_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    log_weights, log_gains, slopes = torch.from_numpy(best).split(sizes)
    return log_weights.exp(), log_gains, slopes.view(2, -1)
