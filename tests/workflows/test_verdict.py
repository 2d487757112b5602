from dataclasses import replace

import numpy as np
import pytest
import torch

import vision_uq


class Oracle(torch.nn.Module):
    """A photo's red is each pixel's chance of being a crack. Above a `boldness` of 1, it claims more than that."""

    def __init__(self, boldness):
        super().__init__()
        self.boldness = boldness

    def forward(self, x):
        return self.boldness * x[:, :1].logit(1e-3)


def frames(count):
    rng = np.random.default_rng(0)
    photos = (255 * rng.beta(0.3, 0.3, (count, 32, 32, 3))).round().astype(np.uint8)
    return [(photo, rng.random((32, 32)) < photo[..., 0] / 255) for photo in photos]


@pytest.mark.parametrize(
    ("boldness", "count", "grade", "words"),
    [
        (1, 20, "good", "the uncertainty can be believed"),
        (5, 20, "bad", "its probabilities do not hold"),
        (1, 3, "neutral", "3 frame(s) are too few"),
    ],
)
def test_a_report_opens_with_a_true_verdict(boldness, count, grade, words, tmp_path):
    model = vision_uq.wrap_segmenter(Oracle(boldness), ["a", "<b>"], None, (0, 0, 0), (1, 1, 1), "sigmoid")
    verdict = vision_uq.evaluate(model, tmp_path, frames(count), overrides=["overlays=false"])["verdict"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (verdict["grade"], words in verdict["summary"]) == (grade, True)
    assert page.index(verdict["summary"]) < page.index("<table>")
    assert ("vision-uq calibrate" in verdict["findings"][-1]["answer"]) == (grade == "bad")
    assert "<b>" not in page


class Blind(torch.nn.Module):
    def forward(self, x):
        return 0 * x[:, :1] - 5


def test_a_model_that_only_says_background_is_not_told_that_its_probabilities_hold(tmp_path):
    masks = np.zeros((20, 32, 32), bool)
    masks[:, 4:6, 4:8] = True
    pairs = [(photo, mask) for (photo, _), mask in zip(frames(20), masks, strict=True)]
    model = vision_uq.wrap_segmenter(Blind(), ["background", "dent"], None, (0, 0, 0), (1, 1, 1), "sigmoid")
    metrics = vision_uq.evaluate(model, tmp_path, pairs, overrides=["overlays=false"])
    answers = {finding["question"]: finding["answer"] for finding in metrics["verdict"]["findings"]}
    assert metrics["ece"] < 0.01
    assert answers["Do the probabilities hold?"].startswith("No.")
    assert "it overlooks dent" in metrics["verdict"]["summary"]


def test_radii_that_are_too_small_are_named(relocaliser_file, tmp_path):
    model = vision_uq.load(relocaliser_file, "cpu")
    calibration = model.description.calibration
    tight = replace(calibration.position, ratios=tuple(x / 100 for x in calibration.position.ratios))
    model.description = replace(model.description, calibration=replace(calibration, position=tight))
    assert "its radii are too small" in vision_uq.evaluate(model, tmp_path)["verdict"]["summary"]
