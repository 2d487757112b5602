"""A group of frames lies in one split and one fold, and the model knows it by any of its frames."""

import numpy as np
import pytest

import vision_uq
from tests.conftest import QUICK
from tests.data.making import save
from tests.data.test_copies import compressed
from tests.workflows.test_leaks import PHOTOS, evaluate, train
from vision_uq import VisionUQWarning
from vision_uq.data.holdout import deal_folds
from vision_uq.settings.data import TrainingDataSettings
from vision_uq.splits.manifest import NO_FOLD
from vision_uq.splits.roles import Roles
from vision_uq.splits.training import read_training_data, training_splits

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
PATTERN = r"\D(\d+)_"


def shots(root, parts, first_photo=0):
    """One photo for each entry of `parts`. The names sort by shot, so the photos of a part are not neighbours."""
    for number, part in enumerate(parts, first_photo):
        name = f"shot{number}part{part}_.png"
        save(root / "images" / name, PHOTOS[number])
        save(root / "masks" / name, PHOTOS[number, ..., 0] > 127)
    return root


def test_made_splits_folds_and_roles_keep_groups_whole(tmp_path):
    data = vision_uq.open_dataset(shots(tmp_path, [*range(10)] * 3), "all", groups=PATTERN)
    assert data.groups.tolist() == [*range(10)] * 3
    splits = np.array([frame.split for frame in data.frames]).reshape(3, 10)
    assert (splits == splits[0]).all() and sorted(splits[0]) == ["test"] * 2 + ["train"] * 7 + ["val"]
    folds = deal_folds(data.groups, 4, 0.25, 5).reshape(3, 10)
    assert (folds == folds[0]).all() and set(folds[0]) == {0, 1, 2, 3}
    assert data.evenly(2).groups.tolist() == [0, 1] * 3
    # Thirty frames would be divided, but ten groups are too few for that.
    assert [len(part) for part in Roles(20, False).divide(data)] == [30, 30]


def test_a_group_that_is_most_of_the_data_is_not_set_aside(tmp_path):
    data = vision_uq.open_dataset(shots(tmp_path, [0, 1, 2, 3, *[4] * 20]), "train", groups=PATTERN)
    assert [frame.group for frame in data.frames].count("4") == 20


@pytest.mark.parametrize(("pattern", "message"), [("(part", "no regular expression"), ("(tile)", "matches no frame")])
def test_a_pattern_that_names_no_group_is_refused(pattern, message, tmp_path):
    with pytest.raises(vision_uq.ConfigError, match=message):
        vision_uq.open_dataset(shots(tmp_path, [0, 1]), groups=pattern)


def test_a_group_that_trained_passes_for_no_test_or_calibration(tmp_path):
    shots(tmp_path / "data/train", [0, 0, 1, 2])
    shots(tmp_path / "data/val", [0, 3], first_photo=4)
    shots(tmp_path / "data/test", [1, 3, 4], first_photo=6)
    with pytest.warns(VisionUQWarning, match=r"3 group\(s\) are in two splits"):
        path = train(tmp_path / "data", tmp_path / "run", f"data.groups='{PATTERN}'")
    model = vision_uq.load(path)
    assert len(model.description.trained_on.manifest.digests("calibrated")) == 1
    with pytest.warns(VisionUQWarning, match="trained on 1 and validated on 1"):
        assert evaluate(path, tmp_path, None)[1] == ["test/shot8part4_"]
    with pytest.raises(vision_uq.DataError, match="trained on all 1 frames"):
        model.calibrate(vision_uq.open_dataset(tmp_path / "data", "test")[:1])
    assert model.description.trained_on.groups == PATTERN


@pytest.mark.parametrize(("file", "task"), [("segmenter_file", "segmentation"), ("relocaliser_file", "relocalisation")])
def test_training_frames_that_were_saved_again_pass_for_no_calibration(file, task, street, request):
    model = vision_uq.load(request.getfixturevalue(file))
    manifest = model.description.trained_on.manifest
    data = vision_uq.open_dataset(street / task, "all")
    samples = [x for x in data.split("train") if x.name not in manifest.names("holdout")][::12]
    again = [(compressed(x.image, 80), x.mask if task == "segmentation" else x.camera_to_world) for x in samples]
    with pytest.raises(vision_uq.DataError, match=f"trained on all {len(again)} frames"):
        model.calibrate(again)
    assert not any(manifest.uses(data.split("test")))


def drawn(root, numbers, tint=lambda number: number):
    """Noise on a colour that follows from `tint`."""
    for number in numbers:
        noise = np.random.default_rng(number).integers(40, size=(32, 32, 1))
        save(root / f"images/{number}.png", noise + np.random.default_rng(tint(number)).integers(200, size=3))
        save(root / f"masks/{number}.png", noise[..., 0] > 20)
    return root


def divided(root, roles, earlier=None, **options):
    source = TrainingDataSettings(root, **options)
    return training_splits(read_training_data(source, "segmentation"), source, roles, earlier)


def numbers(frames):
    return {int(frame.image_path.stem) for frame in frames.frames}


def test_a_narrow_val_split_gives_way_to_frames_that_span_the_data(tmp_path):
    drawn(tmp_path / "train", range(200))
    drawn(tmp_path / "val", range(200, 230), tint=lambda _: 0)
    splits = divided(tmp_path, Roles(500, True))
    calibrating = numbers(splits.calibrating)
    assert np.bincount([number // 40 for number in calibrating]).tolist() == [8] * 5
    assert not {number + step for number in calibrating for step in (-1, 0, 1)} & numbers(splits.frames)
    assert numbers(splits.picking) == {*range(200, 230)}
    assert len(divided(tmp_path, Roles(500, True), trust_val=True).frames) == 200
    drawn(tmp_path / "val", range(200, 230))
    assert numbers(divided(tmp_path, Roles(500, True)).calibrating) == {*range(200, 230)}


def test_fine_tuning_calibrates_on_as_many_frames_as_are_new(tmp_path):
    first = divided(drawn(tmp_path / "train", range(30)).parent, Roles(500, True)).provenance.manifest
    assert len(divided(tmp_path, Roles(500, True, earlier=30), first).held_out) == 4  # none is new, yet some validate
    drawn(tmp_path / "train", range(30, 60))
    splits = divided(tmp_path, Roles(500, True, earlier=30), first)
    assert numbers(splits.frames.where(fold != NO_FOLD for fold in splits.folds.values())) == {*range(30, 60)}


def test_fine_tuning_says_before_it_starts_what_its_calibration_lacks(segmenter_file, tmp_path, monkeypatch):
    monkeypatch.setattr("vision_uq.workflows.train.fit", lambda *_: 1 / 0)
    drawn(tmp_path / "data/train", range(16))
    lacks = r"calibrated on 24 frames.*only 2, which is 22 fewer.*without init="
    with pytest.warns(VisionUQWarning, match=lacks), pytest.raises(ZeroDivisionError):
        vision_uq.train("street", tmp_path / "data", tmp_path / "run", [*QUICK, f"init={segmenter_file}"])


def test_stratified_folds_each_hold_a_class_that_recurs_with_their_own_period(tmp_path):
    drawn(tmp_path / "train", range(16))
    for number in set(range(16)) - {2, 6, 10, 14}:
        save(tmp_path / f"train/masks/{number}.png", np.zeros((32, 32)))
    folds = divided(tmp_path, None, folds=4, holdout=0.25, holdout_run=1, stratify=True).provenance.manifest.folds
    assert sorted(folds[2::4]) == [0, 1, 2, 3] and np.bincount(folds).tolist() == [4] * 4
