import csv
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

import vision_uq
from tests.conftest import QUICK
from vision_uq import DataError, VisionUQWarning


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_segmentation(segmenter_file, street, tmp_path):
    metrics = vision_uq.evaluate(segmenter_file, tmp_path, samples=5, seed=3)
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    assert (metrics["frames"], metrics["samples"], len(rows(tmp_path / "frames.csv"))) == (24, 5, 24)
    assert {"miou", "pixel_accuracy", "class_accuracy", "nll", "ece", "error_auroc", "ause"} <= metrics[
        "single_pass"
    ].keys()
    assert metrics["miou"] > 5 * metrics["baselines"]["commonest_class"]["miou"]

    model, frames = vision_uq.load(segmenter_file), vision_uq.open_dataset(street / "segmentation", "test")
    results = [model.predict(sample.image, 5, 3) for sample in frames]
    truth, labels = np.stack([sample.mask for sample in frames]), np.stack([result.labels for result in results])
    assert metrics["miou"] == pytest.approx(jaccard_score(truth[truth != 255], labels[truth != 255], average="macro"))
    assert len(list((tmp_path / "overlays").rglob("*.png"))) == 4 * 24
    assert np.array_equal(Image.open(tmp_path / "overlays/uncertainty/drive09_0000.png"), results[0].heat_map())
    assert set(re.findall(r'(?:src|href)="(\w+)', (tmp_path / "report.html").read_text())) == {"data"}


def test_relocalisation(relocaliser_file, street, tmp_path):
    metrics = vision_uq.evaluate(relocaliser_file, tmp_path)
    table, truth = (
        rows(tmp_path / "frames.csv"),
        vision_uq.open_dataset(street / "relocalisation", "test").poses[:, :3, 3],
    )
    positions = np.array([[float(row[axis]) for axis in "xyz"] for row in table])
    assert metrics["median_position_m"] == pytest.approx(np.median(np.linalg.norm(positions - truth, axis=1)))
    centre = vision_uq.load(relocaliser_file).estimator.references.poses[:, :3, 3].mean(0).numpy()
    constant = metrics["baselines"]["mean_pose"]["median_position_m"]
    assert constant == pytest.approx(np.median(np.linalg.norm(truth - centre, axis=1)))
    for learned in (metrics, metrics["single_pass"], metrics["baselines"]["nearest_image"]):
        assert learned["median_position_m"] < constant / 2
    assert vision_uq.evaluate(relocaliser_file, tmp_path, split="val")["frames"] == 19


def test_two_classes_whose_names_stay_text(street, tmp_path):
    root = shutil.copytree(street / "segmentation", tmp_path / "data, é=1")
    for path in root.glob("*annot/*.png"):
        Image.fromarray((np.array(Image.open(path)) == 2).astype(np.uint8)).save(path)
    (root / "classes.txt").write_text("<script>x</script>\n=1+1\n")
    out = tmp_path / "my runs, [a]=${b}"
    metrics = vision_uq.evaluate(vision_uq.train("street", root, out, [*QUICK, "train.steps=30"]), samples=2)
    assert list(metrics["iou"]) == ["<script>x</script>", "=1+1"]
    assert min(metrics["iou"].values()) > 0.5
    page = (out / "test/report.html").read_text()
    assert "<script>x" not in page
    assert "&lt;script&gt;x" in page


def test_other_classes_or_another_task_are_errors(segmenter_file, street, tmp_path):
    root = shutil.copytree(street / "segmentation", tmp_path / "data")
    (root / "classes.txt").write_text("cat\ndog\n")
    for data, cause in ((root, "cat, dog"), (street / "relocalisation", "relocalisation data")):
        with pytest.raises(DataError, match=cause):
            vision_uq.evaluate(segmenter_file, tmp_path / "out", data)


def test_another_scene_warns(relocaliser_file, street, tmp_path):
    root = shutil.copytree(street / "relocalisation", tmp_path / "data")
    for path in root.rglob("*.pose.txt"):
        np.savetxt(path, np.loadtxt(path) + np.outer([0, 0, 0.5, 0], [0, 0, 0, 1]))
    with pytest.warns(VisionUQWarning, match="another scene"):
        vision_uq.evaluate(relocaliser_file, tmp_path / "out", root)


def test_the_stress_test_repeats_the_clean_one_on_spoilt_photos(relocaliser_file, tmp_path):
    overrides = ["stress.kinds=[occlusion,blur,darkness]", "stress.every=2"]
    stress = vision_uq.evaluate(relocaliser_file, tmp_path, overrides=overrides)["stress"]
    clean = np.median([float(row["position_error"]) for row in rows(tmp_path / "frames.csv")[::2]])
    for found in stress.values():
        assert (found["levels"][0]["position_error"], found["levels"][0]["frames"]) == (pytest.approx(clean), 12)
    assert stress["occlusion"]["levels"][-1]["position_error"] > clean
    assert "Spoilt photos" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("word", "cause"), [("stress.kinds=[rain]", "darkness"), ("stress.occluders=none", "photos")])
def test_a_mistaken_stress_test_is_refused(relocaliser_file, tmp_path, word, cause):
    with pytest.raises(vision_uq.VisionUQError, match=cause):
        vision_uq.evaluate(relocaliser_file, tmp_path, overrides=[word])
