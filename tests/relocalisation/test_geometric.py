from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

import vision_uq
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose
from vision_uq.data.street.writing import write_street
from vision_uq.errors import ConfigError, DataError
from vision_uq.relocalisation.geometric.keypoints import RATIO, match
from vision_uq.relocalisation.metrics import PoseErrors

# An untrained encoder is enough to find similar views in so small a scene.
OFFLINE = ["device=cpu", "model.pretrained=false", "model.encoder.name=small", "model.encoder.outputs=[layer3]"]
QUICK = [*OFFLINE, "input.short_side=72", "calibration.samples=10", "train.precision=float32"]
POSES = [camera_pose(3, 0.3, 10), camera_pose(7, -0.5, -12, 2), camera_pose(11, 0.8, 4)]
CAMERA = vision_uq.Camera.centred(256, 192, 210)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharp_street")
    write_street(folder, size=(192, 256), frames_a_drive=12)
    return folder / "relocalisation"


@pytest.fixture(scope="module")
def path(scene):
    return vision_uq.train("seven_scenes_best", scene, scene.parent / "model", [*QUICK, "data.holdout_run=2"])


@pytest.fixture(scope="module")
def model(path):
    return vision_uq.load(path, "cpu")


def render(pose, camera=CAMERA):
    return Renderer(build_street()).render(camera, pose).image


def errors(results):
    return PoseErrors.between(np.array([r.camera_to_world for r in results]), np.array(POSES), True)


def test_matching_is_that_of_a_plain_loop():
    rng = np.random.default_rng(0)
    first = rng.integers(200, size=(40, 128), dtype=np.uint8)
    second = np.r_[first[:25], first[:5]] + rng.integers(50, size=(30, 128), dtype=np.uint8)
    a, b = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (first, second))
    distances, expected = np.linalg.norm(a[:, None] - b, axis=2), []
    for row, (best, runner_up) in enumerate(distances.argsort(axis=1)[:, :2]):
        if distances[:, best].argmin() == row and distances[row, best] < RATIO * distances[row, runner_up]:
            expected.append((row, best))
    assert list(zip(*match(first, second), strict=True)) == expected
    assert 20 <= len(expected) < 25


def test_new_views_are_found_far_closer_than_any_training_view(model):
    found = errors(model.predict([render(pose) for pose in POSES], samples=10))
    assert found.position.max() < 0.15
    assert found.rotation.max() < 0.7
    assert model.references.distance_to_nearest(torch.tensor(np.array(POSES)[:, :3, 3])).mean() > 0.3


def test_the_held_out_frames_are_not_in_the_map(model):
    assert len(model.map.starts) - 1 == len(model.references.poses) == 96 - len(model.description.trained_on.held_out)


def test_intrinsics_follow_a_resize(model):
    photos = [cv2.resize(render(pose), (384, 256)) for pose in POSES]
    assert errors(model.predict(photos, samples=10)).position.max() < 0.2


def test_another_camera_and_its_distortion_are_honoured(model):
    plain = vision_uq.Camera(300, 220, 200, 200, 160, 100)
    bent = replace(plain, distortion=(0.25, 0, 0, 0))
    where = (plain.sampling_grid(bent) + 1) / 2 * np.float32([300, 220]) - 0.5
    photos = [cv2.remap(render(pose, plain), where, None, cv2.INTER_CUBIC) for pose in POSES]
    told, untold = (errors(model.predict(photos, samples=10, camera=camera)).position for camera in (bent, plain))
    assert np.median(told) < 0.05
    assert np.median(told) < np.median(untold) / 3


def test_results_depend_on_the_seed_and_not_on_the_batch(model):
    photos = [render(pose) for pose in POSES[:2]]
    batch = model.predict_batch(torch.tensor(np.stack(photos)).permute(0, 3, 1, 2) / 255, samples=10)
    np.testing.assert_array_equal(batch.covariance[1], model.predict(photos[1], samples=10).covariance)
    assert not np.allclose(batch.covariance[1], model.predict(photos[1], samples=10, seed=1).covariance, atol=0)


def test_hiding_evidence_widens_the_covariance(model):
    photo = render(POSES[1])
    clear = model.predict(photo, samples=20)
    photo[:, 110:] = 128
    assert np.trace(model.predict(photo, samples=20).position_covariance) > 2 * np.trace(clear.position_covariance)


@pytest.mark.parametrize("photo", ["noise", "black", "one pixel"])
def test_a_failure_says_so(model, photo):
    noise = cv2.resize(np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8), (256, 192))
    result = model.predict({"noise": noise, "black": noise * 0, "one pixel": noise[:1, :1]}[photo], samples=10)
    assert (result.localised, result.trusted, result.score, result.position_radius(0.5)) == (False, False, 1, np.inf)
    assert np.isfinite(result.camera_to_world).all()
    assert np.sqrt(np.diag(result.position_covariance)).min() > 14


def test_map_coordinates_lose_nothing(model, path):
    far, offset = vision_uq.load(path, "cpu"), np.array([5e6, -5e6, 300])
    far.references.poses[:, :3, 3] += torch.tensor(offset)
    near, moved = (m.predict(render(POSES[0]), samples=10).position for m in (model, far))
    np.testing.assert_allclose(moved - offset, near, atol=1e-3)


def test_the_scene_whose_model_is_surest_is_recognised(model, path, scene, tmp_path):
    frames, mirrored = vision_uq.open_dataset(scene), vision_uq.load(path, "cpu")
    copies = []
    for index, (frame, sample) in enumerate(zip(frames.frames[:48], frames, strict=False)):
        # The street in a mirror and in negative, which is a scene of its own with true poses of its own.
        cv2.imwrite(str(tmp_path / f"{index}.png"), 255 - sample.image[:, ::-1, ::-1])
        flip = np.diag([-1.0, 1, 1, 1])
        copies.append(
            replace(frame, image_path=tmp_path / f"{index}.png", camera_to_world=flip @ frame.camera_to_world @ flip)
        )
    mirrored.fit_references(frames.with_frames(copies))
    models, photo = {"street": model, "mirrored": mirrored}, render(POSES[0])
    assert vision_uq.recognise_scene(models, photo, samples=10).scene == "street"
    other = vision_uq.recognise_scene(models, 255 - photo[:, ::-1], samples=10)
    assert (other.scene, other.result.localised) == ("mirrored", True)
    with pytest.raises(ConfigError, match="by name"):
        vision_uq.recognise_scene([model], photo)


def test_photos_from_one_spot_make_no_map(path, scene):
    frames = vision_uq.open_dataset(scene)
    with pytest.raises(DataError, match="different places"):
        vision_uq.load(path, "cpu").remember(frames.with_frames(frames.frames[:1] * 3))


def test_intrinsics_are_required(model):
    with pytest.raises(ConfigError, match=r"data\.camera"):
        type(model)(replace(model.description, camera=None))


def test_evaluation_beats_the_nearest_image(path, tmp_path):
    metrics = vision_uq.evaluate(path, tmp_path, samples=10)
    nearest = metrics["baselines"]["nearest_image"]["median_position_m"]
    assert max(metrics["median_position_m"], metrics["single_pass"]["median_position_m"]) < nearest / 4
    assert len(np.loadtxt(tmp_path / "trajectory_tum.txt")) == round(24 * metrics["localised"])
