"""A pose's covariance as a sum of its causes, with the weights that best explain the errors of held-out frames.

The samples see only how far the evidence disagrees. They cannot see an error that all of it shares, such as the map's
own, nor that a handful of inliers may agree on the wrong wall. So the covariance is G (sum of w_k C_k) G. The C_k are
the causes, and the diagonal G widens position and rotation by the exponential of some signs of trouble.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from vision_uq.relocalisation.uncertainty.evidence import Evidence, Trials

# The errors are taken to follow Student's t with these degrees of freedom, so that a few blunders do not set the fit.
DEGREES_OF_FREEDOM = 6
# Of the normal priors on the logarithms of the weights, and on the slopes. They matter for a few dozen frames.
WEIGHT_STD, SLOPE_STD = 2.0, 1.0
# A photo may be easier than any held-out frame, yet the map's own error stays. So a sign counts as no better than
# that of this share of those frames.
FLOOR_SHARE = 0.15
# Held-out frames are never very novel, so they cannot show that errors grow less than in proportion to novelty.
NOVELTY_SLOPE = 1.0
# Below this, novelty is the rounding of 16-bit descriptors.
LEAST_NOVELTY = 1e-4
_POSITION_ONLY = torch.diag(torch.tensor([1.0, 1, 1, 0, 0, 0], dtype=torch.float64))
_ROTATION_ONLY = torch.eye(6, dtype=torch.float64) - _POSITION_ONLY


@dataclass(frozen=True)
class ErrorModel:
    """`weights` are those of `_causes`. `slopes` hold, for position and for rotation, one for each of `_signs`.

    A sign counts as no less than its entry of `floors`. Novelty is among the signs if `by_novelty`.
    """

    weights: tuple[float, ...]
    slopes: tuple[tuple[float, ...], tuple[float, ...]]
    floors: tuple[float, ...]
    by_novelty: bool

    @classmethod
    def fit(cls, trials: Trials, by_novelty: bool) -> "ErrorModel":
        """The most probable weights and slopes. No sign of trouble may narrow the covariance."""
        evidence = trials.evidence
        by_novelty = by_novelty and bool(evidence.novelty.isfinite().all())
        signs, usual = _signs(evidence, by_novelty)
        floors = signs.quantile(FLOOR_SHARE, dim=0)
        signs = signs.clamp_min(floors)
        centre = signs.median(dim=0).values
        # In units of the typical error, where every cause starts with an equal share.
        unit = trials.errors.view(-1, 2, 3).norm(dim=2).median(dim=0).values.clamp_min(1e-9).repeat_interleave(3)
        causes = _causes(evidence) / (unit[:, None] * unit)
        sizes = causes.diagonal(dim1=2, dim2=3).sum(dim=2).median(dim=0).values
        shares = torch.where(sizes > 1e-20, 1 / (sizes * len(sizes)), 0)
        weights, gains, slopes = _most_probable(
            trials.errors / unit, causes * shares[:, None, None], signs - centre, usual
        )
        rows = torch.cat([(gains - slopes @ centre)[:, None], slopes], dim=1).tolist()
        return cls(
            tuple((weights * shares).tolist()), (tuple(rows[0]), tuple(rows[1])), tuple(floors.tolist()), by_novelty
        )

    def covariance(self, evidence: Evidence) -> Tensor:
        """(B, 6, 6)."""
        slopes = evidence.raw.new_tensor(self.slopes)
        signs = _signs(evidence, self.by_novelty)[0].maximum(evidence.raw.new_tensor(self.floors))
        gains = slopes[:, 0] + signs @ slopes[:, 1:].T
        return _widened(_causes(evidence), evidence.raw.new_tensor(self.weights), gains)


def _causes(evidence: Evidence) -> Tensor:
    """(B, K, 6, 6). The constant ones stand for the errors of the training poses."""
    causes = [evidence.raw, _POSITION_ONLY.expand_as(evidence.raw), _ROTATION_ONLY.expand_as(evidence.raw)]
    if evidence.geometry is not None and evidence.inliers is not None and evidence.depth is not None:
        # The inliers erring one by one, and all together; and the map's error, which grows with the depth.
        together = evidence.geometry * evidence.inliers[:, None, None]
        causes += [evidence.geometry, together, _POSITION_ONLY * evidence.depth[:, None, None] ** 2]
    return torch.stack(causes, dim=1)


def _signs(evidence: Evidence, by_novelty: bool) -> tuple[Tensor, list[float]]:
    """The signs of trouble (B, S), and the slope that is expected of each."""
    signs, usual = [torch.zeros_like(evidence.raw[:, 0, 0])], [0.0]
    if evidence.inliers is not None and evidence.viewpoint_change is not None:
        # Blunders have few inliers and unsteady samples, and err by far more than those samples do.
        turn = evidence.raw.diagonal(dim1=1, dim2=2)[:, 3:].sum(dim=1).sqrt()
        signs = [-evidence.inliers.clamp_min(1).log(), (evidence.viewpoint_change + 0.05).log(), (100 * turn).log1p()]
        usual = [0.3, 0.5, 0.5]
    if by_novelty:  # a tracked frame has none
        novelty = torch.where(evidence.novelty.isnan(), 0, evidence.novelty)
        signs, usual = [*signs, novelty.clamp_min(LEAST_NOVELTY).log()], [*usual, NOVELTY_SLOPE]
    return torch.stack(signs, dim=1), usual


def _widened(causes: Tensor, weights: Tensor, log_gains: Tensor) -> Tensor:
    gains = log_gains.exp()[:, [0, 0, 0, 1, 1, 1]]
    return (causes * weights[:, None, None]).sum(dim=1) * gains[:, :, None] * gains[:, None]


def _most_probable(errors: Tensor, causes: Tensor, signs: Tensor, usual: list[float]) -> tuple[Tensor, Tensor, Tensor]:
    """The weights (K,), the logarithms of the two gains where all signs are 0 (2,), and the slopes (2, S)."""
    counts, expected = [causes.shape[1], 2, 2 * len(usual)], torch.tensor([usual, usual], dtype=torch.float64)

    def cost(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        weights, gains, slopes = (x := torch.tensor(numbers, requires_grad=True)).split(counts)
        covariances = _widened(causes, weights.exp(), gains + signs @ slopes.view(2, -1).T)
        roots = torch.linalg.cholesky(covariances + 1e-9 * torch.diag_embed(covariances.diagonal(dim1=1, dim2=2)))
        distances = torch.linalg.solve_triangular(roots, errors[..., None], upper=False).square().sum(dim=(1, 2))
        misfit = (DEGREES_OF_FREEDOM + 6) / 2 * (distances / DEGREES_OF_FREEDOM).log1p().sum()
        prior = (weights / WEIGHT_STD).square().sum() + ((slopes - expected.flatten()) / SLOPE_STD).square().sum()
        total = (misfit + roots.diagonal(dim1=1, dim2=2).log().sum() + prior / 2) / len(errors)
        return total.item(), torch.autograd.grad(total, x)[0].numpy()

    start = np.r_[np.zeros(counts[0] + 2), usual, usual]
    bounds = [(-12, 12)] * (counts[0] + 2) + [(slope if slope == NOVELTY_SLOPE else 0, 4) for slope in usual] * 2
    with torch.inference_mode(False), torch.enable_grad():
        best = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    weights, gains, slopes = torch.from_numpy(best).split(counts)
    return weights.exp(), gains, slopes.view(2, -1)
