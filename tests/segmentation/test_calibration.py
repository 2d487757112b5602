import numpy as np
import pytest
import torch
from scipy import optimize, special

from tests.segmentation.made_up import result_of
from vision_uq import ConfigError, DataError
from vision_uq.segmentation.calibration.curves import SET_THRESHOLDS, ErrorCurves
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration

CLASSES, VOID = ("common", "middling", "rare"), 255


def image(rng, too_sure=2.0):
    """Probabilities (3, 20, 20) that are `too_sure` times too sharp, and a mask. Images differ in difficulty."""
    logits = rng.normal(size=(3, 20, 20)) * rng.uniform(1, 3) + np.array([2, 0, -1.5])[:, None, None]
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(0).astype(np.uint8)
    truth[0] = VOID
    return special.softmax(too_sure * logits, axis=0).astype(np.float32), truth


def fit(images):
    return SegmentationCalibration.fit((ErrorCurves.of_image(torch.tensor(p), y, VOID) for p, y in images), 40)


def result(p, calibration):
    return result_of(p, CLASSES, calibration, samples=40)


def covered(sets, truth, of=None):
    rows, columns = np.nonzero(truth != VOID if of is None else truth == of)
    return sets[truth[rows, columns], rows, columns].mean()


@pytest.fixture(scope="module")
def images():
    rng = np.random.default_rng(0)
    return [image(rng) for _ in range(400)]


@pytest.fixture(scope="module")
def calibration(images):
    return fit(images[:100])


def test_the_temperature_minimises_the_log_loss(images, calibration):
    logits = np.concatenate([np.log(p[:, truth != VOID].T) for p, truth in images[:100]])
    truth = np.concatenate([truth[truth != VOID] for _, truth in images[:100]])
    best = optimize.minimize_scalar(
        lambda t: -special.log_softmax(logits / t, axis=1)[np.arange(len(truth)), truth].mean(), bounds=(0.5, 4)
    )
    assert calibration.temperature == pytest.approx(best.x, rel=2e-3)
    assert calibration.temperature == pytest.approx(2, rel=0.03)


def test_the_threshold_is_the_highest_that_conformal_risk_control_allows(images, calibration):
    def risk(threshold):
        misses = [1 - covered((p >= threshold) | (p == p.max(0)), truth) for p, truth in images[:100]]
        return (sum(misses) + 1) / 101

    chosen = calibration.set_thresholds(0.95, CLASSES)[0]
    assert risk(chosen) <= 0.05 < risk(SET_THRESHOLDS[np.searchsorted(SET_THRESHOLDS, chosen) + 1])


def test_sets_cover_new_images_and_by_class_they_cover_the_rare_one(images, calibration):
    def coverage(by_class, of=None):
        return np.mean([covered(result(p, calibration).prediction_set(0.95, by_class), y, of) for p, y in images[100:]])

    assert 0.95 <= coverage(False) <= 0.97
    assert coverage(False, of=2) < 0.9
    assert all(0.945 <= coverage(True, of) <= 0.98 for of in range(3))


def test_a_set_is_never_empty(images, calibration):
    p = images[0][0]
    assert np.array_equal(result(p, calibration).prediction_set(0.1), p == p.max(0))


def test_too_few_frames_for_the_level_is_an_error(images):
    p = images[0][0]
    assert result(p, fit(images[:19])).prediction_set(0.95).mean() > 0.5
    with pytest.raises(ConfigError, match="need 19 calibration frames, and the model has 18"):
        result(p, fit(images[:18])).prediction_set(0.95)
    with pytest.raises(ConfigError, match="between 0 and 1"):
        result(p, fit(images[:18])).prediction_set(95)


def test_a_class_in_too_few_frames_is_named(images):
    without = [(p, np.where(truth == 2, VOID, truth)) for p, truth in images[:30]]
    with pytest.raises(ConfigError, match="that hold rare, and the model has 2"):
        result(images[0][0], fit([*without, *images[:2]])).prediction_set(0.9, by_class=True)
    assert result(images[0][0], fit(without)).prediction_set(0.9, by_class=True)[CLASSES.index("rare")].all()


def test_abstaining_leaves_the_error_rate_asked_for(images, calibration):
    kept = [(p.argmax(0) != y)[(y != VOID) & ~result(p, calibration).abstain(0.05)] for p, y in images[100:]]
    assert np.concatenate(kept).mean() == pytest.approx(0.05, abs=0.007)
    assert not result(images[0][0], calibration).abstain(0.5).any()


def test_a_model_that_is_sure_and_wrong_must_abstain_everywhere():
    p = np.eye(3, dtype=np.float32)[np.zeros((4, 4), int)].transpose(2, 0, 1)
    assert result(p, fit([(p, np.eye(4, dtype=np.uint8))])).abstain(0.01).all()


def test_void_frames_count_for_nothing(images):
    void = (images[0][0], np.full((20, 20), VOID, np.uint8))
    assert fit([void, *images[:3]]) == fit(images[:3])
    with pytest.raises(DataError, match="no labelled pixel"):
        fit([void])


def test_without_a_calibration_the_cure_is_named(images):
    with pytest.raises(ConfigError, match="vision-uq calibrate"):
        result(images[0][0], None).prediction_set()
