from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from vision_uq import Camera
from vision_uq.geometry.rigid import offset
from vision_uq.relocalisation.features.keypoints import Keypoints
from vision_uq.relocalisation.geometric.fit import PoseFit
from vision_uq.relocalisation.geometric.lens import LensBelief, lens_derivatives, through_lens, variance_factor
from vision_uq.relocalisation.geometric.locating import locate
from vision_uq.relocalisation.geometric.matches import Matches
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.settings import GeometricSettings
from vision_uq.relocalisation.uncertainty.fit_limits import LEAST_PATTERN
from vision_uq.relocalisation.uncertainty.trust import Doubt

CAMERA = Camera.centred(640, 480, 500)
POSE = np.eye(4)
POSE[:3, :3], POSE[:3, 3] = Rotation.from_rotvec([0.3, -1.0, 0.5]).as_matrix(), [1, 2, 3]


def matches(noise, rng, zoom=1.0, field=1.0, nearest=2.0, warp=lambda pixels: pixels):
    """A hundred points, seen from POSE by CAMERA at this zoom, within this share of its picture."""
    own = np.random.default_rng(0)
    pixels, depths = (320, 240) + field * own.uniform(-1, 1, (100, 2)) * (300, 220), own.uniform(nearest, 6, (100, 1))
    points = np.c_[CAMERA.rays(pixels) / zoom, np.ones(100)] * depths @ POSE[:3, :3].T
    pixels = warp(pixels) + noise * rng.normal(size=pixels.shape)
    photo = Keypoints(CAMERA.rays(pixels), (pixels + 0.5) / (640, 480), np.zeros((100, 128)), CAMERA)
    return Matches(photo, np.arange(100), np.arange(100) % 12, points, np.array([POSE] * 12))


@pytest.mark.parametrize("free", [0, 1, 6])
def test_the_covariance_is_that_of_fits_to_noisy_keypoints(free):
    rng = np.random.default_rng(1)
    fits = [PoseFit(matches(0.1, rng), POSE, 8).refined(free, steps=3) for _ in range(150)]
    errors, covariance = np.array([offset(fit.pose, POSE) for fit in fits]), 0.1**2 * fits[0].covariance()[:6, :6]
    assert np.mean((errors @ np.linalg.inv(covariance) * errors).sum(axis=1)) == pytest.approx(6, rel=0.15)


def test_far_views_whose_points_are_off_count_for_little():
    seen = matches(0, np.random.default_rng(0))
    is_far = seen.view >= 6
    poses = seen.poses.copy()
    poses[6:, :3, 3] += 1
    seen = replace(seen, poses=poses, points=seen.points + 0.002 * is_far[:, None])
    even, favouring = (PoseFit(seen, POSE, 8, favour_near_views=x).refined(free=0) for x in (False, True))
    assert np.linalg.norm(offset(favouring.pose, POSE)) < np.linalg.norm(offset(even.pose, POSE)) / 20


def test_bunched_inliers_fix_the_pose_less_well():
    wide, bunched = (PoseFit(matches(0, np.random.default_rng(0), field=x), POSE, 8).covariance() for x in (1, 0.1))
    assert bunched[:3, :3].trace() > 10 * wide[:3, :3].trace()


def test_the_lens_derivatives_are_those_of_finite_differences():
    rng = np.random.default_rng(0)
    rays, lens = rng.uniform(-0.6, 0.6, (5, 2)), rng.normal(0, 0.1, 6)
    by_ray, by_lens = lens_derivatives(rays, lens)
    moved = [through_lens(rays + step[:2], lens + step[2:]) - through_lens(rays, lens) for step in 1e-7 * np.eye(8)]
    np.testing.assert_allclose(np.concatenate([by_ray, by_lens], axis=2), np.stack(moved, axis=2) / 1e-7, atol=1e-6)


def located(focal_std=0.0, **scene):
    seen = matches(0.3, np.random.default_rng(1), **scene)
    return locate(seen, Intrinsics((CAMERA,), focal_std), GeometricSettings(), 20, 0)


