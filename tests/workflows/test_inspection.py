"""From a folder of drawn parts to decisions: in Python, in the report, in the queue, in ONNX and over HTTP."""

import csv
import json
import re
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image
from scipy import ndimage
from sklearn.metrics import f1_score, roc_auc_score

import inspection_server
import vision_uq
from tests.data.making import save
from tests.exported import (
    DECISION_OVERRIDES,
    SEED,
    assert_is_flat_and_portable,
    assert_same_segmentation,
    metadata,
    runtimes,
)
from tests.segmentation.parts import SAMPLES, TINY, drawn, write_parts
from tests.test_docs import commands
from vision_uq import ConfigError
from vision_uq.cli.main import main
from vision_uq.core.predictor import model_to_score
from vision_uq.segmentation.inspection.report import inspection_finding
from vision_uq.segmentation.segmenter import inference_of
from vision_uq.segmentation.settings import SegmentationCalibrationSettings

TUTORIAL = Path(__file__).parents[2] / "docs" / "inspection.md"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("parts"))


@pytest.fixture(scope="module")
def path(root, tmp_path_factory):
    return vision_uq.train("inspection", root, tmp_path_factory.mktemp("run"), TINY)


@pytest.fixture(scope="module")
def model(path):
    return vision_uq.load(path, "cpu")


@pytest.fixture(scope="module")
def tested(model, root):
    """Each test frame, with its result."""
    return [(sample, model.predict(sample.image, SAMPLES)) for sample in vision_uq.open_dataset(root, "test")]


@pytest.fixture(scope="module")
def metrics(path):
    return vision_uq.evaluate(path, samples=SAMPLES, overrides=["overlays=false"])


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_parts_are_told_apart_and_count_once(model, tested):
    inspection = model.calibration.inspection
    assert (inspection.good.parts, inspection.defective.parts, len(inspection.defective.log_odds)) == (20, 20, 40)
    for sample, result in tested:
        held = sample.mask.max()
        assert result.decision(0.1, 0.1) in ("fail" if held else "pass", "review")
        assert (result.presence() > 0.5) == bool(held)
        assert not held or result.presence(int(held)) > result.presence(int(3 - held))
    assert sum(result.decision(0.1, 0.1) == "review" for _, result in tested) <= 3
    with pytest.raises(ConfigError, match="takes 99 defective parts"):
        result.decision(escapes=0.01)


def test_an_unlabelled_kind_is_odd_and_a_blank_frame_is_reviewed(model):
    photo = drawn(0, "stain")[0]
    result = model.predict(photo, SAMPLES)
    assert result.decision() != "pass"
    assert result.anomaly[photo[..., 1] > 175].mean() > 3
    blank = model.predict(np.zeros_like(photo), SAMPLES)
    assert (blank.decision(), blank.presence() >= 0.5) == ("review", True)


def test_the_held_out_fold_is_scored_without_its_own_good_parts(model, root):
    held_out = model.description.trained_on.manifest.names("holdout")
    frames = vision_uq.open_dataset(root, "train")
    frames = frames.where(frame.name in held_out for frame in frames.frames)
    assert {*inference_of(model).good_parts.prototypes} == {0, 1}
    assert {*inference_of(model_to_score(model, frames)).good_parts.prototypes} == {1}


def test_objects_are_the_regions_of_the_labels_in_millimetres(model):
    photo, mask = drawn(1, "scratch")
    result = model.predict(photo, SAMPLES)
    assert len(result.objects("scratch", min_probability=0)) == ndimage.label(result.labels == 1, np.ones((3, 3)))[1]
    (found,), (in_mm,) = result.objects("scratch"), result.objects(1, pixel_size=0.5)
    left, top, right, bottom = found.box
    assert mask[top:bottom, left:right].sum() > 0.9 * mask.sum()
    assert 18 < found.length < 30
    assert (in_mm.area, in_mm.length, in_mm.box) == (found.area / 4, found.length / 2, found.box)
    plain = result.to_dict(0.1, 0.2, pixel_size=0.5)
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    assert (plain["decision"], plain["false_rejects"], plain["objects"][0]) == ("fail", 0.2, in_mm.to_dict())
    with pytest.raises(ConfigError, match="pixel_size"):
        result.objects(pixel_size=0)


