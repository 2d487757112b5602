import copy
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import vision_uq
from tests.plain_loop import plain_loop
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street


@pytest.fixture(scope="module")
def model(relocaliser_file):
    return vision_uq.load(relocaliser_file, "cpu")


@pytest.fixture(scope="module")
def frames(street):
    return vision_uq.open_dataset(street / "relocalisation", "test")


def test_the_result_is_that_of_a_plain_loop(model, frames):
    x = model.description.preprocessing(torch.tensor(frames[5].image).permute(2, 0, 1)[None])
    poses = model.description.scene.to_world(plain_loop(model.network, x, samples=40)[:, 0]).numpy()
    rotations, result = Rotation.from_matrix(poses[:, :3, :3]), model.predict(frames[5].image)
    offsets = np.c_[poses[:, :3, 3], (rotations * rotations.mean().inv()).as_rotvec()]
    np.testing.assert_allclose(result.position, poses[:, :3, 3].mean(0), atol=1e-4)
    np.testing.assert_allclose(result.camera_to_world[:3, :3], rotations.mean().as_matrix(), atol=1e-5)
    np.testing.assert_allclose(result.raw_covariance, np.cov(offsets.T, ddof=0), rtol=1e-2, atol=1e-8)
    assert result.covariance.dtype == result.camera_to_world.dtype == np.float64


def test_a_batch_gives_what_its_images_give_alone(model, frames):
    images = [sample.image for sample in frames[:3]]
    batch = model.predict_batch(torch.tensor(np.stack(images)).permute(0, 3, 1, 2))
    for field in ("position", "rotation_covariance", "score", "trusted"):
        alone = np.array([getattr(result, field) for result in model.predict(images)])
        np.testing.assert_allclose(getattr(batch, field), alone, rtol=1e-3, atol=1e-5)


def test_calibration_is_from_held_out_training_frames_alone(model, street):
    training = vision_uq.open_dataset(street / "relocalisation")
    held = training.with_frames(
        f for f in training.frames if f.name in model.description.trained_on.manifest.names("holdout")
    )
    assert len(model.description.calibration.position.ratios) == len(held) == 19
    assert len(model.estimator.references.poses) == len(training) - 19
    assert not any((model.estimator.references.poses.numpy() == pose).all((1, 2)).any() for pose in held.poses)
    results = model.predict([sample.image for sample in held])
    inside = [
        np.linalg.norm(r.position - p[:3, 3]) <= r.position_radius(0.8) * 1.0001
        for r, p in zip(results, held.poses, strict=True)
    ]
    assert sum(inside) == 16  # the conformal rank: (19 + 1) * 0.8


def test_trust_follows_the_tolerance_which_is_saved(relocaliser_file, frames, tmp_path):
    model = vision_uq.load(relocaliser_file, "cpu")
    for tolerance, trusted in (((100, 170), True), ((0.001, 5), False)):
        model.tolerance = tolerance
        model.save(tmp_path / "model.safetensors")
        result = vision_uq.load(tmp_path / "model.safetensors", "cpu").predict(frames[0].image)
        assert (result.trusted, result.reason is None, result.inliers) == (trusted, trusted, None)
        assert result.probability == pytest.approx(result.probability_within(*tolerance))
    assert result.reason == "The chance of being within 0.001 metres and 5 degrees is only 0%."
    with pytest.raises(vision_uq.VisionUQError, match="positive length"):
        model.tolerance = 0.25


def test_a_file_that_trusted_by_score_gets_the_tolerance_that_trusts_the_same_photos(frames):
    model = vision_uq.load(Path(__file__).parents[1] / "released" / "version1" / "votes.safetensors", "cpu")
    results = model.predict([sample.image for sample in frames])
    stored_threshold = 0.916
    assert np.mean([result.trusted == (result.score <= stored_threshold) for result in results]) > 0.9
    assert results[0].probability == pytest.approx(results[0].probability_within(*model.tolerance))


def test_one_sample_has_no_error_bars_and_is_never_trusted(model, frames):
    result = model.predict(frames[0].image, samples=1)
    assert np.sqrt(np.diag(result.position_covariance)).min() > 14  # the length of the drive
    assert (result.trusted, result.raw_covariance.max(), result.position_radius(0.9)) == (False, 0, math.inf)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_frame_is_a_failure_with_a_wide_covariance(model, level):
    result = model.predict(np.full((72, 96, 3), level, np.uint8))
    assert (result.localised, result.trusted, result.score, result.rotation_radius(0.9)) == (False, False, 1, 180)
    assert (result.reason, result.probability_within(1e3, 180)) == ("The photo is blank.", 0)
    assert np.isfinite(result.camera_to_world).all()
    assert np.sqrt(np.diag(result.position_covariance)).min() > 14  # the length of the drive


def test_a_photo_from_another_camera_is_redrawn_for_the_known_one(model, frames):
    wide, renderer = vision_uq.Camera.centred(200, 150, 100), Renderer(build_street())
    told, untold = [], []
    for sample in frames[:8]:
        usual, image = model.predict(sample.image).position, renderer.render(wide, sample.camera_to_world).image
        told.append(np.linalg.norm(model.predict(image, camera=wide).position - usual))
        untold.append(np.linalg.norm(model.predict(image).position - usual))
    assert np.mean(told) < np.mean(untold) / 2


def test_a_model_without_intrinsics_refuses_a_camera(model, frames):
    unaware = copy.copy(model)
    unaware.description = replace(model.description, camera=None)
    with pytest.raises(vision_uq.ConfigError, match="training camera"):
        unaware.predict(frames[0].image, camera=model.description.camera)


def test_opencvs_matrices_make_a_camera_and_are_no_camera_themselves(model, frames):
    matrix = np.array([[80, 0, 47], [0, 81, 35], [0, 0, 1]])
    camera = vision_uq.Camera.from_matrix(matrix, 96, 72, np.array([[0.1, 0, 0, 0, 0]]))
    assert camera == vision_uq.Camera(96, 72, 80, 81, 47, 35, (0.1, 0, 0, 0, 0))
    with pytest.raises(vision_uq.VisionUQError, match="from_matrix"):
        model.predict(frames[0].image, camera=matrix)
    with pytest.raises(vision_uq.VisionUQError, match="fx, 0, cx"):
        vision_uq.Camera.from_matrix(matrix.T, 96, 72)
