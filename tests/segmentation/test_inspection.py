"""Gates, regions and the training objective, each against an answer that is known without them."""

import math

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from sklearn.metrics import roc_auc_score

from vision_uq import ConfigError
from vision_uq.data.dataset import Sample
from vision_uq.segmentation.inspection.fitting import fit_decisions
from vision_uq.segmentation.inspection.good_parts import GoodParts
from vision_uq.segmentation.inspection.lines import line_contrast
from vision_uq.segmentation.inspection.objective import aligned_windows, balanced_repeats, defect_loss
from vision_uq.segmentation.inspection.parts import defects_in
from vision_uq.segmentation.inspection.queue import urgency
from vision_uq.segmentation.inspection.rates import DECISIONS, Gates, PartScores
from vision_uq.segmentation.inspection.regions import regions_of
from vision_uq.segmentation.inspection.scoring import auroc, share_of


def scores(values, parts=None):
    return PartScores.of(np.array(values, float), np.arange(len(values)) if parts is None else np.array(parts))


def decisions(gates, *log_odds, within=True):
    return [DECISIONS[x] for x in gates.decide(torch.tensor(log_odds), torch.tensor([within]))]


@pytest.mark.parametrize("apart", [1.0, 5.0])
def test_the_mean_rates_are_at_most_those_asked_although_a_part_repeats_itself(apart):
    rng, rates = np.random.default_rng(0), []
    for _ in range(1500):
        parts = np.repeat(np.arange(14), rng.integers(1, 6, 14))
        good, defective = (scores(rng.normal(mean, 1, 14)[parts], parts) for mean in (-apart / 2, apart / 2))
        gates = Gates.of(good, defective, 0.1, 0.2)
        rates.append([stats.norm.cdf(gates.passing, apart / 2), stats.norm.sf(gates.failing, -apart / 2)])
    escapes, false_rejects = np.mean(rates, axis=0)
    # With 14 parts, the gates lie at the first and the third of 15 gaps.
    assert escapes <= 1 / 15 + 0.004 and false_rejects <= 3 / 15 + 0.006
    assert apart > 1 or (escapes > 1 / 15 - 0.004 and false_rejects > 3 / 15 - 0.006)


def test_the_rates_hold_although_the_same_parts_fit_the_regression():
    rng, rates = np.random.default_rng(0), []
    defective = np.arange(38) % 2 == 0
    for _ in range(40):
        signs = torch.tensor(rng.normal(0, (0.3, 0.1), (38, 2)) + defective[:, None] * (0.4, 0.1)).float()
        regression, *kinds = fit_decisions(signs, defective, np.arange(38))
        gates = Gates.of(*kinds, 0.2, 0.2)
        spread = np.linalg.norm(np.multiply(regression.weights, (0.3, 0.1)))
        good_mean = regression.offsets[0]
        defective_mean = good_mean + np.dot(regression.weights, (0.4, 0.1))
        rates.append(
            [stats.norm.cdf(gates.passing, defective_mean, spread), stats.norm.sf(gates.failing, good_mean, spread)]
        )
    assert (np.mean(rates, axis=0) <= 0.2 + 2 * stats.sem(rates)).all()


@pytest.mark.parametrize("seed", range(5))
def test_nothing_passes_where_many_defects_look_just_like_good_parts(seed):
    kinds = np.random.default_rng(seed).permutation([0] * 20 + [1] * 8 + [2] * 30)
    signs = torch.tensor([[-0.9, 0.0], [-0.9, 0.0], [1.5, 0.0]])[kinds]
    regression, *found = fit_decisions(signs, kinds > 0, np.arange(len(kinds)))
    log_odds = regression.log_odds(signs[:, None])[:, 0].tolist()
    assert "pass" not in decisions(Gates.of(*found, 0.2, 0.1), *log_odds)


def test_what_lies_between_the_gates_or_outside_the_calibration_is_reviewed():
    gates = Gates.of(scores(range(-6, 3)), scores(range(-2, 7)), 0.1, 0.1)
    assert decisions(gates, -2.5, -2.0, 2.0, 2.5) == ["pass", "review", "review", "fail"]
    assert decisions(gates, -9.0, 9.0, within=False) == ["review", "review"]


def test_a_photo_unlike_every_good_one_does_not_pass_where_known_defects_are_glaring():
    gates = Gates.of(scores([-9] * 9), scores([9] * 9), 0.1, 0.1)
    assert decisions(gates, -9.0, -4.0, 0.5) == ["pass", "review", "fail"]


