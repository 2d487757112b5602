"""From pre-labels, through their correction, to a data set of old and new photos."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from torch import nn

import vision_uq
from tests.conftest import TINY
from tests.data.making import save, write
from tests.data.test_copies import compressed, scene
from tests.workflows.test_groups import divided, drawn, numbers
from vision_uq.cli.main import main
from vision_uq.splits.manifest import NO_FOLD
from vision_uq.splits.roles import Roles

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")


def brightest_channel():
    net = nn.Conv2d(3, 3, 1, bias=False)
    net.weight.data = torch.eye(3).view(3, 3, 1, 1)
    return net


def awkward_labels():
    """Rings within rings, a diagonal line, a lone pixel, speckle and a region at the edge; and a blank."""
    labels = np.zeros((40, 60), np.uint8)
    for radius, label in ((18, 1), (14, 0), (10, 1), (6, 2), (2, 0)):
        cv2.circle(labels, (20, 20), radius, label, -1)
    labels[range(10), range(42, 52)] = labels[15, 50] = 2
    labels[25:, 45:] = np.random.default_rng(0).integers(3, size=(15, 15))
    labels[-1, -1] = labels[0, 0] = 1
    return {"a.png": labels, "a.bmp": labels[::-1], "test/blank.png": 0 * labels}


@pytest.mark.parametrize("kind", ["labelme", "coco"])
@pytest.mark.parametrize("classes", [("background", "scratch", "dent"), ("sky", "7 road", "car")])
def test_pre_labels_and_labels_read_back_exactly(kind, classes, tmp_path):
    truth = awkward_labels()
    for name, labels in truth.items():
        save(tmp_path / "in" / name, 255 * np.eye(3)[labels])
    vision_uq.wrap_segmenter(brightest_channel(), classes).save(file := tmp_path / "model.safetensors")
    words = [f"checkpoint={file}", f"module={__name__}:brightest_channel", f"input={tmp_path / 'in'}", "overlays=false"]
    assert main(["predict", *words, f"out={tmp_path / 'out'}", f"annotations={kind}"]) == 0
    data = vision_uq.open_dataset(tmp_path / "out/annotations", "all")
    assert (data.classes, data.made_splits) == (classes, True)
    assert sorted(sample.name for sample in data) == ["a.bmp", "a.png", "test__blank"]
    assert all(np.array_equal(sample.mask, sample.image.argmax(axis=2)) for sample in data)
    if kind == "coco":
        coco = COCO(tmp_path / "out/annotations/instances_default.json")
        for entry in coco.anns.values():
            assert (coco.annToMask(entry).sum(), [*cv2.boundingRect(coco.annToMask(entry))]) == (
                entry["area"],
                entry["bbox"],
            )
    else:
        assert json.loads((tmp_path / "out/annotations/a.png.json").read_text())["imageData"] is None
    save(tmp_path / "again/images/a.png", 255 * np.eye(3)[truth["a.png"]])
    (tmp_path / "again/labels").mkdir()
    shutil.copy(tmp_path / "out/labels/a.png.png", tmp_path / "again/labels")
    again = vision_uq.open_dataset(tmp_path / "again", "all")
    assert again.classes == classes and np.array_equal(again[0].mask, truth["a.png"])


def test_a_pre_label_s_photo_is_seen_as_before_through_the_model_s_bands(tmp_path):
    save(tmp_path / "in/a.png", scene(0) * [1.0, 0.6, 0.3])
    model = vision_uq.wrap_segmenter(brightest_channel(), ["background", "b", "c"])
    model.set_window(None, bands=[2, 0, 1])
    model.save(file := tmp_path / "model.safetensors")
    words = [f"checkpoint={file}", f"module={__name__}:brightest_channel", f"input={tmp_path / 'in'}", "overlays=false"]
    assert main(["predict", *words, f"out={tmp_path / 'out'}", "annotations=labelme"]) == 0
    assert np.array_equal(model.read_photo(tmp_path / "out/annotations/a.png"), model.read_photo(tmp_path / "in/a.png"))


def test_a_corrected_photo_wins_and_classes_are_matched_by_name(tmp_path):
    for number in range(3):
        save(tmp_path / f"old/train/images/{number}.png", scene(number))
        save(tmp_path / f"old/train/masks/{number}.png", np.full((180, 240), number))
    write(tmp_path / "old/classes.txt", "good\ndent\ncrack\n")
    for name, photo, label in (("0", scene(7), 2), ("again", compressed(scene(1)), 1), ("z", scene(8), 0)):
        save(tmp_path / f"new/train/images/{name}.jpg", photo)
        save(tmp_path / f"new/train/masks/{name}.png", np.full((180, 240), label))
    write(tmp_path / "new/classes.txt", "background\nCrack\nrust\n")
    data = vision_uq.open_dataset([tmp_path / "old", tmp_path / "new"])
    assert [(x.name, data.classes[x.mask[0, 0]]) for x in data] == [
        ("train/0", "good"), ("train/2", "crack"), ("train/0~2", "rust"), ("train/again", "crack"), ("train/z", "good"),
    ]  # fmt: skip


def test_reviewed_photos_train_and_neither_calibrate_nor_test(tmp_path):
    roots = [str(drawn(tmp_path / "old", range(20))), str(drawn(tmp_path / "new", range(20, 30)))]
    tested = divided(roots[0], None).provenance.manifest.names("test")
    held = divided(roots, Roles(500, False))
    assert numbers(held.frames) >= {*range(20, 30)} and held.provenance.manifest.names("test") == tested
    folds = divided(roots, Roles(500, True))
    assert numbers(folds.frames.where(fold == NO_FOLD for fold in folds.folds.values())) == {*range(20, 30)}
    assert NO_FOLD not in divided(roots, Roles(500, True), reviewed=False).folds.values()
    model = vision_uq.wrap_segmenter(nn.Conv2d(3, 2, 1), ["a", "b"])
    with pytest.raises(vision_uq.DataError, match="reviewed photos"):
        model.calibrate(vision_uq.open_dataset(roots, "all")[20:])


def test_a_second_round_computes_only_the_new_photos_features(tmp_path):
    drawn(tmp_path / "old/train", range(10, 16))
    drawn(tmp_path / "old/train", [17])
    drawn(tmp_path / "new, corrected", [1, 2])
    words = [
        *TINY,
        "model.encoder.tune_from=null",
        "cache.views=2",
        f"cache.folder={tmp_path / 'cache'}",
        "data.folds=2",
    ]
    words += ["train.steps=4"]
    vision_uq.train("street", tmp_path / "old", tmp_path / "first", words)
    before = set((tmp_path / "cache").iterdir())
    (tmp_path / "old/train/images/10.png").unlink()  # every other photo changes its place
    (tmp_path / "old/train/masks/10.png").unlink()
    threads = torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    try:
        roots = f'data.root=[{tmp_path / "old"},"{tmp_path / "new, corrected"}"]'
        assert main(["train", "experiment=street", roots, f"out={tmp_path / 'second'}", *words]) == 0
    finally:
        torch.set_num_threads(threads)
    assert (len(before), len(set((tmp_path / "cache").iterdir()) - before)) == (7 * 2, 2 * 2)
    assert str(tmp_path) not in (tmp_path / "second/settings.json").read_text()
