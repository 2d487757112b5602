import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.geometry.triangulation import inverse_depths


def pose(turn, centre):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn).as_matrix(), centre
    return matrix


def project(points, camera):
    seen = (points - camera[:3, 3]) @ camera[:3, :3]
    return seen[:, :2] / seen[:, 2:], seen[:, 2]


def test_exact_rays_give_the_true_depths():
    points = np.random.default_rng(0).uniform((-1, -1, 3), (1, 1, 9), (50, 3))
    first, second = pose([0.1, -0.1, 0.3], [0, 0.2, 0]), pose([0, 0.2, -0.1], [0.7, 0, 0.4])
    rays, depths = project(points, first)
    inverse, _, miss = inverse_depths(rays, first, project(points, second)[0], second)
    np.testing.assert_allclose(1 / inverse, depths)
    assert miss.max() < 1e-12


def test_a_stereo_pair_has_its_baseline_as_leverage_and_its_row_offset_as_miss():
    right, others = pose([0, 0, 0], [0.5, 0, 0]), np.array([[-0.125, 0.01], [0.125, 0]])
    inverse, leverage, miss = inverse_depths(np.zeros((2, 2)), np.eye(4), others, right)
    np.testing.assert_allclose([1 / inverse[0], leverage[0], miss[0]], [4, 0.5, 0.01])
    assert miss[1] == np.inf  # these rays meet behind the cameras


def test_cameras_in_one_place_give_no_point():
    assert inverse_depths(np.zeros((1, 2)), np.eye(4), np.zeros((1, 2)), np.eye(4))[2] == np.inf
