from unittest.mock import patch

import numpy as np
import pytest

import vision_uq
from tests.relocalisation.tiny_map import CAMERA
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose
from vision_uq.data.street.writing import write_posed_frame
from vision_uq.relocalisation.geometric import cross_validation


@pytest.fixture(scope="session")
def facade_file(tmp_path_factory):
    """A geometric model of one facade of the street, in metres and with z up."""
    folder, renderer = tmp_path_factory.mktemp("facade"), Renderer(build_street())
    for step in range(14):
        pose = camera_pose(2 + 0.3 * step, np.sin(step / 3), 40 + 6 * np.cos(step / 2))
        write_posed_frame(folder / "data" / "seq-01", step, renderer.render(CAMERA, pose).image, pose)
    (folder / "data" / "TrainSplit.txt").write_text("sequence1")
    overrides = [
        "device=cpu", "model.pretrained=false", "model.encoder.name=small", "model.encoder.outputs=[layer3]",
        "input.short_side=72", "model.keypoints=500", "calibration.samples=10", "train.precision=float32",
        "data.camera=[256,192,210,210,127.5,95.5]",
    ]  # fmt: skip
    with patch.object(cross_validation, "LEAST_TRIALS", 20):
        return vision_uq.train("geometric", folder / "data", folder / "model", overrides)


@pytest.fixture(scope="session")
def drive():
    """The poses and the photos of a camera that passes that facade, 30 a second."""
    poses = np.array([camera_pose(3 + 0.02 * step, 0.4 + 0.005 * step, 42 - 0.4 * step) for step in range(12)])
    renderer = Renderer(build_street())
    return poses, [renderer.render(CAMERA, pose).image for pose in poses]
