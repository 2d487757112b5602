"""From the raw spread of the samples to a score, a covariance and radii that mean something, by held-out frames."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from vision_uq.relocalisation.settings import PoseCalibrationSettings
from vision_uq.relocalisation.uncertainty.error_model import ErrorModel
from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors, PoseEvidence
from vision_uq.relocalisation.uncertainty.fit_limits import FitLimits
from vision_uq.relocalisation.uncertainty.trust import TrustModel
from vision_uq.runtime.errors import ConfigError

# Covariances are scaled until their ellipsoids of this probability hold this share of the held-out errors.
ELLIPSOID_LEVEL = 0.9
ROUNDNESSES = (0.001, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9)
POSITION, ROTATION = slice(0, 3), slice(3, 6)
_TINY = 1e-30
# A calibration stores its frames' errors. More than this many would tell little more.
MOST_FRAMES = 2000


@dataclass(frozen=True)
class SpreadCalibration:
    """For position or for rotation alone.

    Attributes:
        shape: Of the gamma distribution that the traces of the held-out covariances follow.
        scale: Of that distribution too.
        factor: Multiplies standard deviations.
        ratios: The held-out errors over the root of their covariance's trace, in rising order.
        roundness: The share of a covariance that is replaced by a sphere of the same trace. Errors do not always lie
            where the samples do, and a thin ellipsoid would have to grow huge to hold them.
        frames_per_observation: How many neighbouring frames count as one independent observation.
    """

    shape: float
    scale: float
    factor: float
    ratios: tuple[float, ...]
    roundness: float
    frames_per_observation: float

    @classmethod
    def fit(cls, errors: np.ndarray, covariances: np.ndarray) -> "SpreadCalibration":
        """From error vectors (N, 3) and spreads (N, 3, 3), in the order of capture."""
        traces = np.trace(covariances, axis1=1, axis2=2).clip(min=_TINY)
        # Traces that are all alike have no gamma fit; the exponential distribution stands in.
        shape = stats.gamma.fit(traces / traces.mean(), floc=0)[0] if traces.std() > 1e-6 * traces.mean() else 1.0
        fits = {roundness: _fit_ellipsoids(errors, covariances, traces, roundness) for roundness in ROUNDNESSES}
        roundness = min(fits, key=lambda roundness: fits[roundness][1])
        ratios = np.linalg.norm(errors, axis=1) / np.sqrt(traces)
        scale = float(traces.mean() / shape)
        rising = tuple(sorted(ratios.tolist()))
        return cls(float(shape), scale, fits[roundness][0], rising, roundness, correlation_time(ratios))

    def percentile(self, covariance: Tensor) -> Tensor:
        """The share (...) of held-out frames that were surer than each spread (..., 3, 3)."""
        trace = covariance.diagonal(dim1=-2, dim2=-1).sum(dim=-1)
        if torch.compiler.is_exporting():  # ONNX lacks the gamma function, so interpolate between quantiles
            levels = special.expit(np.linspace(-25, 25, 4001))
            quantiles = stats.gamma.ppf(levels, self.shape)
            starts, widths, rises = (
                trace.new_tensor(x.tolist()) for x in (quantiles[:-1], np.diff(quantiles) + _TINY, np.diff(levels))
            )
            return (((trace[..., None] / self.scale - starts) / widths).clamp(0, 1) * rises).sum(dim=-1)
        return torch.special.gammainc(torch.full_like(trace, self.shape), trace / self.scale)

    def supports(self, level: float) -> bool:
        return self._rank(level) <= len(self.ratios)

    def radius(self, covariance: np.ndarray, level: float) -> float:
        """The conformal radius for a spread (3, 3), in the units of its standard deviations."""
        if not self.supports(level):
            needed = math.ceil(self.frames_per_observation * level / (1 - level) - 1e-9)
            alike = ", since its neighbouring frames err alike" if self.frames_per_observation > 1 else ""
            raise ConfigError(
                f"A radius at level {level} needs {needed} calibration frames{alike}, and the model has "
                f"{len(self.ratios)}. Ask for a lower level, or hold out more frames."
            )
        return self.ratios[self._rank(level) - 1] * math.sqrt(np.trace(covariance))

    def _rank(self, level: float) -> int:
        """Conformal prediction allows for one more observation, and in a video that is a stretch of frames."""
        if not 0 < level < 1:
            raise ConfigError(f"A level is a probability between 0 and 1, such as 0.9, not {level}.")
        return max(1, math.ceil((len(self.ratios) + self.frames_per_observation) * level - 1e-9))


def correlation_time(series: np.ndarray) -> float:
    """One plus twice the sum of the ranks' autocorrelations, up to the first that chance could give."""
    ranks = stats.rankdata(series) - (len(series) + 1) / 2
    total = 1.0
    for lag in range(1, len(series) // 4):
        correlation = float(ranks[lag:] @ ranks[:-lag]) / max(float(ranks @ ranks), _TINY)
        if correlation < 2 / math.sqrt(len(series)):
            break
        total += 2 * correlation
    return total


def _small_sample_variance(samples: int) -> float:
    """The squared half-width of Student's interval, in units of a variance that is taken from this many samples."""
    return float(stats.t.ppf((1 + ELLIPSOID_LEVEL) / 2, samples - 1)) ** 2 * samples / (samples - 1)


def _fit_ellipsoids(
    errors: np.ndarray, covariances: np.ndarray, traces: np.ndarray, roundness: float
) -> tuple[float, float]:
    """The factor at which rounded ellipsoids hold their share of the errors, and their mean log volume then."""
    shapes = (1 - roundness) * covariances + roundness * traces[:, None, None] / 3 * np.eye(3)
    mahalanobis = np.einsum("ni,nij,nj->n", errors, np.linalg.inv(shapes), errors)
    factor = math.sqrt(max(np.quantile(mahalanobis, ELLIPSOID_LEVEL), _TINY) / stats.chi2.ppf(ELLIPSOID_LEVEL, 3))
    return factor, 3 * math.log(factor) + float(np.linalg.slogdet(shapes)[1].mean()) / 2


@dataclass(frozen=True)
class PoseCalibration:
    """All that calibration fits. A *spread* is the covariance that `errors` predicts, before it is scaled.

    Attributes:
        position: From a spread's position block to its percentile, its scale and its radii.
        rotation: The same for the rotation block.
        samples: How many samples each held-out frame had.
        errors: From a pose's evidence to its spread.
        trust: From a calibrated covariance to the probability of being within a tolerance.
        fit_limits: The residuals that a photo may have.
    """

    position: SpreadCalibration
    rotation: SpreadCalibration
    samples: int
    errors: ErrorModel
    trust: TrustModel
    fit_limits: FitLimits

    @classmethod
    def fit(cls, held_out: HeldOutErrors, settings: PoseCalibrationSettings) -> "PoseCalibration":
        held_out = held_out.thinned(MOST_FRAMES)
        error_model = ErrorModel.fit(held_out, settings.by_novelty)
        spreads = error_model.covariance(held_out.evidence)
        position, rotation = (
            SpreadCalibration.fit(held_out.errors[:, block].numpy(), spreads[:, block, block].numpy())
            for block in (POSITION, ROTATION)
        )
        # Scaling multiplies the root of each block's trace by its factor.
        deviations = spreads.diagonal(dim1=1, dim2=2).reshape(-1, 2, 3).sum(dim=2).sqrt()
        deviations = deviations * spreads.new_tensor([position.factor, rotation.factor])
        ratios = held_out.errors.view(-1, 2, 3).norm(dim=2) / deviations
        trust = TrustModel(tuple(map(tuple, ratios.tolist())), settings.trusted_probability)
        return cls(position, rotation, held_out.samples, error_model, trust, FitLimits.fit(held_out.evidence))

    def supports(self, level: float) -> bool:
        """Whether there were enough held-out frames for both radii at this level."""
        return self.position.supports(level) and self.rotation.supports(level)

    def holds_for(self, samples: int) -> bool:
        """Whether an estimate from this many samples gets error bars. One sample does only if it was calibrated so."""
        return samples > 1 or self.samples == 1

    def spread(self, evidence: PoseEvidence, samples: int) -> Tensor:
        """The spreads (B, 6, 6) of estimates from this many samples. Far fewer than in calibration widen them."""
        spread = self.errors.covariance(evidence)
        if 1 < samples < self.samples / 2:
            return spread * (_small_sample_variance(samples) / _small_sample_variance(self.samples))
        return spread

    def score(self, covariance: Tensor) -> Tensor:
        """The mean (...) of the position and rotation percentiles of spreads (..., 6, 6)."""
        position = self.position.percentile(covariance[..., POSITION, POSITION])
        return (position + self.rotation.percentile(covariance[..., ROTATION, ROTATION])) / 2

    def scale(self, covariance: Tensor) -> Tensor:
        """Calibrated covariances (..., 6, 6) from spreads. Each block's trace grows by its factor squared."""
        gains, spheres = [], []
        for block, part in ((POSITION, self.position), (ROTATION, self.rotation)):
            variance = covariance.diagonal(dim1=-2, dim2=-1)[..., block].mean(dim=-1)
            gains += [torch.full_like(variance, part.factor * math.sqrt(1 - part.roundness))] * 3
            spheres += [part.factor**2 * part.roundness * variance] * 3
        gain, sphere = (torch.stack(parts, dim=-1)[..., None] for parts in (gains, spheres))
        return covariance * (gain * gain.mT) + sphere * torch.eye(6, dtype=gain.dtype, device=gain.device)