def test_too_few_parts_are_an_error_that_counts_them():
    good, defective = scores(range(19)), scores(range(30), np.arange(30) // 3)
    with pytest.raises(ConfigError, match=r"escapes=0.05 takes 19 defective parts.*had 10.*escapes=0.091"):
        Gates.of(good, defective, 0.05, 0.05)
    assert Gates.of(good, defective, 0.091, 0.05).passing == 0
    with pytest.raises(ConfigError, match="false_rejects is a share"):
        Gates.of(good, defective, 0.1, 5)


@pytest.mark.parametrize(
    ("corners", "thickness", "length"),
    [
        ([(10, 10), (110, 10)], 1, 101),
        ([(10, 10), (102, 48)], 1, 100.5),
        ([(10, 10), (10, 90), (70, 90)], 1, 141),
        ([(300, 300), (300, 300)], 400, 401),
        ([(5, 5), (5, 5)], 1, 1),
    ],
)
def test_a_region_is_as_long_as_the_way_through_it(corners, thickness, length):
    labels = cv2.polylines(np.zeros((600, 600), np.uint8), [np.array(corners)], False, 2, thickness)
    (region,) = regions_of(labels, [1, 2])
    assert region.length() == pytest.approx(length, rel=0.04)
    rows, columns = np.nonzero(labels)
    assert region.box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert region.area == len(rows)
    np.testing.assert_array_equal(cv2.fillPoly(np.zeros_like(labels), [region.outline()], 2), labels)


def test_a_photo_with_no_known_pixel_or_a_hidden_defect_is_not_a_good_part():
    def defects(mask, unknown=None):
        return defects_in(Sample("", np.zeros(0), np.array([mask]), unknown=unknown), ("dent", "background", "void"), 2)

    assert (defects([1, 2]), defects([0, 1])) == ((), (0,))
    assert defects([2, 2]) is defects([1, 2], np.array([[False, True]])) is None


def test_a_fold_is_not_compared_with_its_own_patches():
    embeddings = {fold: F.normalize(torch.randn(2, 16, 3, 3), dim=1) for fold in range(3)}
    good_parts = GoodParts.fit(embeddings, torch.zeros(6, 2))
    photo = embeddings[0][:1]
    assert good_parts.distances(photo).max() < 0.01
    others = torch.cat([embeddings[1], embeddings[2]]).permute(0, 2, 3, 1).reshape(-1, 16)
    nearest = 1 - (photo[0].permute(1, 2, 0) @ others.T).amax(dim=2)
    found = good_parts.without(0).distances(photo)[0] * good_parts.unit
    assert found[1, 2].item() == pytest.approx(nearest[:2, :2].mean().item(), abs=2e-3)


@pytest.mark.parametrize("turn", [lambda x: x, lambda x: x.transpose(2, 3)])
def test_a_line_s_contrast_is_its_ratio_of_grey_levels_and_an_edge_has_none(turn):
    photo = torch.full((1, 3, 40, 60), 0.46)
    photo[..., 10], photo[..., 25], photo[..., 45:] = 0.21, 0.96, 0.1
    dark, bright = turn(line_contrast(turn(photo)))[0, :, 20]
    assert (dark[10].item(), bright[25].item()) == pytest.approx((math.log(2), math.log(2)), rel=1e-4)
    assert dark[35:].max() == bright[35:].max() == 0


@pytest.mark.parametrize("degrees", [0, 11, 30, 45, 100])
def test_a_hairline_that_no_patch_shows_is_an_anomaly_at_its_place(degrees):
    torch.manual_seed(0)
    embeddings = {fold: F.normalize(torch.randn(4, 16, 5, 5), dim=1) for fold in range(2)}
    photos = 0.5 + 0.02 * torch.randn(9, 1, 64, 64).expand(-1, 3, -1, -1)
    good_parts = GoodParts.fit(embeddings, line_contrast(photos[:8]).amax(dim=(2, 3)))
    assert good_parts(embeddings[0][:1], photos[8:]).max() < 1.3

    steps = torch.arange(-10, 11)
    rows, columns = ((steps * f(math.radians(degrees))).round().long() for f in (math.sin, math.cos))
    photos[8][:, 16 + rows, 48 + columns] *= 0.7
    anomaly = good_parts(embeddings[0][:1], photos[8:])[0]
    assert anomaly[:5, 5:].max() > 2
    assert anomaly[6:].max() < 1.3


def test_windows_show_one_part_of_the_view_in_every_map():
    windows = aligned_windows([(336, 112), (24, 8), (42, 14)], np.array([0.9, 0.1]), 0.5)
    assert windows == [np.s_[168:336, 0:56], np.s_[12:24, 0:4], np.s_[21:42, 0:7]]
    assert aligned_windows([(50, 50), (7, 7)], np.array([0.5, 0.5]), 0.5)[1] == np.s_[0:7, 0:7]


def test_a_few_defective_photos_get_most_of_the_draws():
    held = np.zeros((205, 3), bool)
    held[:4, 0] = held[4, 1] = True
    repeats = balanced_repeats(held)
    assert np.array([repeats[:4].sum(), repeats[4], repeats[5:].sum()]) / repeats.sum() == pytest.approx(
        [0.325, 0.325, 0.35], abs=0.005
    )


def test_a_class_that_has_died_out_is_still_pulled_back_and_void_pixels_cost_nothing():
    logits = torch.tensor([[[30.0, 30.0, 0.0], [0.0, 0.0, 0.0], [0.0, 0.0, 30.0]]], requires_grad=True)
    defect_loss(logits, torch.tensor([[0, 1, 255]]), torch.tensor([[True, True, False]]), 0).backward()
    assert logits.grad[0, 1, 1] < -0.05
    assert not logits.grad[..., 2].any()


def test_shares_and_the_auroc_are_those_of_scipy_and_scikit_learn():
    flags = np.repeat(np.arange(20) < 3, 2)
    found = share_of(flags, np.ones(40, bool), np.arange(40) // 2)
    assert (found["low"], found["high"]) == pytest.approx(stats.binomtest(3, 20).proportion_ci())
    values = np.random.default_rng(0).integers(5, size=40)
    assert auroc(values[flags], values[~flags]) == pytest.approx(roc_auc_score(flags, values))


def test_the_queue_starts_with_what_needs_a_person():
    queue = [("review", 0.5, 1), ("review", 0.2, 0), ("fail", 0.99, 0), ("pass", 0.3, 0), ("fail", 0.9, 2)]
    rows = [{"decision": d, "presence": p, "objects": n, "within_calibration": True} for d, p, n in queue]
    assert sorted([rows[index] for index in (4, 2, 3, 1, 0)], key=urgency) == rows
