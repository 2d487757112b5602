"""From a reconstruction to a world frame, and the error that is left."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.relocalisation.tiny_map import CAMERA
from vision_uq import ConfigError, DataError, VisionUQWarning
from vision_uq.data.street.scene import camera_pose
from vision_uq.geometry.poses import pose_offsets
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.mapping.anchoring import PositionFit
from vision_uq.relocalisation.mapping.control import DistanceControl
from vision_uq.relocalisation.mapping.position_control import PositionControl
from vision_uq.relocalisation.mapping.positions import KnownPositions, Position
from vision_uq.relocalisation.mapping.records import PosedCamera, moved, poses_of
from vision_uq.relocalisation.uncertainty.map_error import MapError

CENTRES = np.random.default_rng(0).uniform(-1, 1, (12, 3)) * (20, 8, 1)
NAMES = list("abcdefghijkl")
LEVEL = camera_pose(0, 0, 0)
ARBITRARY = Similarity(0.3, Rotation.from_rotvec([1, 2, 3]).as_matrix(), np.ones(3))


def reconstructed(centres=CENTRES, std=1e-4, orientation=LEVEL):
    """Cameras in an arbitrary frame, whose positions are said to err independently by `std`."""
    poses = np.tile(orientation, (len(centres), 1, 1))
    poses[:, :3, 3] = centres
    errors = np.random.default_rng(2).normal(size=(len(centres), 64, 6)) * np.repeat([std, 1e-6], 3)
    piece = {
        name: PosedCamera(x.tolist(), CAMERA, own.tolist()) for name, x, own in zip(NAMES, poses, errors, strict=False)
    }
    return moved(piece, ARBITRARY)


PIECE = reconstructed()


def anchor(known, accuracy=None, piece=PIECE, up=None, **kind):
    accuracies = np.broadcast_to(accuracy, len(known))
    by_name = {name: Position(tuple(x), own) for name, x, own in zip(NAMES, known, accuracies, strict=False)}
    return PositionControl(KnownPositions(by_name, **kind), up).anchor(piece)


def noisy(std, seed=1):
    return CENTRES + np.reshape(std, (-1, 1)) * np.random.default_rng(seed).normal(size=CENTRES.shape)


@pytest.mark.parametrize("accuracy", [0.3, [0.05, 0.6] * 6])
def test_the_map_error_is_that_of_fits_to_noisy_positions_near_them_and_far_away(accuracy):
    truth = np.tile(np.eye(4), (2, 1, 1))
    truth[1, :3, 3] = (60, 30, 5)
    distances = []
    for seed in range(100):
        fit = PositionFit(CENTRES, noisy(accuracy, seed), np.broadcast_to(accuracy, len(CENTRES)))
        error = MapError.of_whole(*fit.similarity_covariance(), reach=1).with_views(truth, np.zeros((2, 6, 6)))
        found = torch.from_numpy(fit.similarity().poses(truth))
        offsets = pose_offsets(found, torch.from_numpy(truth))
        distances.append((offsets * torch.linalg.solve(error.covariance(found), offsets)).sum(dim=1))
    assert np.mean(distances, axis=0) == pytest.approx([6, 6], rel=0.2)


def test_bending_is_gone_at_exact_positions_and_grows_away_from_them():
    # Each draw bends the path upwards, by the square of the distance from its start.
    centres = np.array([[0, 0, 0], [0, 2, 0], [2, 1, 0], [10, 1, 0], [20, 1, 0]], float)
    piece = moved(reconstructed(centres), Similarity.between(ARBITRARY.points(centres), centres))
    for name, x in zip(NAMES, centres[:, 0], strict=False):
        piece[name] = replace(piece[name], errors=np.outer([1, -1], [0, 0, 1e-3 * x**2, 0, 0, 0]).tolist())
    anchored = anchor(centres[:3], piece=piece)
    variances = anchored.map_error(1).covariance(torch.from_numpy(poses_of(anchored.piece)))[:, 2, 2]
    np.testing.assert_allclose(variances.sqrt(), 1e-3 * centres[:, 0] * (centres[:, 0] - 2), atol=1e-6)


def test_the_error_of_a_distance_and_of_its_two_cameras_grows_from_the_origin():
    apart = np.linalg.norm(CENTRES[0] - CENTRES[1])
    exact = DistanceControl(("a", "b"), apart, accuracy=0.01 * apart).anchor(PIECE)
    covariances = exact.map_error(10).covariance(torch.from_numpy(poses_of(exact.piece))).numpy()
    stds = np.sqrt(np.trace(covariances[:, :3, :3], axis1=1, axis2=2))
    np.testing.assert_allclose(stds, 0.01 * np.linalg.norm(CENTRES - CENTRES[0], axis=1), atol=1e-3)
    unsure = DistanceControl(("a", "b"), apart, accuracy=1e-6).anchor(reconstructed(std=0.1))
    assert np.sqrt(unsure.similarity_covariance[6, 6]) == pytest.approx(0.1 * np.sqrt(2) / apart, rel=0.3)


@pytest.mark.parametrize("accuracy", [None, 0.05])
@pytest.mark.parametrize(("count", "offset"), [(12, 3), (4, 3), (12, 3000)])
def test_one_position_that_is_far_worse_than_the_others_is_named(count, offset, accuracy):
    known = noisy(0.05 if count > 4 else 0.005)[:count]
    anchor(known, accuracy)
    known[2, 1] += offset
    with pytest.raises(DataError, match=r"photos: c is missed by [\d.]+ m, and the others"):
        anchor(known, accuracy)


def test_blunders_that_hide_each_other_are_named_in_a_table_and_left_out_of_gps_tags():
    known = noisy(0.05)
    known[[2, 7]] += [[0, 4, 0], [3, 0, 0]]
    with pytest.raises(DataError, match=r"c is missed by (3.9|4.0).*h is missed by (2.9|3.0)"):
        anchor(known)
    anchored = anchor(known, is_geodetic=True, from_tags=True)
    assert set(NAMES) - set(anchored.known) == {"c", "h"}
    assert np.abs(poses_of(anchored.piece)[:, :3, 3] - CENTRES).max() < 0.1


def test_rough_positions_pass_only_at_an_accuracy_that_explains_them():
    assert np.abs(poses_of(anchor(noisy(3), 3).piece)[:, :3, 3] - CENTRES).max() < 6
    for accuracy in (None, 0.1):
        with pytest.raises(DataError, match="accuracy="):
            anchor(noisy(3), accuracy)
    with pytest.raises(DataError, match="too rough for a place of this size"):
        anchor(noisy(3), 30)


@pytest.mark.parametrize("accuracy", [None, 0.05])
def test_swapped_or_reversed_axes_are_named(accuracy):
    for known in (noisy(0.05)[:, [1, 0, 2]], noisy(0.05) * (1, -1, 1)):
        with pytest.raises(DataError, match=r"mirror image.*x and y are swapped"):
            anchor(known, accuracy)


@pytest.mark.parametrize("count", [3, 12])
@pytest.mark.parametrize("accuracy", [None, 0.05])
def test_flat_positions_that_turn_the_map_over_are_refused_where_it_is_known_which_way_is_up(count, accuracy):
    flat = (CENTRES * (1, 1, 0))[:count]
    piece = reconstructed(CENTRES * (1, 1, 0))
    assert anchor(flat, accuracy, piece).up == (0, 0, 1)
    for mirrored in (flat[:, [1, 0, 2]], flat * (1, -1, 1)):
        with pytest.raises(DataError, match=r"upside down\. x and y are swapped"):
            anchor(mirrored, accuracy, piece, up="z")
        with pytest.warns(VisionUQWarning, match="up=-z confirms"):
            assert anchor(mirrored, accuracy, piece).up == (0, 0, -1)
        with pytest.raises(DataError, match=r"upside down.*Latitude and longitude"):
            anchor(mirrored, accuracy, piece, is_geodetic=True)
        assert anchor(mirrored, accuracy, piece, up="-z").up == (0, 0, -1)
    with pytest.raises(DataError, match="With -z up"):
        anchor(flat, accuracy, piece, up="-z")


def test_a_frame_whose_z_points_down_needs_no_setting_where_the_heights_show_its_handedness():
    assert anchor(CENTRES * (1, -1, -1)).up == (0, 0, -1)


def test_flat_positions_in_the_first_cameras_axes_pass_although_the_cameras_look_along_z():
    flat = CENTRES * (1, 1, 0)
    in_camera_axes = flat @ LEVEL[:3, :3]
    assert anchor(in_camera_axes, piece=reconstructed(flat)).up == (0, -1, 0)


def test_a_drones_swapped_gps_positions_are_refused_and_a_camera_that_looks_up_can_be_stated():
    flat = CENTRES * (1, 1, 0)
    piece = reconstructed(flat, orientation=np.diag([1.0, -1, -1, 1]))
    anchor(flat, piece=piece)
    with pytest.raises(DataError, match="Latitude and longitude may be swapped"):
        anchor(flat[:, [1, 0, 2]], piece=piece, is_geodetic=True)
    assert anchor(flat[:, [1, 0, 2]], piece=piece, up="z").up == (0, 0, 1)


def test_up_is_refused_with_gps_positions():
    with pytest.raises(ConfigError, match="Leave up= out"):
        anchor(CENTRES, up="z", is_geodetic=True)
