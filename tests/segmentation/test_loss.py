import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, jaccard_score

from vision_uq.segmentation.models.loss import SegmentationObjective, dice_loss, lovasz_loss


def test_the_lovasz_loss_of_hard_labels_is_one_minus_mean_iou():
    truth, labels = torch.randint(3, (500,)), torch.randint(4, (500,))
    expected = 1 - jaccard_score(truth, labels, labels=[0, 1, 2], average="macro")
    assert float(lovasz_loss(torch.eye(4)[labels].T, truth)) == pytest.approx(expected, abs=1e-6)


def test_the_lovasz_loss_of_probabilities_is_that_averaged_over_thresholds():
    truth, p = torch.randint(2, (50,)), torch.rand(50)
    wrong = [(truth - p).abs() > level for level in (np.arange(200) + 0.5) / 200]
    losses = [[float(w.sum() / ((truth == index) | w).sum()) for w in wrong] for index in (0, 1)]
    assert float(lovasz_loss(torch.stack([1 - p, p]), truth, negligible=0)) == pytest.approx(np.mean(losses), abs=2e-3)


def test_an_all_void_batch_has_no_loss_and_no_gradient():
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    loss = SegmentationObjective(np.ones(3), 255, None, lovasz=1.0)({"logits": logits}, np.full((2, 4, 4), 255))
    loss.backward()
    assert (loss.item(), logits.grad.abs().max().item()) == (0, 0)


def test_for_hard_predictions_the_dice_loss_is_one_minus_dice_by_image():
    labels, truth = torch.randint(3, (2, 2, 50))
    truth[0], known = truth[0] % 2, torch.rand(2, 50) > 0.2
    dice = [
        f1_score(t[k], p[k], labels=t[k].unique(), average=None) for p, t, k in zip(labels, truth, known, strict=True)
    ]
    loss = dice_loss(torch.eye(3)[labels].mT, truth, known)
    assert loss.item() == pytest.approx(1 - torch.tensor([*dice[0], *dice[1]]).mean().item())
