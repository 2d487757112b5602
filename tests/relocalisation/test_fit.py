import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from vision_uq import Camera
from vision_uq.relocalisation.features.keypoints import Keypoints
from vision_uq.relocalisation.geometric.fit import PoseFit
from vision_uq.relocalisation.geometric.locating import locate
from vision_uq.relocalisation.geometric.matches import Matches
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.settings import GeometricSettings
from vision_uq.relocalisation.tracking.filter import offset
from vision_uq.relocalisation.uncertainty.trust import Doubt

CAMERA = Camera.centred(640, 480, 500)
POSE = np.eye(4)
POSE[:3, :3], POSE[:3, 3] = Rotation.from_rotvec([0.3, -1.0, 0.5]).as_matrix(), [1, 2, 3]


def matches(noise, rng, zoom=1.0, field=1.0):
    """A hundred points, seen from POSE by CAMERA at this zoom, within this share of its picture."""
    own = np.random.default_rng(0)
    pixels, depths = (320, 240) + field * own.uniform(-1, 1, (100, 2)) * (300, 220), own.uniform(2, 6, (100, 1))
    points = np.c_[CAMERA.rays(pixels) / zoom, np.ones(100)] * depths @ POSE[:3, :3].T
    pixels = pixels + noise * rng.normal(size=pixels.shape)
    photo = Keypoints(CAMERA.rays(pixels), (pixels + 0.5) / (640, 480), np.zeros((100, 128)), CAMERA)
    return Matches(photo, np.arange(100), np.arange(100) % 12, points, np.array([POSE] * 12))


@pytest.mark.parametrize("free_focal", [False, True])
def test_the_covariance_is_that_of_fits_to_noisy_keypoints(free_focal):
    rng = np.random.default_rng(1)
    fits = [PoseFit(matches(0.1, rng), POSE, 8).refined(free_focal) for _ in range(150)]
    errors, covariance = np.array([offset(fit.pose, POSE) for fit in fits]), 0.1**2 * fits[0].covariance()[:6, :6]
    assert np.mean((errors @ np.linalg.inv(covariance) * errors).sum(axis=1)) == pytest.approx(6, rel=0.15)


def test_bunched_inliers_fix_the_pose_less_well():
    wide, bunched = (PoseFit(matches(0, np.random.default_rng(0), field=x), POSE, 8).covariance() for x in (1, 0.1))
    assert bunched[:3, :3].trace() > 10 * wide[:3, :3].trace()


@pytest.mark.parametrize(
    ("zoom", "focal_std", "doubt"),
    [(1, 0, Doubt.NONE), (1.3, 0, Doubt.OTHER_FOCAL), (0.5, 0, Doubt.OTHER_FOCAL), (1.04, 0.03, Doubt.NONE)],
)
def test_another_focal_length_is_found(zoom, focal_std, doubt):
    seen = matches(0.3, np.random.default_rng(1), zoom)
    found = locate(seen, Intrinsics((CAMERA,), focal_std), GeometricSettings(), 20, 0)
    assert (found.doubt, found.fit.zoom) == (doubt, pytest.approx(zoom, rel=0.005))
    assert np.linalg.norm(found.pose[:3, 3] - POSE[:3, 3]) < 0.02
    assert found.intrinsics_covariance.any() == bool(focal_std)
