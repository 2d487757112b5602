"""A group of frames lies in one split and one fold, and the model knows it by any of its frames."""

import numpy as np
import pytest

import vision_uq
from tests.data.making import save
from tests.workflows.test_leaks import PHOTOS, evaluate, train
from vision_uq import VisionUQWarning
from vision_uq.data.holdout import deal_folds
from vision_uq.splits.roles import Roles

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
