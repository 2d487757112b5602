import json
from pathlib import Path

import pytest

from tests.released.make import summary
from vision_uq.model_file import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_models_predict_what_they_did(version):
    folder = Path(__file__).parent / f"version{version}"
    for kind, expected in json.loads((folder / "expected.json").read_text()).items():
        # SIFT's keypoints differ a little between processors and builds of OpenCV, and RANSAC's draws with them.
        count, tolerance = (3, {"abs": 0.2}) if kind == "geometric" else (None, {"rel": 1e-2, "abs": 1e-5})
        found = summary(folder / f"{kind}.safetensors", folder / "photo.png")
        assert found[:count] == pytest.approx(expected[:count], **tolerance), kind
