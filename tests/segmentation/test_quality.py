"""Expected Dice, areas and recall masks, for a made-up model whose discs are off by as much as they are blurred."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn.metrics import f1_score

from tests.segmentation.made_up import result_of
from vision_uq import ConfigError
from vision_uq.segmentation.calibration.curves import ErrorCurves
from vision_uq.segmentation.calibration.thresholds import SegmentationCalibration
from vision_uq.segmentation.evaluation.metrics import Truth
from vision_uq.segmentation.evaluation.quality import caught, dice_left
from vision_uq.segmentation.quality.calibration import QualityCalibration, QualityTally
from vision_uq.segmentation.quality.scoring import foreground, image_dice

CLASSES, SIZE = ("background", "spot", "never"), (70, 40)
PHOTO = np.broadcast_to(np.arange(60, 180, 3, dtype=np.uint8)[:, None], (*SIZE, 3))


def frame(rng):
    """Probabilities and a mask. A fifth of the frames hold no spot."""
    distance, radius, blur = np.hypot(*(np.indices(SIZE) - 20)), rng.uniform(6, 12), rng.uniform(0.1, 2.5)
    radius = radius if rng.random() > 0.2 else -40
    p = special.expit((radius + blur * rng.normal() - distance) / blur)
    return np.stack([1 - p, p, 0 * p]).astype(np.float32), (distance < radius).astype(np.uint8)


def fit(frames, groups=None):
    tally, evidence = QualityTally(len(CLASSES)), []
    for p, mask in frames:
        batch, truth = result(p, None)._batch, Truth.of(torch.tensor(mask[None]), 255)
        tally.add(batch.labels, batch.class_sums(), batch.class_sums(truth.known), truth)
        evidence.append(ErrorCurves.of_image(torch.tensor(p[:, ::2, ::2]), mask[::2, ::2], 255))
    quality = QualityCalibration.fit(tally.frames(1), np.arange(len(frames)) if groups is None else groups, CLASSES)
    return replace(SegmentationCalibration.fit(evidence, 1), single_pass_quality=quality)


def result(p, calibration, photo=PHOTO):
    return result_of(p, CLASSES, calibration, photo=photo)


@pytest.fixture(scope="module")
def frames():
    rng = np.random.default_rng(0)
    return [frame(rng) for _ in range(250)]


@pytest.fixture(scope="module")
def calibration(frames):
    return fit(frames[:100])


@pytest.fixture(scope="module")
def new(frames, calibration):
    return [(result(p, calibration), mask) for p, mask in frames[100:]]


def test_expected_dice_follows_the_real_one_and_an_absent_class_counts_as_one(new):
    real = np.array([f1_score(mask.ravel(), x.labels.ravel(), zero_division=1) for x, mask in new])
    expected = np.array([x.expected_dice for x, _ in new])
    assert stats.spearmanr(expected[:, 1], real).statistic > 0.6
    assert abs(expected[:, 1] - real).mean() < 0.75 * abs(real.mean() - real).mean()
    assert expected[:, 1].mean() == pytest.approx(real.mean(), abs=0.02)
    assert expected[[not mask.any() for _, mask in new], 1].min() > 0.9
    np.testing.assert_allclose([x.expected_quality for x, _ in new], expected[:, 1], atol=0.01)


def test_finding_nothing_is_a_bad_sign_where_there_always_was_something(frames):
    empty = next(p for p, mask in frames if not mask.any())
    assert result(empty, fit([x for x in frames[:20] if x[1].any()])).expected_quality < 0.1


def test_one_of_several_classes_may_be_absent_although_every_calibration_frame_held_it(frames):
    spots = [x for x in frames[:30] if x[1].any()]
    with_bars = [(p.copy(), mask.copy()) for p, mask in spots]
    for p, mask in with_bars:
        p[:, -8:], mask[-8:] = np.array([0.01, 0.01, 0.98])[:, None, None], 2
    without = result(spots[0][0], fit(with_bars))
    assert without.expected_dice[2] > 0.8
    assert without.expected_quality > 0.8 * without.expected_dice[1]


def test_nothing_is_claimed_of_a_class_with_too_few_examples(frames):
    empty = [x for x in frames if not x[1].any()]
    spots = [x for x in frames if x[1].any()]
    for calibration in (fit(empty[:20] + spots[:2]), fit(spots[:20] + empty[:20], np.r_[np.arange(20) // 4, 5:25])):
        missed = result(empty[0][0], calibration)
        assert missed.area_interval("spot") == (0, 70 * 40)
        assert missed.expected_dice[1] == missed.expected_quality == 0


def test_finding_nothing_says_nothing_if_the_model_never_finds_the_class(frames):
    nothing = next(p for p, mask in frames if not mask.any())
    masks = [mask for _, mask in frames if mask.any()][:10] + [np.zeros(SIZE, np.uint8)] * 60
    missed = result(nothing, fit([(nothing, mask) for mask in masks]))
    assert missed.expected_dice[1] == 0
    assert missed.area_interval("spot")[1] == pytest.approx(max(mask.sum() for mask in masks), rel=1e-3)


def test_area_intervals_cover_and_beat_a_fixed_width(new):
    true, found, low, high = np.array(
        [(mask.sum(), x.labels.sum(), *x.area_interval("spot", 0.8)) for x, mask in new if mask.any()]
    ).T
    covered = ((low <= true) & (true <= high)).mean()
    assert 0.72 <= covered <= 0.9
    assert ((low <= found) & (found <= high)).all()
    assert np.median(high - low) < 2 * np.quantile(abs(true - found), covered)


def test_a_recall_mask_holds_its_share_and_the_labels(new):
    held = [x.recall_mask(1, 0.95)[mask == 1].mean() for x, mask in new if mask.any()]
    assert np.mean([x.labels[mask == 1].mean() for x, mask in new if mask.any()]) < 0.94 < np.mean(held) < 0.985
    assert all(x.recall_mask("spot", 0.1)[x.labels == 1].all() for x, _ in new)


def test_abstaining_by_class_sees_past_the_background(new):
    def error_among_spots(by_class):
        kept = np.concatenate([mask[(x.labels == 1) & ~x.abstain(0.03, by_class)] for x, mask in new])
        return 1 - kept.mean()

    assert error_among_spots(True) == pytest.approx(0.03, abs=0.02)
    assert error_among_spots(False) > 0.06


def test_mistakes_name_their_cure(frames, calibration):
    p = frames[0][0]
    for name in ("crack", 3, -1):
        with pytest.raises(ConfigError, match="background, spot, never"):
            result(p, calibration).area_interval(name)
    with pytest.raises(ConfigError, match="need 999 calibration frames, and the model has 100"):
        result(p, calibration).area_interval("spot", 0.999)
    with pytest.raises(ConfigError, match="that hold never"):
        result(p, calibration).recall_mask("never")
    with pytest.raises(ConfigError, match="vision-uq calibrate"):
        _ = result(p, replace(calibration, single_pass_quality=None)).expected_quality


def test_the_background_is_found_by_name_or_as_the_first_of_two():
    named = [("rest", "road"), ("dent", "_Background_", "rust"), ("sky", "road", "car")]
    assert [foreground(names) for names in named] == [(1,), (0, 2), (0, 1, 2)]


def test_dice_by_image_leaves_out_what_is_rightly_absent():
    counts = np.array([[[5, 1, 0], [3, 4, 0], [0, 0, 0]], np.diag([9, 0, 0]), np.zeros((3, 3))])
    np.testing.assert_allclose(image_dice(counts, (1, 2)), [8 / 12, 1, np.nan])


def test_the_review_curve_drops_the_least_expected_first():
    dice = np.arange(20) / 20
    assert dice_left(dice, dice)[4] == pytest.approx(dice[4:].mean())
    assert dice_left(-dice, dice)[4] == pytest.approx(dice[:-4].mean())
    assert (caught(dice, dice), caught(np.roll(dice, -3), dice)) == (1, 0.5)