def test_a_model_that_cannot_inspect_says_why(segmenter_file):
    photo = drawn(0)[0]
    result = vision_uq.load(segmenter_file).predict(photo, SAMPLES)
    assert result.to_dict()["decision"] is None
    with pytest.raises(ConfigError, match="Name it background"):
        result.presence()


def test_the_report_has_the_figures_of_a_plain_loop(metrics, tested, path):
    found = metrics["inspection"]
    defective = np.array([sample.mask.any() for sample, _ in tested])
    assert found["auroc"] == roc_auc_score(defective, [result.presence() for _, result in tested])
    decided = np.array([result.decision(0.1, 0.1) for _, result in tested])
    (at_a_tenth,) = (x for x in found["decisions"] if x["asked"] == 0.1)
    shares = [
        np.mean(decided[defective] == "pass"),
        np.mean(decided[~defective] == "fail"),
        np.mean(decided == "review"),
    ]
    assert [at_a_tenth[key]["share"] for key in ("escapes", "false_rejects", "review")] == shares
    assert sum(x["objects"] for x in found["objects_by_size"].values()) == sum(len(r.objects()) for _, r in tested)
    assert found["objects_by_class"]["scratch"]["defects"] == 5
    page = (path.parent / "test" / "report.html").read_text()
    assert "Can it inspect parts?" in page and "&lt;b&gt;spot" in page and "<b>spot" not in page


def test_empty_photos_do_not_pad_the_mean_dice(metrics, tested):
    dice = [
        f1_score(sample.mask.ravel(), result.labels.ravel(), labels=list(held), average="macro")
        for sample, result in tested
        if (held := {*sample.mask.flat, *result.labels.flat} - {0})
    ]
    assert len(dice) < len(tested)
    assert metrics["dice"] == pytest.approx(np.mean(dice), abs=1e-3)


@pytest.mark.parametrize(
    ("auroc", "key", "fault"), [(0.7, "", "no use"), (0.9, "review", "no use"), (0.9, "escapes", "err more")]
)
def test_the_verdict_is_red_for_a_poor_inspector(metrics, auroc, key, fault):
    figures = metrics["inspection"]
    assert inspection_finding(figures).grade == "good"
    decisions = [x | {key: {"share": 0.6, "low": 0.3}} for x in figures["decisions"]]
    finding = inspection_finding(figures | {"auroc": auroc, "decisions": decisions})
    assert finding.grade == "bad" and fault in finding.fault


