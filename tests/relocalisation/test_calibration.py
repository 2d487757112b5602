import numpy as np
import pytest
import torch
from scipy import stats

from vision_uq.errors import ConfigError
from vision_uq.relocalisation.calibration import PoseCalibration, SpreadCalibration
from vision_uq.relocalisation.settings import PoseCalibrationSettings


def frames(rng, count):
    """Errors whose true covariance is nine times the reported one, and the reported covariances."""
    variances = rng.gamma(3.0, 0.01, (count, 1)) * [0.2, 0.3, 0.5]
    return 3 * rng.normal(size=(count, 3)) * np.sqrt(variances), variances[:, None] * np.eye(3)


def test_the_fit_finds_the_gamma_and_the_missing_factor():
    errors, covariances = frames(np.random.default_rng(0), 5000)
    fitted = SpreadCalibration.fit(errors, covariances)
    assert (fitted.shape, fitted.scale, fitted.factor) == pytest.approx((3, 0.01, 3), rel=0.05)
    expected = stats.gamma.cdf(np.trace(covariances, axis1=1, axis2=2), fitted.shape, scale=fitted.scale)
    np.testing.assert_allclose(fitted.percentile(torch.tensor(covariances)), expected, atol=1e-6)


def test_radii_cover_as_promised_on_average_even_from_few_frames():
    rng, covered = np.random.default_rng(1), []
    for _ in range(400):
        fitted = SpreadCalibration.fit(*frames(rng, 19))
        covered += [np.linalg.norm(e) <= fitted.radius(c, 0.9) for e, c in zip(*frames(rng, 20), strict=True)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize(("level", "cause"), [(0.9, "needs 9 calibration frames"), (90, "between 0 and 1")])
def test_a_level_that_cannot_be_promised_is_an_error(level, cause):
    with pytest.raises(ConfigError, match=cause):
        SpreadCalibration.fit(*frames(np.random.default_rng(0), 8)).radius(np.eye(3), level)


@pytest.mark.parametrize(("deviations", "is_round"), [((1, 0.01, 0.01), False), ((1, 1, 1), True)])
def test_a_thin_spread_is_rounded_only_where_the_errors_are_round(deviations, is_round):
    rng, poses = np.random.default_rng(0), torch.eye(4, dtype=torch.float64).repeat(2000, 1, 1)
    truth, thin = poses.clone(), torch.diag(torch.tensor([1, 1e-4, 1e-4] * 2, dtype=torch.float64)).repeat(2000, 1, 1)
    truth[:, :3, 3] = shifts = torch.tensor(rng.normal(size=(2000, 3)) * deviations)
    covariance = PoseCalibration.fit(poses, thin, truth, PoseCalibrationSettings()).scale(thin[0])[:3, :3]
    inside = ((shifts @ covariance.inverse()) * shifts).sum(dim=1) < 6.2514  # chi-squared, 3 degrees, 90%
    assert float(inside.double().mean()) == pytest.approx(0.9, abs=0.002)
    assert float(covariance[0, 0]) < 3
    assert (float(covariance[1, 1]) > 0.5) == is_round
