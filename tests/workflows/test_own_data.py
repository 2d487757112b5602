import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import vision_uq
from tests.conftest import FEW_SAMPLES, QUICK
from tests.data import making
from tests.data.making import LABELS, pairs, save, write
from vision_uq import DataError
from vision_uq.cli.main import main

SHORT = [*QUICK, FEW_SAMPLES, "input.short_side=32", "train.validations=1"]
SIZES = [(37, 53), (359, 481), (60, 40)]


def bright_squares(root, names):
    """Two classes as 0 and 255, in photos of mixed sizes, with no splits and no list of classes."""
    rng = np.random.default_rng(0)
    for index, name in enumerate(names):
        mask = np.zeros(size := SIZES[index % 3], np.uint8)
        top, left = rng.integers(np.array(size) // 2)
        mask[top : top + size[0] // 2, left : left + size[1] // 2] = 255
        save(root / f"images/{name}.jpg", 40 + mask // 2)
        save(root / f"masks/{name}.png", mask)
    return root


def names_in(folder):
    return [row["name"] for row in csv.DictReader((folder / "frames.csv").read_text("utf-8").splitlines())]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A folder, and a model trained on it at batch size 1."""
    folder = tmp_path_factory.mktemp("own")
    root = bright_squares(folder / "data", [f"{n:02d}" for n in range(15)])
    return root, vision_uq.train("street", root, folder, [*SHORT, "train.steps=80", "train.batch_size=1"])


def test_from_a_folder_to_overlays_at_each_photo_s_size(own, tmp_path):
    metrics = vision_uq.evaluate(own[1], tmp_path, samples=3)
    assert list(metrics["iou"]) == ["background", "foreground"]
    assert min(metrics["iou"].values()) > 0.6
    assert metrics["class_spearman"] == {"accuracy": None, "frequency": None}
    for name in names_in(tmp_path):
        assert Image.open(tmp_path / f"overlays/labels/{name}.png").size == SIZES[int(name) % 3][::-1]


def test_the_classes_doubt_is_set_against_their_accuracy_and_frequency(segmenter_file, tmp_path):
    metrics = vision_uq.evaluate(segmenter_file, tmp_path, samples=3, overrides=["overlays=false"])
    counts = np.array(metrics["confusion"])
    doubts = metrics["class_uncertainty"]["mutual_information"].values()
    columns = zip(doubts, counts.diagonal(), counts.sum(axis=1), strict=True)
    rows = [(doubt, right / pixels, pixels) for doubt, right, pixels in columns if pixels]
    _, accuracy, frequency = stats.spearmanr(rows).statistic[0]
    assert metrics["class_spearman"] == pytest.approx({"accuracy": accuracy, "frequency": frequency})
    assert "Each dot is a class" in (tmp_path / "report.html").read_text("utf-8")


def test_at_batch_size_1_evaluation_agrees_with_training_and_leaves_batch_norm_alone(own, tmp_path):
    (last,) = csv.DictReader(own[1].with_name("history.csv").read_text().splitlines())
    metrics = vision_uq.evaluate(own[1], tmp_path, split="val", samples=3)
    assert metrics["single_pass"]["pixel_accuracy"] == pytest.approx(float(last["pixel_accuracy"]), abs=0.03)
    model = vision_uq.load(own[1])
    before = [buffer.clone() for buffer in model.network.buffers()]
    model.predict(own[0] / "images/00.jpg")
    assert all(a.equal(b) for a, b in zip(before, model.network.buffers(), strict=True))


def test_test_frames_stay_the_same_when_the_folder_moves_and_grows(own, tmp_path):
    vision_uq.evaluate(own[1], tmp_path / "before", samples=3)
    grown = bright_squares(shutil.copytree(own[0], tmp_path / "grown"), [f"00{n}" for n in range(5)])
    vision_uq.evaluate(own[1], tmp_path / "after", grown, samples=3)
    assert names_in(tmp_path / "after") == names_in(tmp_path / "before")
    assert len(names_in(tmp_path / "after")) == 3


def test_a_new_folder_is_tested_whole_and_its_names_stay_text(own, tmp_path):
    names = ["<script>x</script>", "=1+1", "labels/$a^$"]
    vision_uq.evaluate(own[1], tmp_path, bright_squares(tmp_path / "new", names), samples=3)
    assert names_in(tmp_path) == ["<script>x</script>", "'=1+1", "labels/$a^$"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("<script>x" in page, "&lt;script&gt;x" in page) == (False, True)


def test_unnamed_classes_are_not_taken_for_another_model_s(own, segmenter_file, tmp_path):
    for model, root in ((segmenter_file, own[0]), (own[1], pairs(tmp_path / "three", [LABELS]))):
        with pytest.raises(DataError, match="are not the data's"):
            vision_uq.evaluate(model, tmp_path, root)


def test_a_folder_without_labels_cannot_train_but_can_be_predicted(own, tmp_path):
    shutil.copytree(own[0] / "images", tmp_path / "data/images")
    with pytest.raises(DataError, match="photos, but no masks or poses"):
        vision_uq.train("segmentation", tmp_path / "data", tmp_path / "out")
    results = vision_uq.load(own[1]).predict(sorted((tmp_path / "data/images").iterdir())[:3], samples=3)
    assert [result.labels.shape for result in results] == SIZES


def test_predictions_inside_the_data_are_not_taken_for_masks(own, tmp_path):
    root = bright_squares(tmp_path, ["a", "b", "c"])
    assert (
        main(["predict", f"checkpoint={own[1]}", f"input={root / 'images'}", f"out={root / 'out'}", "samples=2"]) == 0
    )
    assert len(vision_uq.open_dataset(root, "all")) == 3


def test_an_absent_class_an_inner_void_value_and_an_all_void_mask(tmp_path):
    root = pairs(tmp_path / "data", [np.full((6, 8), 5), *[np.array([0, 5, 6])[LABELS]] * 5])
    with pytest.warns(vision_uq.VisionUQWarning, match="never occur.*class 1"):
        path = vision_uq.train("street", root, tmp_path, [*SHORT, "train.steps=5", "data.ignore_index=5"])
    assert all(weights.isfinite().all() for weights in vision_uq.load(path)._tensors().values())
    metrics = vision_uq.evaluate(path, split="all", samples=3)
    assert np.sum(metrics["confusion"], axis=1).tolist() == [80, 0, 0, 0, 0, 0, 80]
    assert metrics["iou"]["class 5"] is None
    assert np.isfinite(metrics["nll"])


def test_unscaled_poses_at_one_height_train_and_report_no_metres(street, tmp_path):
    data, root = vision_uq.open_dataset(street / "relocalisation")[::4], tmp_path / "data"
    poses = data.poses * [1, -1, -1, 1]
    poses[:, 2, 3] = 1.5
    frames = [
        {"file_path": str(frame.image_path), "transform_matrix": pose.tolist()}
        for frame, pose in zip(data.frames, poses, strict=True)
    ]
    write(root / "transforms.json", json.dumps({"camera_angle_x": 1.1, "frames": frames}))
    path = vision_uq.train("street_pose", root, tmp_path / "out", [*QUICK, "train.steps=5"])
    metrics = vision_uq.evaluate(shutil.move(path, tmp_path / "alone.safetensors"), data=root)
    assert (metrics["frames"], metrics["median_position_m"]) == (5, None)
    assert metrics["median_position_scene_units"] > 0


def test_inspect_lists_every_problem_and_training_stops_at_them(tmp_path, capsys):
    root = pairs(tmp_path / "data", [LABELS] * 3 + [LABELS + 1, LABELS[:3]], "train/images", "train/masks")
    write(root / "classes.txt", "$a^$\n_b\nc\n")
    write(root / "train/images/0.jpg", "broken")
    (root / "train/images/1.jpg").unlink()
    assert main(["inspect", f"data.root={root}", f"out={tmp_path}"]) == 1
    lines = capsys.readouterr().out.splitlines()
    problems = [line for line in lines if line.startswith("problem")]
    assert [name in line for name, line in zip(("0.jpg", "3.png", "4.png"), problems, strict=True)] == [True] * 3
    assert any("image is missing" in line and "masks/1.png" in line for line in lines)
    assert {"Frames: 1 train", "  1 _b             33.33%"} <= {*lines}
    assert Image.open(tmp_path / "inspection.png").width > 500
    with pytest.raises(DataError, match=r"0\.jpg.*And 2 more"):
        vision_uq.train("street", root, tmp_path / "out")


def test_inspect_names_each_bad_line_of_a_pose_file(tmp_path, capsys):
    table = making.csv(tmp_path)
    assert main(["inspect", f"data.root={tmp_path}", f"out={tmp_path}"]) == 0
    assert "x 1.500 to 1.500, y -2.000 to -2.000" in capsys.readouterr().out
    write(table, table.read_text() + "b.png,1\nc.png" + ",9" * 11 + "\n")
    assert main(["inspect", f"data.root={tmp_path}", f"out={tmp_path}"]) == 1
    shown = capsys.readouterr().out
    assert "line 3: expected 12 cells" in shown
    assert "line 4: the quaternion" in shown


def test_training_masks_of_a_single_class_are_refused(tmp_path):
    making.photo(tmp_path / "data/train/good/0.png"), making.photo(tmp_path / "data/train/good/1.png")
    making.photo(tmp_path / "data/test/dent/0.png"), save(tmp_path / "data/ground_truth/dent/0_mask.png", LABELS == 1)
    with pytest.raises(DataError, match=r"hold only background.*into the training split"):
        vision_uq.train("street", tmp_path / "data", tmp_path / "out")


def test_evaluation_reads_the_masks_that_training_chose_and_merged(tmp_path):
    root = pairs(pairs(tmp_path / "data", [LABELS] * 6, labels="objects"), [np.ones((6, 8))] * 6, labels="mask")
    path = vision_uq.train(
        "street", root, tmp_path, [*SHORT, "train.steps=2", "data.masks=objects", "data.binary=true"]
    )
    assert np.sum(vision_uq.evaluate(path, split="all", samples=2)["confusion"], axis=1).tolist() == [6 * 16, 6 * 32]