def test_predict_writes_decisions_objects_and_a_queue_with_the_drift_alarm(path, model, tmp_path, capsys):
    photos = {"a": drawn(0)[0], "b": drawn(1, "scratch")[0]}
    photos |= {f"c{seed}": drawn(seed)[0][..., ::-1] // 2 for seed in range(12)}
    for name, photo in photos.items():
        save(tmp_path / "new" / f"{name}.png", photo)
    out = tmp_path / "out"
    words = ["predict", f"checkpoint={path}", f"input={tmp_path / 'new'}", f"out={out}", f"samples={SAMPLES}"]
    assert main([*words, "escapes=0.01"]) == 1
    assert "99 defective parts" in capsys.readouterr().err
    assert main([*words, "escapes=0.1", "pixel_size=0.5", "overlays=false"]) == 0
    table = rows(out / "frames.csv")
    assert [row["decision"] for row in table[:3]] == ["pass", "fail", "review"]
    result = model.predict(photos["b"], SAMPLES)
    assert float(table[1]["presence_scratch"]) == pytest.approx(result.presence("scratch"))
    lengths = [float(row["length_mm"]) for row in rows(out / "objects.csv") if row["name"] == "b.png"]
    assert lengths == [found.length for found in result.objects(pixel_size=0.5)]
    assert {row["name"] for row in rows(out / "review.csv")[-2:]} == {"a.png", "b.png"}
    page = (out / "review.html").read_text()
    assert "Drift alarm" in page and "b.png: FAIL" in page


def test_the_onnx_file_decides_as_the_library_does_at_any_size(path, model, tmp_path):
    out = tmp_path / "parts.onnx"
    words = ["export", f"checkpoint={path}", f"out={out}", f"samples={SAMPLES}", "escapes=0.1", *DECISION_OVERRIDES]
    assert main(words) == 0
    assert_is_flat_and_portable(out, model)
    names = metadata(out, "decisions")
    for run, size in product(runtimes(out), [(48, 56), (60, 64), (130, 171)]):
        photos = np.stack([drawn(seed, kind, size)[0] for seed, kind in enumerate((None, "scratch", "<b>spot"))])
        found = run(photos)
        assert_same_segmentation(found, model, photos, SAMPLES)
        results = model.predict(list(photos), SAMPLES, SEED)
        assert [names[x] for x in found["decision"]] == [result.decision(escapes=0.1) for result in results]
        assert found["presence"] == pytest.approx([result.presence() for result in results], abs=0.01)


def test_the_server_answers_with_the_result(path, model, root):
    assert len(Path(inspection_server.__file__).read_text().splitlines()) < 40
    client = TestClient(inspection_server.create_app(str(path)))
    photo = root / "test" / "images" / "part40_0.png"
    assert client.post("/inspect", content=photo.read_bytes()).json() == model.predict(photo).to_dict(0.1, 0.1)
    for content in (b"", b"hello", photo.read_bytes()[:200]):
        assert client.post("/inspect", content=content).status_code == 400
    with pytest.raises(ConfigError, match="99 good parts"):
        inspection_server.create_app(str(path), false_rejects=0.01)


def test_a_run_names_the_classes_that_it_never_found(root, tmp_path):
    with pytest.warns(vision_uq.VisionUQWarning, match="next to no pixel of scratch, <b>spot"):
        vision_uq.train("inspection", root, tmp_path, [*TINY, "train.steps=1", "data.folds=0", "calibration.samples=1"])


def test_a_file_without_the_part_names_the_call_that_adds_it(path, root):
    older = vision_uq.load(path, "cpu")
    older.description = replace(older.description, calibration=replace(older.calibration, inspection=None))
    photo = drawn(1, "scratch")[0]
    assert older.predict(photo, SAMPLES).to_dict()["presence"] is None
    with pytest.raises(ConfigError, match="vision-uq calibrate"):
        older.predict(photo, SAMPLES).objects()
    older.calibrate(vision_uq.open_dataset(root, "test"), SegmentationCalibrationSettings(samples=1))
    assert older.predict(photo, SAMPLES).decision(0.1, 0.1) == "fail"


def test_a_defect_that_is_lost_in_scaling_still_makes_its_part_defective():
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, padding=1), torch.nn.Conv2d(4, 2, 1))
    model = vision_uq.wrap_segmenter(net, ["good", "chip"], size=(32, 32))
    pairs = [drawn(seed, size=(160, 160)) for seed in range(6)]
    for _, mask in pairs[:2]:
        mask[0, 0] = 1
    model.calibrate(pairs, SegmentationCalibrationSettings(samples=1))
    assert (model.calibration.inspection.good.parts, model.calibration.inspection.defective.parts) == (4, 2)
    result = model.predict(pairs[0][0], 1)
    assert result.presence("chip") == result.presence() == pytest.approx(1 - result.presence("good"))


def test_the_tutorial_shows_the_server_as_it_is():
    assert Path(inspection_server.__file__).read_text() in TUTORIAL.read_text("utf-8")


def test_the_tutorial_runs_and_ends_in_a_decision(root, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(root, "parts")
    Path("parts/classes.txt").write_text("background\ncrack\nspot")
    for seed in range(100, 104):
        save(Path(f"new_parts/part{seed}.png"), drawn(seed, "scratch" if seed % 2 else None)[0])
    Image.fromarray(drawn(200, "scratch")[0]).save("part.jpg", quality=100)
    text = TUTORIAL.read_text("utf-8").partition("<!-- not run: ")[0]
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if "corrected" in block:
            shutil.copytree("runs/new/annotations", "corrected")
        if language == "python":
            exec(block, {})
        for command in () if language else commands(block):
            assert main([*command, *(TINY if command[0] == "train" else [f"samples={SAMPLES}"])]) == 0
    assert capsys.readouterr().out.endswith("fail\n")
    assert [path for path in re.findall(r"`(runs/[\w./]+)`", text) if not Path(path).exists()] == []