@pytest.mark.parametrize(
    ("zoom", "focal_std", "doubt"),
    [
        (1, 0, Doubt.NONE),
        (1.02, 0, Doubt.NONE),
        (1.3, 0, Doubt.OTHER_FOCAL),
        (0.5, 0, Doubt.OTHER_FOCAL),
        (1.08, 0.03, Doubt.NONE),
    ],
)
def test_another_focal_length_is_found(zoom, focal_std, doubt):
    found = located(focal_std, zoom=zoom)
    assert (found.doubt, found.fit.zoom) == (doubt, pytest.approx(zoom, rel=0.005))
    assert np.linalg.norm(found.pose[:3, 3] - POSE[:3, 3]) < 0.02
    assert found.pattern < LEAST_PATTERN


def test_a_flat_wall_cannot_show_a_zoom_so_the_error_bars_hold_it():
    deep, flat = (located(zoom=1.02, nearest=nearest) for nearest in (2, 5.99))
    ahead = POSE[:3, 2]
    deep_std, flat_std = (np.sqrt(ahead @ x.intrinsics_covariance[:3, :3] @ ahead) for x in (deep, flat))
    error = (flat.pose[:3, 3] - POSE[:3, 3]) @ ahead
    assert error == pytest.approx(6 * 0.02, rel=0.1)
    assert deep_std < error / 10 < error / 2 < flat_std


@pytest.mark.parametrize("zoom", [0.03, 0.06, 0.1])
def test_a_zoom_that_shows_only_faintly_stays_within_the_doubt(zoom):
    belief = LensBelief.after(zoom * np.eye(6)[0], np.diag([0.04, *[0.001] * 5]) ** 2, Intrinsics(), CAMERA)
    assert not belief.lens.any()
    assert zoom < 1.5 * np.sqrt(belief.second_moment[0, 0])


def test_a_zoom_of_a_tenth_withholds_trust_however_unsure_its_fit_is():
    found = located(zoom=1.12, nearest=5.8)
    ahead = POSE[:3, 2]
    assert np.sqrt(ahead @ found.intrinsics_covariance[:3, :3] @ ahead) > 6 * 0.12 / 4
    assert found.doubt == Doubt.OTHER_FOCAL


@pytest.mark.parametrize("axis", [1, 2])
def test_a_shift_that_the_prior_overrules_is_still_possible(axis):
    covariance = np.diag([0.01, 0.04, 0.04, *[0.001] * 3]) ** 2
    shifted, centred = (LensBelief.after(x * np.eye(6)[axis], covariance, Intrinsics(), CAMERA) for x in (0.1, 0.02))
    assert not shifted.lens.any()
    assert shifted.possible_shift == pytest.approx(0.1 * 0.12**2 / (0.12**2 + 0.04**2))
    assert centred.possible_shift < 0.02


@pytest.mark.parametrize(("pixels", "doubt"), [(0, Doubt.NONE), (50, Doubt.OTHER_LENS)])
def test_a_photo_that_was_slid_upwards_is_not_taken_for_a_turn(pixels, doubt):
    assert located(field=0.3, warp=lambda x: x - (0, pixels)).doubt == doubt


def test_a_zoom_about_the_middle_carries_the_principal_point_outwards():
    camera = Camera(640, 480, 500, 500, 339.5, 239.5)
    belief = LensBelief.after(0.1 * np.eye(6)[0], np.diag([0.001, *[0.05] * 5]) ** 2, Intrinsics(), camera)
    np.testing.assert_allclose(belief.lens[:3] * (1, 500, 500), [0.1, 0.1 * 20, 0], atol=0.01)


def test_a_map_whose_photos_fit_well_does_not_narrow_the_doubt_about_the_lens():
    assert variance_factor(np.full(20, 0.5)) == 1


@pytest.mark.parametrize(
    "warp",
    [
        pytest.param(lambda x: x + 0.02 * (x[:, ::-1] - 240) * (1, 0), id="sheared"),
        pytest.param(lambda x: (x - 320) * (0.98, 1) + 320, id="squeezed"),
        pytest.param(lambda x: x - 15, id="cut"),
        pytest.param(lambda x: x - (x - (320, 240)) * 0.1 * np.square(CAMERA.rays(x)).sum(1)[:, None], id="barrel"),
    ],
)
def test_a_warped_photo_shows_a_pattern(warp):
    found = located(warp=warp)
    assert found.pattern > LEAST_PATTERN
    assert np.linalg.norm(found.pose[:3, 3] - POSE[:3, 3]) < 0.05
