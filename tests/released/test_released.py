import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import vision_uq
from tests import own_networks
from tests.released.error_bars import error_bars
from tests.released.make import RESUMABLE, summary
from vision_uq.model_file.format import FORMAT_VERSION, read_model_file
from vision_uq.settings.values import flatten

HERE = Path(__file__).parent
MODELS = sorted(path for path in HERE.glob("*/*.safetensors") if path.stem != "checkpoint")
every_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")


def stored(path, name):
    return json.loads(path.with_name(name).read_text())[path.stem]


def photo_for(path):
    return HERE / f"version{path.parent.name[-1]}" / "photo.png"


@pytest.mark.parametrize("group", ["version", "ensembles", "unknown", "checkpoint"])
def test_every_version_has_stored_files(group):
    assert {path.name for path in HERE.glob(f"{group}*")} == {f"{group}{n + 1}" for n in range(FORMAT_VERSION)}


@every_model
def test_stored_models_predict_what_they_did(path):
    # SIFT's keypoints differ a little between processors and builds of OpenCV, and RANSAC's draws with them.
    count, tolerance = (3, {"abs": 0.2}) if path.stem == "geometric" else (None, {"rel": 1e-2, "abs": 1e-5})
    assert summary(path, photo_for(path))[:count] == pytest.approx(stored(path, "expected.json")[:count], **tolerance)


@every_model
def test_stored_models_give_the_error_bars_that_they_did(path):
    found = error_bars(path, photo_for(path))
    for name, expected in stored(path, "error_bars.json").items():
        if path.stem == "geometric" and name in ("variances", "position_radii", "rotation_radii"):
            # These now hold the doubt about the photo's camera too. So they may widen, but may narrow only by chance.
            assert all(0.5 * old <= new <= 3 * old for old, new in zip(expected, found[name], strict=True)), name
            continue
        if name == "abstention_by_class":
            # No pixel is kept any more of a class that few calibration frames hold.
            assert expected[0] - 2e-3 <= found[name][0] <= expected[0] + 0.1
            continue
        is_share_of_pixels = name in ("sets", "abstention", "unknown_mask")
        relative = 0.5 if path.stem == "geometric" else 2e-2
        assert found[name] == pytest.approx(expected, rel=relative, abs=2e-3 if is_share_of_pixels else 1e-7), name


@pytest.mark.parametrize("version", [2, 3])
def test_an_older_segmenter_promises_nothing_past_its_limit_of_novelty_whatever_it_learns_later(version):
    model = vision_uq.load(HERE / f"unknown{version}" / "segmenter.safetensors", "cpu")
    street = model.read_photo(HERE / f"version{version}" / "photo.png")
    inverted = [255 - np.roll(street, shift, axis=1) for shift in range(3)]
    usual, foreign = model.predict([street, inverted[0]], 12)
    assert (usual.familiar, usual.within_calibration) == (True, True)
    assert (foreign.familiar, foreign.within_calibration) == (False, False)
    model.fit_novelty(inverted)
    assert model.predict(inverted[0], 12).prediction_set(0.75).all()


@every_model
def test_migrations_leave_no_key_to_a_default_and_none_unread(path):
    model = vision_uq.load(path, "cpu", module=own_networks.ensemble() if path.stem == "wrapped" else None)
    assert flatten(read_model_file(path).description).keys() == flatten(asdict(model.description)).keys()


@pytest.mark.parametrize("folder", sorted(HERE.glob("checkpoint*")), ids=lambda folder: folder.name)
def test_stored_checkpoints_resume_as_they_did(folder, street, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    vision_uq.train("street", street / "segmentation", tmp_path, [*RESUMABLE, "train.checkpoint_minutes=1"])
    found, expected = (np.genfromtxt(x / "steps.csv", delimiter=",", names=True)["loss"] for x in (tmp_path, folder))
    np.testing.assert_allclose(found, expected, rtol=2e-2)


def test_a_released_checkpoint_keeps_its_model_and_names_the_overrides_that_resume_it(street, tmp_path):
    shutil.copytree(HERE / "checkpoint2", tmp_path, dirs_exist_ok=True)
    changed = [*RESUMABLE, "model.widths=[24]", "train.checkpoint_minutes=1"]
    with pytest.raises(vision_uq.ConfigError, match=r"with augment\.zoom=\[1\.0,1\.3\] train\.steps=8, or"):
        vision_uq.train("street", street / "segmentation", tmp_path, [*changed, "train.steps=9", "augment.zoom=[1,2]"])
    model = vision_uq.load(vision_uq.train("street", street / "segmentation", tmp_path, changed))
    assert model.description.model.widths == [16]
