import numpy as np
import pytest
import torch

from vision_uq import DataError
from vision_uq.geometry.poses import pose_offsets
from vision_uq.relocalisation.mapping.anchoring import error_left, fit_positions

CENTRES = np.random.default_rng(0).uniform(-1, 1, (12, 3)) * (20, 8, 1)
NAMES = list("abcdefghijkl")


@pytest.mark.parametrize("place", [(0, 0, 0), (60, 30, 5)])
def test_the_map_error_is_that_of_fits_to_noisy_positions(place):
    rng, pose, distances = np.random.default_rng(1), np.eye(4), []
    pose[:3, 3] = place
    for _ in range(100):
        known = CENTRES + 0.3 * rng.normal(size=CENTRES.shape)
        similarity = fit_positions(NAMES, CENTRES, known, accuracy=0.3)
        error = error_left(similarity.points(CENTRES), known, 0.3, scene_size=10, camera_given=True)
        found = torch.from_numpy(similarity.poses(pose))
        offset = pose_offsets(found, torch.from_numpy(pose))
        distances.append(offset @ torch.linalg.solve(error.covariance(found), offset))
    assert np.mean(distances) == pytest.approx(6, rel=0.2)


@pytest.mark.parametrize("accuracy", [None, 0.05])
def test_one_position_that_is_far_worse_than_the_others_is_named(accuracy):
    known = CENTRES + 0.05 * np.random.default_rng(1).normal(size=CENTRES.shape)
    fit_positions(NAMES, CENTRES, known, accuracy)
    known[4, 1] += 3
    with pytest.raises(DataError, match="e is missed"):
        fit_positions(NAMES, CENTRES, known, accuracy)


def test_rough_positions_pass_only_at_an_accuracy_that_explains_them():
    known = CENTRES + 3 * np.random.default_rng(1).normal(size=CENTRES.shape)
    assert fit_positions(NAMES, CENTRES, known, accuracy=3).scale == pytest.approx(1, abs=0.2)
    for accuracy in (None, 0.1):
        with pytest.raises(DataError, match="accuracy="):
            fit_positions(NAMES, CENTRES, known, accuracy)
