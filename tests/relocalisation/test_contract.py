"""Learned, geometric and wrapped relocalisers, held to one behaviour."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import vision_uq
from vision_uq import ConfigError, DataError
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose

STORED = Path(__file__).parents[1] / "released" / "version2"
FIELDS = ("camera_to_world", "covariance", "raw_covariance", "score", "probability", "trusted", "localised")


def own_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Dropout(0.3), nn.Linear(27, 7))


@pytest.fixture(scope="module")
def pairs():
    """Posed photos of the street that the stored models know, from their camera."""
    renderer, camera = Renderer(build_street()), vision_uq.Camera.centred(192, 144, 157.5)
    poses = [camera_pose(2 + 0.7 * step, 0.3 * np.sin(step), 5 * np.cos(step)) for step in range(14)]
    return [(renderer.render(camera, pose).image, pose) for pose in poses]


@pytest.fixture(scope="module")
def photos(pairs):
    return [photo for photo, _ in pairs[:4]]


@pytest.fixture(scope="module", params=["votes", "geometric", "wrapped"])
def load(request, pairs, tmp_path_factory):
    """Opens a new model of one kind, or that kind from another file."""
    if request.param != "wrapped":
        return lambda path=STORED / f"{request.param}.safetensors": vision_uq.load(path, "cpu")
    model = vision_uq.wrap_relocaliser(own_network(), (48, 64))
    model.record_training([(255 - photo, pose) for photo, pose in pairs[:3]])
    model.calibrate(pairs)
    model.save(saved := tmp_path_factory.mktemp("wrapped") / "model.safetensors")
    return lambda path=saved: vision_uq.load(path, "cpu", module=own_network())


@pytest.fixture(scope="module")
def model(load):
    return load()


@pytest.fixture(scope="module")
def expected(model, photos):
    return model.predict(photos)


def assert_same(results, expected):
    for result, other in zip(results, expected, strict=True):
        for field in FIELDS:
            np.testing.assert_array_equal(getattr(result, field), getattr(other, field), field)


def test_a_result_is_a_rigid_pose_with_error_bars_that_agree(model, expected):
    for result in expected:
        rotation = result.camera_to_world[:3, :3]
        assert result.localised
        assert result.camera_to_world.dtype == result.covariance.dtype == np.float64
        np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-9)
        np.testing.assert_allclose(result.covariance, result.covariance.T, atol=1e-12)
        assert np.linalg.eigvalsh(result.covariance).min() > 0
        assert 0 < result.position_radius(0.5) <= result.position_radius(0.7) < math.inf
        assert result.probability == pytest.approx(result.probability_within(*model.tolerance))
        assert result.trusted == (result.probability >= 0.9) == (result.reason is None)
        assert 0 <= result.score <= 1
        assert 0 <= result.novelty <= 2


def test_a_photo_gives_the_same_in_any_form_and_batch_and_another_seed_does_not(model, photos, expected, tmp_path):
    Image.fromarray(photos[0]).save(tmp_path / "a.png")
    assert_same(model.predict([tmp_path / "a.png", Image.fromarray(photos[1])]), expected[:2])
    batch = model.predict_batch(torch.tensor(np.stack(photos)).permute(0, 3, 1, 2))
    np.testing.assert_allclose(batch.position, [result.position for result in expected], atol=1e-4)
    np.testing.assert_allclose(batch.score, [result.score for result in expected], atol=1e-3)
    assert not np.array_equal(model.predict(photos[0], seed=1).raw_covariance, expected[0].raw_covariance)


@pytest.mark.parametrize("offset", [0, 100])
def test_an_expected_pose_does_not_pull_the_result(model, photos, expected, offset):
    near = model.predict_near(photos[1], expected[1].camera_to_world + offset * np.eye(4, k=3))
    assert np.linalg.norm(near.position - expected[1].position) < 0.2
    with pytest.raises(ConfigError, match="4x4"):
        model.predict_near(photos[1], expected[1].position)


def test_a_blank_photo_and_one_sample_get_no_error_bars(model, photos):
    blank, single = model.predict(photos[0] * 0), model.predict(photos[0], samples=1)
    assert (blank.localised, blank.reason) == (False, "The photo is blank.")
    assert (single.localised, single.reason) == (True, "One sample has no spread.")
    for result in (blank, single):
        assert (result.trusted, result.probability, result.position_radius(0.7)) == (False, 0, math.inf)
        assert result.position_covariance.diagonal().min() >= 100


def test_its_file_keeps_its_results_and_its_tolerance(load, photos, tmp_path):
    model = load()
    model.tolerance = (1000, 180)
    model.save(tmp_path / "model.safetensors")
    results = load(tmp_path / "model.safetensors").predict(photos)
    assert_same(results, model.predict(photos))
    assert all(result.trusted for result in results)


def test_it_is_calibrated_on_pairs_but_not_on_photos_that_it_cannot_localise(load, pairs):
    model = load()
    with pytest.raises(DataError, match="None of the 2 calibration frames"):
        model.calibrate([(photo * 0 + index, pose) for index, (photo, pose) in enumerate(pairs[:2])])
    model.calibrate(pairs[:9])
    results = model.predict([photo for photo, _ in pairs[:9]])
    # At the highest level that nine frames support, the conformal rank is the last.
    level = 9 / (9 + model.description.calibration.position.frames_per_observation)
    misses = np.linalg.norm([x.position - pose[:3, 3] for x, (_, pose) in zip(results, pairs[:9], strict=True)], axis=1)
    calibration = model.description.calibration
    spreads = calibration.spread(model.estimator.held_out_errors.evidence, calibration.samples)[:, :3, :3].numpy()
    radii = np.array([calibration.position.radius(spread, level) for spread in spreads])
    assert max(misses / radii) == pytest.approx(1)
    # A result's radius differs only by the doubt about the camera, which a geometric model adds.
    widening = [result.position_radius(level) for result in results] / radii
    assert widening.min() >= 1 if results[0].inliers else widening == pytest.approx(1)


def test_threads_that_share_a_new_model_get_what_one_thread_gets(load, photos, expected):
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(load().predict, photos * 2)), expected * 2)


def test_threads_that_share_a_tracker_get_one_track(model, photos):
    shared, alone = vision_uq.Tracker(model), vision_uq.Tracker(model)
    with ThreadPoolExecutor(4) as pool:
        states = sorted(pool.map(shared.update, [photos[0]] * 4), key=lambda state: state.time)
    for state in states:
        np.testing.assert_array_equal(state.covariance, alone.update(photos[0]).covariance)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
def test_a_used_model_its_results_and_its_tracker_can_be_copied_and_pickled(model, photos, expected, duplicate):
    assert_same(duplicate(model).predict(photos[:1]), duplicate(expected[:1]))
    (tracker := vision_uq.Tracker(model)).update(photos[0])
    copied = duplicate(tracker)
    np.testing.assert_array_equal(copied.update(photos[1]).covariance, tracker.update(photos[1]).covariance)
