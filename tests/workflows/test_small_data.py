"""From a folder of two dozen photos with thin lines to a review queue and an ONNX file."""

import csv
from dataclasses import replace
from itertools import product

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score

import vision_uq
from tests.data.making import save
from tests.exported import (
    DECISION_OVERRIDES,
    ERROR_RATE,
    LEVEL,
    SEED,
    assert_is_flat_and_portable,
    assert_same_segmentation,
    metadata,
    runtimes,
)
from vision_uq.cli.main import main
from vision_uq.splits.roles import Roles

SAMPLES = 3
TINY = [
    "device=cpu", "input.short_side=32", "train.precision=float32", "train.steps=25", "train.validations=1",
    "model.pretrained=false", "model.encoder.name=small", "model.encoder.outputs=[stem]", "model.detail_encoder=null",
    "model.encoder.dropout_after=[stem]", "model.widths=[8]", "model.mirror=false", "cache.views=2",
    "train.learning_rate=0.05", f"calibration.samples={SAMPLES}",
]  # fmt: skip


def drawn(seed, size=(40, 52)):
    rng, mask = np.random.default_rng(seed), np.zeros(size, np.uint8)
    cv2.line(mask, (0, int(rng.integers(size[0]))), (size[1], int(rng.integers(size[0]))), 1, 2)
    grey = cv2.blur(rng.normal(150, 25, size), (3, 3)) - rng.uniform(30, 110) * mask
    return np.dstack([grey.clip(0, 255).astype(np.uint8)] * 3), mask


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lines")
    for seed in range(26):
        for kind, pixels in zip(("images", "masks"), drawn(seed), strict=True):
            save(root / ("train" if seed < 20 else "test") / kind / f"{seed}.png", pixels)
    (root / "classes.txt").write_text("background\n<b>/crack\n")
    return root


@pytest.fixture(scope="module")
def path(root, tmp_path_factory):
    return vision_uq.train("small_data", root, tmp_path_factory.mktemp("run"), [*TINY, "data.folds=null"])


@pytest.fixture(scope="module")
def model(path):
    return vision_uq.load(path, "cpu")


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_every_frame_trains_and_calibrates_and_none_picks(model):
    manifest = model.description.trained_on.manifest
    trained = manifest.digests("trained")
    assert (len(trained), manifest.digests("validated"), manifest.digests("calibrated")) == (20, set(), trained)
    result = model.predict(drawn(30)[0], SAMPLES)
    assert result.prediction_set(0.95).any(axis=0).all()
    assert result.abstain(0.02).any()


@pytest.mark.parametrize(("frames", "most", "picking"), [(24, 500, 0), (60, 500, 20), (101, 500, 0), (101, 34, 67)])
def test_held_out_frames_pick_or_calibrate_but_not_both(frames, most, picking, root):
    data = vision_uq.open_dataset(root)
    data = data.with_frames(replace(data.frames[0], name=str(number), group=None) for number in range(frames))
    picks, calibrates = Roles(most, False).divide(data)
    numbers = sorted(int(frame.name) for frame in picks.frames + calibrates.frames)
    assert (len(picks), numbers) == (picking, [*range(frames)])


@pytest.mark.parametrize("size", [(70, 45), (9, 50)])
def test_thin_things_are_predicted_in_tiles_by_every_call(size, model):
    photo = drawn(30, size)[0]
    result, batch = (
        model.predict(photo, SAMPLES),
        model.predict_batch(torch.tensor(photo).permute(2, 0, 1)[None], SAMPLES),
    )
    assert model.tiled
    assert np.array_equal(result.entropy, model.predict_tiled(photo, SAMPLES).entropy)
    for name in ("probabilities", "variance", "unknown", "novelty", "expected_dice", "expected_quality"):
        np.testing.assert_allclose(getattr(batch, name)[0], getattr(result, name), atol=1e-4, err_msg=name)


