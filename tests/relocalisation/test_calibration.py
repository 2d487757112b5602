import numpy as np
import pytest
import torch
from scipy import stats

from vision_uq import ConfigError
from vision_uq.relocalisation.settings import PoseCalibrationSettings
from vision_uq.relocalisation.uncertainty.calibration import PoseCalibration, SpreadCalibration
from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors, PoseEvidence
from vision_uq.relocalisation.uncertainty.trust import default_tolerance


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


def test_frames_that_repeat_each_other_count_as_one():
    rng, covered = np.random.default_rng(2), []
    for _ in range(100):
        fitted = SpreadCalibration.fit(*(x.repeat(10, axis=0) for x in frames(rng, 19)))
        new = frames(rng, 40)
        if fitted.supports(0.9):
            covered += [np.linalg.norm(e) <= fitted.radius(c, 0.9) for e, c in zip(*new, strict=True)]
    assert len(covered) > 90 * 40
    assert fitted.frames_per_observation > 5
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)  # 0.855 if each counted


def test_a_level_that_only_repeated_frames_would_support_is_refused():
    fitted = SpreadCalibration.fit(*(x.repeat(10, axis=0) for x in frames(np.random.default_rng(2), 19)))
    assert (fitted.supports(0.9), fitted.supports(0.99)) == (True, False)
    with pytest.raises(ConfigError, match="err alike"):
        fitted.radius(np.eye(3), 0.99)


@pytest.mark.parametrize(("level", "cause"), [(0.9, "needs 9 calibration frames"), (90, "between 0 and 1")])
def test_a_level_that_cannot_be_promised_is_an_error(level, cause):
    with pytest.raises(ConfigError, match=cause):
        SpreadCalibration.fit(*frames(np.random.default_rng(0), 8)).radius(np.eye(3), level)


@pytest.mark.parametrize(("deviations", "is_round"), [((1, 0.01, 0.01), False), ((1, 1, 1), True)])
def test_a_thin_spread_is_rounded_only_where_the_errors_are_round(deviations, is_round):
    errors, thin = np.random.default_rng(0).normal(size=(2000, 3)) * deviations, np.diag([1, 1e-4, 1e-4])
    assert (SpreadCalibration.fit(errors, np.tile(thin, (2000, 1, 1))).roundness > 0.5) == is_round


def held_out(seed, count):
    """Errors of twice the samples' deviation and an error of the map, both in proportion to the novelty."""
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(count, 6, 6)) * rng.gamma(3, 0.002, (count, 1, 1))
    raw, novelty = roots @ roots.swapaxes(1, 2), rng.uniform(0.1, 0.3, count)
    true = (4 * raw + np.diag(np.repeat([0.03, 0.01], 3)) ** 2) * (novelty[:, None, None] / 0.2) ** 2
    errors = np.einsum("nij,nj->ni", np.linalg.cholesky(true), rng.normal(size=(count, 6)))
    return HeldOutErrors(torch.tensor(errors), PoseEvidence(torch.tensor(raw), torch.tensor(novelty)), 40), true


def test_the_whole_covariance_and_the_probabilities_are_the_true_ones():
    fitted = PoseCalibration.fit(held_out(0, 1000)[0], PoseCalibrationSettings(by_novelty=True))
    new, true = held_out(1, 300)
    covariances = fitted.scale(fitted.spread(new.evidence, 40))
    ratios = np.linalg.eigvals(np.linalg.solve(true, covariances.numpy())).real
    assert np.quantile(ratios, [0.05, 0.95]) == pytest.approx([0.9, 1.3], abs=0.2)  # the easiest are widened

    draws = np.linalg.cholesky(true) @ np.random.default_rng(2).normal(size=(6, 500))
    within = (np.linalg.norm(draws[:, :3], axis=1) < 0.08) & (np.linalg.norm(draws[:, 3:], axis=1) < np.radians(4))
    assert np.abs(fitted.trust.probability(covariances, 0.08, 4).numpy() - within.mean(axis=1)).mean() < 0.04


@pytest.mark.parametrize("samples", [2, 4, 10])
def test_radii_still_cover_with_far_fewer_samples_than_calibration_had(samples):
    rng = np.random.default_rng(0)

    def sampled(count):
        """Frames whose errors are drawn as their samples are."""
        draws = rng.normal(size=(1000, 1 + count, 6)) * rng.gamma(3, 0.01, (1000, 1, 1)) * [1, 0.2, 0.2, 1, 1, 1]
        centred = draws[:, 1:] - draws[:, 1:].mean(axis=1, keepdims=True)
        evidence = PoseEvidence(torch.tensor(centred.swapaxes(1, 2) @ centred / count), torch.zeros(1000).double())
        return HeldOutErrors(torch.tensor(draws[:, 0]), evidence, count)

    fitted, new = PoseCalibration.fit(sampled(40), PoseCalibrationSettings()), sampled(samples)
    radii = [fitted.position.radius(x[:3, :3], 0.9) for x in fitted.spread(new.evidence, samples).numpy()]
    assert np.mean(new.errors[:, :3].norm(dim=1).numpy() <= radii) > 0.87


@pytest.mark.parametrize(
    ("size", "units", "length"),
    [(0.1, "metres", 0.05), (2, "metres", 0.25), (80, "metres", 0.8), (7, "scene units", 0.7)],
)
def test_the_default_tolerance_follows_the_scene(size, units, length):
    assert default_tolerance(size, units) == (length, 5)
