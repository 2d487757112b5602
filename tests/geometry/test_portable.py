import roma
import torch
from scipy.spatial.transform import Rotation

from vision_uq.geometry import portable


def test_the_nearest_rotation_is_the_one_from_the_svd():
    matrices = torch.cat([torch.randn(500, 3, 3), roma.random_rotmat(50)]).double()
    torch.testing.assert_close(portable.nearest_rotation(matrices), roma.special_procrustes(matrices))


def test_rotation_vectors_are_scipy_s_for_small_and_large_angles():
    axes = torch.nn.functional.normalize(torch.randn(6, 3, dtype=torch.float64))
    vectors = axes * torch.tensor([0, 1e-9, 1e-4, 0.3, 2, 3.1])[:, None]
    rotations = torch.from_numpy(Rotation.from_rotvec(vectors.numpy()).as_matrix())
    torch.testing.assert_close(portable.rotation_vector(rotations), vectors, rtol=1e-6, atol=1e-14)