def test_the_metrics_are_those_that_a_user_would_find(model, root, tmp_path):
    metrics = vision_uq.evaluate(model, tmp_path, samples=SAMPLES, overrides=["overlays=false"])
    frames, name = vision_uq.open_dataset(root, "test"), model.classes[1]
    masks, results = [x.mask for x in frames], zip(*(model.compare(x.image, SAMPLES) for x in frames), strict=True)
    for found, own in zip((metrics, metrics["single_pass"]), results, strict=True):
        dice = np.array([f1_score(mask.ravel(), x.labels.ravel()) for x, mask in zip(own, masks, strict=True)])
        assert found["dice"] == found["class_dice"][name] == pytest.approx(dice.mean())
        error = abs(dice - [x.expected_quality for x in own]).mean()
        assert found["quality"]["mean_error"] == pytest.approx(error, abs=1e-4)
        recall = np.mean([x.recall_mask(name)[mask == 1].mean() for x, mask in zip(own, masks, strict=True)])
        assert found["recall_masks"][name]["recall"] == pytest.approx(recall)
        width = np.median([np.diff(x.area_interval(name)) for x in own])
        assert found["area_intervals"][name]["median_width"] == pytest.approx(width, rel=1e-3)
    assert metrics["dice"] > 0.5
    assert "Which images should a person check?" in (tmp_path / "report.html").read_text()


def test_predict_writes_the_queue_and_the_masks_asked_for(model, path, tmp_path, capsys):
    photos = {"a": drawn(31)[0], "<i>": drawn(32)[0], "z blank": np.full((40, 52, 3), 150, np.uint8)}
    for name, photo in photos.items():
        save(tmp_path / f"in/{name}.png", photo)
    out = tmp_path / "out"
    words = ["predict", f"checkpoint={path}", f"input={tmp_path / 'in'}", f"out={out}", f"samples={SAMPLES}"]
    for wrong, cause in (("sets=0.99", "need 99"), ("recall=0.99", "need 99"), ("tiled=false", "trained on crops")):
        assert (main([*words, wrong]), cause in capsys.readouterr().err) == (1, True)
    assert main([*words, "sets=0.95", "abstain=0.05", "recall=0.8"]) == 0
    queue, page, result = (
        rows(out / "review.csv"),
        (out / "review.html").read_text(),
        model.predict(photos["a"], SAMPLES),
    )
    qualities = [float(row["expected_quality"]) for row in queue]
    assert (queue[0]["name"], qualities) == ("z blank.png", sorted(qualities))
    assert (page.count("<img"), "<i>." in page, "<b>" in page) == (3, False, False)
    row = next(row for row in rows(out / "frames.csv") if row["name"] == "a.png")
    cells = [float(row[key]) for key in ("expected_quality", "area_low_<b>/crack", "area_high_<b>/crack")]
    assert cells == pytest.approx([result.expected_quality, *result.area_interval(1)], rel=1e-3)
    masks = {"set_1__b_crack": result.prediction_set(0.95)[1], "abstain": result.abstain(0.05)}
    for folder, mask in (masks | {"recall_1__b_crack": result.recall_mask(1, 0.8)}).items():
        assert np.array_equal(Image.open(out / folder / "a.png.png"), mask * 255)


def test_onnx_tiles_photos_of_any_size_and_decides_as_the_library_does(model, path, tmp_path):
    out = tmp_path / "m.onnx"
    assert model.description.preprocessing.tiled
    assert main(["export", f"checkpoint={path}", f"out={out}", f"samples={SAMPLES}", *DECISION_OVERRIDES]) == 0
    assert_is_flat_and_portable(out, model)
    level = list(metadata(out, "recall_thresholds")).index("0.9")
    batches = [np.stack([drawn(33, size)[0], drawn(34, size)[0]]) for size in ((32, 32), (9, 50), (101, 67))]
    for run, photos in product(runtimes(out), [*batches, np.zeros((1, 40, 40, 3), np.uint8)]):
        outputs = run(photos)
        assert_same_segmentation(outputs, model, photos, SAMPLES)
        found = {name: values[0] for name, values in outputs.items()}
        result = model.predict(photos[0], SAMPLES, SEED)
        np.testing.assert_allclose(found["expected_dice"], result.expected_dice, atol=2e-3)
        np.testing.assert_allclose(found["area_intervals"][1], result.area_interval(1, LEVEL), atol=1.5)
        assert (found["prediction_set"] != result.prediction_set(LEVEL)).sum() <= 1
        assert (found["abstain"] != result.abstain(ERROR_RATE)).sum() <= 1
        assert (found["recall_mask"][1] != result.recall_mask(1, LEVEL)).sum() <= 1
        by_hand = (found["raw_probabilities"][1] >= found["recall_thresholds"][level, 1]) | (found["labels"] == 1)
        assert (by_hand != result.recall_mask(1, 0.9)).sum() <= 1
