"""Structure from motion on made-up keypoints: its folds, and the error that it gives itself."""

import itertools
from unittest.mock import patch

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.transform import Rotation

from vision_uq import Camera
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.features.keypoints import Keypoints
from vision_uq.relocalisation.mapping import drift
from vision_uq.relocalisation.mapping.bundle import Bundle
from vision_uq.relocalisation.mapping.folds import find_parts
from vision_uq.relocalisation.mapping.matching import weakly_tied
from vision_uq.relocalisation.mapping.reconstruction import reconstruct
from vision_uq.relocalisation.mapping.records import UnposedPhoto, poses_of

CAMERA = Camera.centred(640, 480, 500)
WINGS_APART = 20


def standing_at(x):
    """Before a wall that runs along x, about 8 m ahead."""
    pose = np.eye(4)
    pose[:3, 3] = (x, 0.3 * np.sin(x), 0.5 * np.cos(x))
    return pose


def film_two_wings(places):
    """The photos and matches of a wall whose two wings have the same upper floor. Few points lie between them."""
    rng = np.random.default_rng(0)
    upper = rng.uniform((-5, -4, 7), (5, -0.5, 9), (300, 3))
    lower = rng.uniform((-5, -0.5, 7), (5, 4, 9), (2, 150, 3))
    between = rng.uniform((5, -4, 7), (WINGS_APART - 5, 4, 9), (110, 3))
    shift = np.array([WINGS_APART, 0, 0])
    points = np.concatenate([upper, upper + shift, lower[0], lower[1] + shift, between])
    looks = np.r_[np.arange(len(upper)), np.arange(len(points) - len(upper))]
    photos, seen = [], []
    for number, pose in enumerate(map(standing_at, places)):
        arms = points - pose[:3, 3]
        pixels = CAMERA.pixels(arms[:, :2] / arms[:, 2:]) + rng.normal(0, 0.2, (len(points), 2))
        inside = ((pixels > 0) & (pixels < (640, 480))).all(axis=1)
        keypoints = Keypoints(CAMERA.rays(pixels[inside]), (pixels[inside] + 0.5) / (640, 480), np.zeros(0), CAMERA)
        photos.append(UnposedPhoto(str(number), keypoints, CAMERA, exact=True))
        seen.append(looks[inside])
    matches = {}
    for a, b in itertools.combinations(range(len(places)), 2):
        _, *rows = np.intersect1d(seen[a], seen[b], return_indices=True)
        if len(rows[0]) >= 20:
            matches[a, b] = np.stack(rows, axis=1).astype(np.uint32)
    return photos, matches


def test_wings_that_look_alike_and_do_not_connect_become_two_pieces():
    wing = np.arange(-2.0, 3.0)
    pieces = reconstruct(*film_two_wings([*wing, *(wing + WINGS_APART + 0.4)]), seed=0)
    assert sorted("".join(piece) for piece in pieces) == ["01234", "56789"]
    assert all(placed.lookalike not in piece and placed.lookalike for piece in pieces for placed in piece.values())


def test_a_fold_is_mended_by_true_matches_that_are_weaker_than_the_false_ones():
    places = np.arange(-2, WINGS_APART + 3, 1.5)
    (piece,) = reconstruct(*film_two_wings(places), seed=0)
    poses, truth = poses_of(piece), np.array([standing_at(x) for x in places])
    assert np.abs(Similarity.between_poses(poses, truth).poses(poses) - truth).max() < 0.1
    assert any(placed.lookalike for placed in piece.values())


def test_a_map_is_not_extended_by_a_wing_that_only_looks_like_it():
    wing = np.arange(-2.0, 3.0)
    known = {str(number): standing_at(x) for number, x in enumerate(wing)}
    pieces = reconstruct(*film_two_wings([*wing, *(wing + WINGS_APART + 0.4)]), seed=0, known=known)
    assert {name for piece in pieces for name in piece} <= set(known)


def test_the_drift_has_the_covariance_of_the_dense_least_squares_problem():
    rng = np.random.default_rng(0)
    poses = np.array([standing_at(x) for x in range(4)])
    poses[:, :3, :3] = Rotation.from_rotvec(rng.normal(0, 0.1, (4, 3))).as_matrix()
    points = rng.uniform((-3, -3, 5), (6, 3, 10), (15, 3))
    view_of, point_of = np.indices((4, 15)).reshape(2, -1)

    def pixels(changes):
        """With changes of the last two poses, the focal length, k1 and the points."""
        steps = np.r_[np.zeros(12), changes[:12]].reshape(4, 6)
        rotations = Rotation.from_rotvec(steps[:, 3:]) * Rotation.from_matrix(poses[:, :3, :3])
        arms = (points + changes[14:].reshape(-1, 3))[point_of] - (poses[:, :3, 3] + steps[:, :3])[view_of]
        in_camera = rotations[view_of].inv().apply(arms)
        rays = in_camera[:, :2] / in_camera[:, 2:]
        squared = np.square(rays).sum(axis=1, keepdims=True).clip(max=1)
        return (CAMERA.fx * rays * (1 + changes[12] + changes[13] * squared)).ravel()

    unchanged = np.zeros(14 + points.size)
    jacobian = approx_fprime(unchanged, pixels, 1e-7)
    # Every observation misses by the median length of a noise of 0.01 pixels.
    rays = (pixels(unchanged).reshape(-1, 2) + np.array([0.01177, 0])) / CAMERA.fx
    bundle = Bundle(np.arange(4), poses, [CAMERA] * 4, points, view_of, point_of, rays)
    with patch.multiple(drift, DRAWS=4000, LENS_STDS=np.zeros(8)):
        draws = drift.draw_drift(bundle, drift.Unknowns(fixed=[0, 1]), seed=0).poses
    expected = (drift.SHARED_ERROR * 0.01) ** 2 * np.linalg.inv(jacobian.T @ jacobian)[:12, :12]
    stds = np.sqrt(np.diag(expected))
    found = np.cov(draws[:, 2:].reshape(-1, 12).T)
    assert not draws[:, :2].any()
    assert found / np.outer(stds, stds) == pytest.approx(expected / np.outer(stds, stds), abs=0.08)


def test_a_wing_that_is_torn_from_its_strongest_match_is_set_apart_and_the_weaker_links_are_blamed():
    photos, matches = film_two_wings(np.arange(-2.0, 4.0))
    poses = np.array([standing_at(x) for x in range(-2, 4)])
    poses[3:, 1, 3] += 1  # a storey lower
    # A few points hold the two halves so. Of the pairs across, only that of 0 and 5 is weak.
    matches[0, 5] = matches[0, 5][:20]
    view_of, point_of = np.indices((6, 3)).reshape(2, -1)
    bundle = Bundle(np.arange(6), poses, [CAMERA] * 6, np.eye(3) + 8, view_of, point_of, np.zeros((18, 2)))
    parts = find_parts(bundle, photos, matches)
    assert sorted(map(sorted, parts.groups)) == [[0, 1, 2], [3, 4, 5]]
    assert [link.pair for link in parts.false_links] == [(0, 5)]


def test_photos_on_both_sides_of_a_weak_link_are_found_and_those_far_from_it_are_not():
    counts = {(a, b): 200 for a, b in itertools.combinations(range(8), 2) if b - a <= 2} | {(2, 4): 30, (3, 5): 30}
    assert weakly_tied({pair: np.zeros((count, 2)) for pair, count in counts.items()}, 9) == [2, 3, 4, 5, 8]
