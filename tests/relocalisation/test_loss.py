import math

import numpy as np
import pytest
import torch

from vision_uq.data.street.scene import camera_pose
from vision_uq.relocalisation.learned.loss import PoseObjective
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.settings import PoseLossSettings

SCENE = SceneFrame(tuple(map(tuple, np.eye(4))), radius=2.0)
TRUTH = np.eye(4)[None]
# 0.5 radii and a quaternion distance of 0.1 from the truth, on the far side of the sign flip.
OUTPUT = torch.tensor([[0.3, 0.4, 0, 0.1, 0, 0, -1]])


def test_the_published_loss_with_auxiliary_heads():
    objective = PoseObjective(PoseLossSettings(beta=500, in_data_units=True), SCENE)
    loss = objective({"pose": OUTPUT, "auxiliary": OUTPUT.expand(2, -1)[None]}, TRUTH)
    assert loss == pytest.approx((1 + 2 * 0.3) * (1.0 + 500 * 0.1))


def test_learned_weights_start_from_0_and_minus_3():
    objective = PoseObjective(PoseLossSettings(learn_weights=True), SCENE)
    loss = objective({"pose": OUTPUT}, TRUTH)
    loss.backward()
    assert loss.item() == pytest.approx(0.5 + 0.1 * math.exp(3) - 3)
    assert objective.log_variances.grad.tolist() == pytest.approx([1 - 0.5, 1 - 0.1 * math.exp(3)])


def test_map_coordinates_survive_the_network_s_float32():
    poses = np.array([camera_pose(5e6 + x, 4e5 - x, 10 * x) for x in range(8)])
    scene = SceneFrame.fit(poses)
    position, rotation = scene.normalise(torch.tensor(poses))
    np.testing.assert_allclose(
        scene.to_world(torch.cat([position, rotation.flatten(1)], 1).float()), poses, atol=1e-5, rtol=0
    )
    assert SceneFrame.fit(poses[:1]).radius == 1
