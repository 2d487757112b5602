import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import special, stats
from sklearn import calibration, metrics

from vision_uq.segmentation.evaluation.metrics import PixelScores, Ranking, SegmentationMetrics, Truth
from vision_uq.segmentation.models.loss import SegmentationObjective, class_weights
from vision_uq.segmentation.settings import SegmentationLossSettings


def count(found, p, truth, void, **maps):
    """One image, from arrays."""
    maps = {name: torch.tensor(x)[None] for name, x in maps.items()}
    truth = Truth.of(torch.tensor(truth)[None], void)
    found.add(PixelScores.of(torch.tensor(p)[None], truth), truth, maps)


@pytest.mark.parametrize("void", [255, 5])
def test_figures_agree_with_scikit_learn(void):
    rng = np.random.default_rng(0)
    truth = rng.choice([0, 1, 2, 3, void], size=(3, 60, 50)).astype(np.uint8)  # class 4 never occurs
    logits = 2 * rng.normal(size=(3, 6, 60, 50)) + 4 * (np.arange(6)[:, None, None] == truth[:, None])
    logits[:, 4:] = -30
    probabilities = special.softmax(logits, axis=1).astype(np.float32)
    ours = SegmentationMetrics(6, void)
    for p, mask in zip(probabilities, truth, strict=True):
        count(ours, p, mask, void, entropy=stats.entropy(p))

    p, y = probabilities.transpose(0, 2, 3, 1)[truth != void], truth[truth != void]
    labels, confidence = p.argmax(1), p.max(1)
    wrong, kept = labels != y, np.arange(1, len(y) + 1)
    accuracy, mean_confidence = calibration.calibration_curve(~wrong, confidence, n_bins=15)
    sizes = np.histogram(confidence, 15, (0, 1))[0]
    exact = {
        "miou": metrics.jaccard_score(y, labels, average="macro"),
        "pixel_accuracy": metrics.accuracy_score(y, labels),
        "class_accuracy": metrics.balanced_accuracy_score(y, labels),
        "nll": metrics.log_loss(y, p, labels=range(6)),
        "ece": np.average(abs(accuracy - mean_confidence), weights=sizes[sizes > 0]),
        "error_auroc": metrics.roc_auc_score(wrong, 1 - confidence),
        "ause": np.mean((np.cumsum(wrong[np.argsort(-confidence)]) - np.cumsum(np.sort(wrong))) / kept),
        "error_auroc_entropy": metrics.roc_auc_score(wrong, stats.entropy(p, axis=1)),
    }
    assert {key: ours.figures()[key] for key in exact} == pytest.approx(exact, abs=1e-4)


def test_an_all_void_mask_leaves_every_figure_undefined_and_the_loss_finite():
    ours = SegmentationMetrics(2, 255)
    count(ours, np.full((2, 4, 4), 0.5), np.full((4, 4), 255), 255)
    assert np.isnan(list(ours.figures().values())).all()
    objective = SegmentationObjective(np.ones(2), 255, None)
    assert objective({"logits": torch.randn(1, 2, 4, 4)}, np.full((1, 4, 4), 255)) == 0


def test_median_frequency_counts_only_the_images_that_hold_a_class():
    counts = np.array([[80, 20, 0, 0], [90, 0, 10, 0]])
    weights = class_weights(counts, SegmentationLossSettings("median_frequency"))
    np.testing.assert_allclose(weights, [0.2 / 0.85, 1, 2, 0])


def test_the_loss_on_random_pixels_estimates_the_full_one():
    logits, weights = 3 * torch.randn(2, 3, 20, 30), np.array([0.5, 1, 2])
    fine = F.interpolate(logits, (80, 120), mode="bilinear")
    targets = fine.argmax(1)
    exact = F.cross_entropy(fine, targets, torch.tensor(weights).float(), reduction="none").mean()
    assert SegmentationObjective(weights, 255, None)({"logits": logits}, targets.numpy()) == pytest.approx(exact)
    assert SegmentationObjective(weights, 255, 9000)({"logits": logits}, targets.numpy()) == pytest.approx(
        float(exact), rel=0.03
    )


def test_detection_figures_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    positive = rng.random(20_000) < 0.05
    scores, ranking = np.exp(rng.normal(size=20_000) + 2 * positive - 6), Ranking()
    ranking.add(torch.tensor(scores), torch.tensor(positive), torch.tensor(True))
    false, true, _ = metrics.roc_curve(positive, scores)
    assert ranking.detection() == pytest.approx(
        {
            "auroc": metrics.roc_auc_score(positive, scores),
            "average_precision": metrics.average_precision_score(positive, scores),
            "fpr95": false[true >= 0.95][0],
        },
        abs=1e-3,
    )


def test_brier_and_pavpu_agree_with_plain_loops():
    rng = np.random.default_rng(0)
    p = rng.dirichlet([0.3] * 3, (42, 61)).transpose(2, 0, 1).astype(np.float32)
    truth = np.where(rng.random((42, 61)) < 0.4, rng.integers(4, size=(42, 61)), p.argmax(0))
    truth[:6], entropy, found = 3, rng.random((42, 61)), SegmentationMetrics(3, ignore_index=3)
    count(found, p, truth, 3, entropy=entropy)
    known, patches = truth != 3, []
    for top, left in np.ndindex(10, 15):
        window = np.s_[4 * top : 4 * top + 4, 4 * left : 4 * left + 4]
        if known[window].any():
            patches.append([x[window][known[window]].mean() for x in (p.argmax(0) == truth, entropy)])
    accuracy, uncertainty = np.array(patches).T
    accurate, certain, figures = accuracy > 0.5, uncertainty <= uncertainty.mean(), found.figures()
    assert figures["pavpu"] == pytest.approx((accurate == certain).mean(), abs=0.015)
    assert figures["accurate_when_certain"] == pytest.approx(accurate[certain].mean(), abs=0.015)
    assert figures["brier"] == pytest.approx(((p[:, known].T - np.eye(3)[truth[known]]) ** 2).sum(axis=1).mean())
