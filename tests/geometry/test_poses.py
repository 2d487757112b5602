import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from vision_uq import Camera
from vision_uq.geometry.poses import compose_pose, mean_pose, pose_covariance, pose_errors
from vision_uq.relocalisation.scene import as_rotation


def poses(rotations, positions=0.0):
    return compose_pose(torch.tensor(rotations.as_matrix()), torch.tensor(positions, dtype=torch.float64))


def test_a_quarter_turn_is_90_degrees_and_the_opposite_quaternion_0():
    turned = poses(Rotation.from_euler("y", 90, degrees=True), [3.0, 4.0, 0.0])
    assert [float(x) for x in pose_errors(turned, poses(Rotation.identity()))] == pytest.approx([5, 90])
    q = torch.tensor([0.1, -0.7, 0.2, 0.4], dtype=torch.float64)
    assert pose_errors(*(compose_pose(as_rotation(x), torch.zeros(3)) for x in (q, -q)))[1] == pytest.approx(
        0, abs=1e-9
    )


@pytest.mark.parametrize("centre", [[0.3, -1.0, 0.5], [np.pi, 0, 0]], ids=["ordinary", "across the sign flip"])
def test_mean_and_covariance_agree_with_scipy(centre):
    offsets = np.random.default_rng(0).normal(size=(200, 6)) * [1, 2, 3, 0.01, 0.02, 0.04]
    rotations = Rotation.from_rotvec(offsets[:, 3:]) * Rotation.from_rotvec(centre)
    samples = poses(rotations, offsets[:, :3])
    mean = mean_pose(samples)
    np.testing.assert_allclose(mean[:3, :3], rotations.mean().as_matrix(), atol=1e-9)
    tangent = np.c_[offsets[:, :3], (rotations * rotations.mean().inv()).as_rotvec()]
    np.testing.assert_allclose(pose_covariance(samples, mean), np.cov(tangent.T, ddof=0), atol=1e-7)


def test_intrinsics_follow_a_resize_as_opencv_moves_pixels():
    camera = Camera(40, 30, 50, 60, cx=10, cy=20)
    image = np.zeros((30, 40), np.float32)
    image[20, 10] = 1
    moments, larger = cv2.moments(cv2.resize(image, (120, 60))), camera.resized(120, 60)
    assert (larger.cx, larger.cy) == pytest.approx((moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]))
    assert (larger.fx, larger.fy) == (150, 120)
    assert larger.is_like(camera)


def test_rays_undo_radial_distortion():
    camera, ray = Camera(640, 480, 500, 500, 320, 240, (0.1, 0, 0, 0)), np.array([[0.3, -0.2]])
    pixel = ray * (1 + 0.1 * 0.13) * 500 + (320, 240)
    np.testing.assert_allclose(camera.rays(pixel), ray, atol=1e-6)


def test_a_fisheyes_rays_undo_opencvs_projection_and_keep_their_direction_at_the_rim():
    matrix, coefficients = np.array([[200, 0, 320], [0, 210, 240], [0, 0, 1.0]]), np.array([0.05, -0.01, 0.003, -0.001])
    camera = Camera.from_matrix(matrix, 640, 480, coefficients, model="fisheye")
    points = np.c_[np.random.default_rng(0).uniform(-2, 2, (50, 2)), np.ones(50)]
    pixels = cv2.fisheye.projectPoints(points[None], np.zeros(3), np.zeros(3), matrix, coefficients)[0][0]
    np.testing.assert_allclose(camera.rays(pixels), points[:, :2], atol=1e-5)
    np.testing.assert_allclose(camera.pixels(points[:, :2]), pixels, atol=1e-8)
    assert (camera.rays(np.array([[639, 0]])) * (1, -1) > 10).all()
    assert not camera.is_like(Camera.from_matrix(matrix, 640, 480, coefficients))
