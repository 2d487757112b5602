import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vision_uq
from tests.released.make import RESUMABLE, summary
from vision_uq.model_file.format import FORMAT_VERSION
from vision_uq.training.checkpoint import CHECKPOINT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("group", ["version", "ensembles", "unknown"])
def test_stored_models_predict_what_they_did(group, version):
    folder = Path(__file__).parent / f"{group}{version}"
    for kind, expected in json.loads((folder / "expected.json").read_text()).items():
        # SIFT's keypoints differ a little between processors and builds of OpenCV, and RANSAC's draws with them.
        count, tolerance = (3, {"abs": 0.2}) if kind == "geometric" else (None, {"rel": 1e-2, "abs": 1e-5})
        found = summary(folder / f"{kind}.safetensors", folder.with_name(f"version{version}") / "photo.png")
        assert found[:count] == pytest.approx(expected[:count], **tolerance), kind


@pytest.mark.parametrize("version", range(1, CHECKPOINT_VERSION + 1))
def test_stored_checkpoints_resume_as_they_did(version, street, tmp_path):
    folder = Path(__file__).parent / f"checkpoint{version}"
    shutil.copy(folder / "checkpoint.safetensors", tmp_path)
    vision_uq.train("street", street / "segmentation", tmp_path, [*RESUMABLE, "train.checkpoint_minutes=1"])
    found, expected = (np.genfromtxt(x / "steps.csv", delimiter=",", names=True)["loss"] for x in (tmp_path, folder))
    np.testing.assert_allclose(found, expected, rtol=2e-2)
