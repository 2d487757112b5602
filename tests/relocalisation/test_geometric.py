import copy
import shutil
from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

import vision_uq
from tests.relocalisation.tiny_map import render_fisheye
from vision_uq import ConfigError, DataError
from vision_uq.core.predictor import model_to_score
from vision_uq.data.orientation import turn_camera
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose
from vision_uq.data.street.writing import write_street
from vision_uq.relocalisation.building import build_relocaliser
from vision_uq.relocalisation.evaluation.metrics import PoseErrors
from vision_uq.relocalisation.features.mutual_nearest import RATIO, MutualNearest
from vision_uq.relocalisation.fitting import add_views
from vision_uq.relocalisation.geometric import cross_validation
from vision_uq.relocalisation.geometric.depths import triangulate_views

# An untrained encoder is enough to find similar views in so small a scene.
OFFLINE = ["device=cpu", "model.pretrained=false", "model.encoder.name=small", "model.encoder.outputs=[layer3]"]
QUICK = [*OFFLINE, "input.short_side=72", "calibration.samples=10", "train.precision=float32"]
POSES = [camera_pose(3, 0.3, 10), camera_pose(7, -0.5, -12, 2), camera_pose(11, 0.8, 4)]
CAMERA = vision_uq.Camera.centred(256, 192, 210)
RENDERER = Renderer(build_street())


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharp_street")
    write_street(folder, size=(192, 256), frames_a_drive=12)
    return folder / "relocalisation"


@pytest.fixture(scope="module")
def path(scene):
    with patch.object(cross_validation, "LEAST_TRIALS", 1):
        return vision_uq.train("geometric", scene, scene.parent / "model", [*QUICK, "data.holdout_run=2"])


@pytest.fixture(scope="module")
def model(path):
    return vision_uq.load(path, "cpu")


def render(pose, camera=CAMERA):
    return RENDERER.render(camera, pose).image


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
    assert list(zip(*MutualNearest().match(first, second), strict=True)) == expected
    assert 20 <= len(expected) < 25


def test_new_views_are_found_far_closer_than_any_training_view(model):
    found = errors(model.predict([render(pose) for pose in POSES], samples=10))
    assert found.position.max() < 0.15
    assert found.rotation.max() < 0.7
    assert model.estimator.references.distance_to_nearest(torch.tensor(np.array(POSES)[:, :3, 3])).mean() > 0.3


def test_every_frame_is_in_the_map_and_the_holdout_frames_are_scored_without_themselves(model, scene):
    frames, held = vision_uq.open_dataset(scene), model.description.trained_on.manifest.names("holdout")
    fold_model = model_to_score(model, frames.with_frames(frame for frame in frames.frames if frame.name in held))
    assert len(model.estimator.map) == len(model.estimator.references) == 96
    assert len(fold_model.estimator.map) == len(fold_model.estimator.references) == 84
    assert len(model.description.calibration.position.ratios) > 70
    kept = np.array(model.description.trained_on.manifest.folds) != 0
    assert 0.5 < len(fold_model.estimator.map.points) / np.diff(model.estimator.map.starts)[kept].sum() < 1


def test_leaving_a_view_out_gives_the_depths_of_a_map_that_never_had_it(model, scene):
    frames = vision_uq.open_dataset(scene)[:4]
    views, usable = [model.estimator.keypoints(sample.image) for sample in frames], np.array([True, False, True, True])
    matching = (model.estimator.features.matcher, model.estimator.options)
    depths = triangulate_views(views, frames.poses, 0, *matching)[0]
    never = triangulate_views([views[0], *views[2:]], frames.poses[usable], 0, *matching)[0].view(np.ones(3, bool))
    np.testing.assert_allclose(depths.view(usable).points, never.points)
    stored = depths.view(np.ones(4, bool), holdout=~usable).without_holdout()
    np.testing.assert_allclose(np.sort(stored.points[:, 2]), np.sort(never.points[:, 2]), rtol=1e-5)
    assert 10 < len(never.points) < len(depths.view(np.ones(4, bool)).points)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [("abc", [[100, 199], [100, 199], [80, 199], [10, 210]]), ("aaa", [[107, 113], [100, 120], [80, 140], [10, 210]])],
)
def test_a_trial_leaves_out_its_neighbours_and_its_run(runs, expected):
    masks = (cross_validation.left_out(np.repeat(list(runs), 100), 110, gap) for gap in range(4))
    assert [np.flatnonzero(mask)[[0, -1]].tolist() for mask in masks] == expected


def test_a_small_capture_without_splits_is_all_mapped_and_gets_radii(scene, tmp_path):
    rows = ["image,x,y,z,qw,qx,qy,qz"]
    for frame in vision_uq.open_dataset(scene).frames[:24]:
        quaternion = np.roll(Rotation.from_matrix(frame.camera_to_world[:3, :3]).as_quat(), 1)
        shutil.copy(frame.image_path, tmp_path / f"{len(rows)}.png")
        rows.append(",".join(map(str, [f"{len(rows)}.png", *frame.camera_to_world[:3, 3], *quaternion])))
    (tmp_path / "poses.csv").write_text("\n".join(rows))
    with patch.object(cross_validation, "LEAST_TRIALS", 1):
        path = vision_uq.train(
            "geometric", tmp_path, tmp_path / "run", [*QUICK, "data.camera=[256,192,210,210,127.5,95.5]"]
        )
    model = vision_uq.load(path, "cpu")
    assert len(model.estimator.map) == 24
    assert model.predict(render(POSES[0]), samples=10).position_radius(0.9) < 1
    metrics = vision_uq.evaluate(path, tmp_path / "test", samples=10)
    assert metrics["baselines"]["nearest_image"]["median_position_m"] > 0.3  # so the test frames were not in that map


def test_a_zoomed_photo_is_solved_and_trusted_only_with_its_exif(model, tmp_path):
    exif, focal = Image.Exif(), 38 / np.hypot(36, 24) * 320
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: 38}
    Image.fromarray(photo := render(POSES[0], replace(CAMERA, fx=focal, fy=focal))).save(tmp_path / "a.png", exif=exif)
    untold, told = model.predict([photo, tmp_path / "a.png"])
    assert (untold.trusted, told.trusted, told.reason) == (False, True, None)
    assert "focal length" in untold.reason
    for result in (untold, told):
        assert result.focal == pytest.approx(focal, rel=0.03)
        assert np.linalg.norm(result.position - POSES[0][:3, 3]) < 0.2


def test_a_digital_zoom_is_solved_whether_or_not_the_focal_length_in_exif_includes_it(model, tmp_path):
    photo = Image.fromarray(render(POSES[0], replace(CAMERA, fx=315, fy=315)))
    for millimetres in (28, 43):
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {
            ExifTags.Base.FocalLengthIn35mmFilm: millimetres,
            ExifTags.Base.DigitalZoomRatio: 1.5,
        }
        photo.save(tmp_path / "a.png", exif=exif)
        result = model.predict(tmp_path / "a.png", samples=10)
        assert result.focal == pytest.approx(315, rel=0.03)
        assert "focal length" not in str(result.reason)


def test_a_mirrored_or_sheared_photo_is_named_as_one(model):
    photo = render(POSES[0])
    shear = np.array([[1, 0.1, -9.6], [0, 1, 0]])
    mirrored, sheared = model.predict([photo[:, ::-1].copy(), cv2.warpAffine(photo, shear, (256, 192))], samples=10)
    assert (mirrored.localised, mirrored.probability, sheared.trusted) == (False, 0, False)
    assert "mirrored" in mirrored.reason
    assert "sheared" in sheared.reason


def test_only_a_photo_that_may_be_mirrored_has_its_keypoints_found_twice(model):
    photo, extractor = render(POSES[0]), model.estimator.features.extractor
    with (
        patch("vision_uq.relocalisation.geometric.estimator.GOOD_INLIER_SHARE", 1),
        patch.object(extractor, "extract", wraps=extractor.extract) as extract,
    ):
        assert model.predict_near(photo, POSES[0], samples=10).localised
        assert extract.call_count == 1
        assert "mirrored" in model.predict_near(photo[:, ::-1].copy(), POSES[0], samples=10).reason


def test_a_failure_in_other_light_names_aliked(model):
    photo = render(POSES[0])
    shuffled = np.random.default_rng(0).permutation(photo.reshape(-1, 3)).reshape(photo.shape)
    dark, as_bright = model.predict([shuffled // 4, shuffled], samples=10)
    assert (dark.localised, as_bright.localised) == (False, False)
    assert "features=aliked" in dark.reason
    assert "aliked" not in as_bright.reason


def test_frames_that_repeat_a_view_add_no_points_and_little_to_the_file(model, scene, tmp_path):
    frames, copied = vision_uq.open_dataset(scene)[:8], copy.copy(model)
    copied.estimator = copy.copy(model.estimator)
    add_views(copied, frames)
    for name, own in (("before", model), ("after", copied)):
        own.save(tmp_path / name)
    assert len(copied.estimator.map) == len(model.estimator.map) + 8
    assert len(copied.estimator.map.points) == len(model.estimator.map.points)
    assert (tmp_path / "after").stat().st_size - (tmp_path / "before").stat().st_size < 8 * 200
    assert vision_uq.load(tmp_path / "after", "cpu").predict(frames[3].image, samples=10).trusted


def test_the_encoder_takes_two_bytes_a_weight_in_the_file(model, path):
    stored = safetensors.torch.load_file(path)
    for name, weight in model.network.named_parameters("network"):
        assert (stored[name].dtype, weight.dtype) == (torch.float16, torch.float32)


def test_residuals_beyond_those_of_calibration_widen_the_covariance_and_withhold_trust(model):
    photo, calibration, strict = render(POSES[0]), model.description.calibration, copy.copy(model)
    assert calibration.fit_limits.residual >= model.estimator.held_out_errors.evidence.residual.quantile(0.95)
    limits = replace(calibration.fit_limits, residual=0.02)
    strict.description = replace(model.description, calibration=replace(calibration, fit_limits=limits))
    usual, poor = (own.predict(photo, samples=10) for own in (model, strict))
    assert (usual.trusted, poor.trusted) == (True, False)
    assert "miss by more" in poor.reason
    assert poor.position_radius(0.5) > 3 * usual.position_radius(0.5)


def test_a_photo_that_exif_turns_gets_the_turned_camera(model, tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(render(POSES[0])).save(tmp_path / "a.png", exif=exif)
    result = model.predict(tmp_path / "a.png")
    assert np.abs(result.camera_to_world - turn_camera(POSES[0], None, 6)[0]).max() < 0.2


def test_the_picture_marks_the_inliers(model):
    result = model.predict(render(POSES[0]), samples=10)
    picture = result.draw_matches()
    marked = cv2.connectedComponents((np.abs(picture - np.int16([40, 230, 80])).sum(axis=2) < 150).astype("u1"))[0]
    assert picture.shape[1] == 640
    assert result.inliers / 4 < marked < 4 * result.inliers


def test_intrinsics_follow_a_resize(model):
    photos = [cv2.resize(render(pose), (384, 256)) for pose in POSES]
    assert errors(model.predict(photos, samples=10)).position.max() < 0.2


def test_another_camera_and_its_distortion_are_honoured(model):
    plain = vision_uq.Camera(300, 220, 200, 200, 160, 100)
    bent = replace(plain, distortion=(0.25, 0, 0, 0))
    where = (plain.sampling_grid(bent) + 1) / 2 * np.float32([300, 220]) - 0.5
    photos = [cv2.remap(render(pose, plain), where, None, cv2.INTER_CUBIC) for pose in POSES]
    told, untold = (model.predict(photos, samples=10, camera=camera) for camera in (bent, plain))
    assert np.median(errors(told).position) < 0.05
    assert any(result.trusted for result in told)
    assert not any(result.trusted for result in untold)


def test_a_fisheye_is_solved_with_its_camera_and_not_trusted_without(model):
    fisheye = vision_uq.Camera(256, 192, 200, 200, 127.5, 95.5, (0.02, 0, -0.01, 0), "fisheye")
    photos = [render_fisheye(RENDERER, fisheye, pose) for pose in POSES]
    told, untold = (model.predict(photos, samples=10, camera=camera) for camera in (fisheye, None))
    assert np.median(errors(told).position) < 0.05
    assert any(result.trusted for result in told)
    assert not any(result.trusted for result in untold)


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
    far.estimator.references.poses[:, :3, 3] += torch.tensor(offset)
    near, moved = (m.predict(render(POSES[0]), samples=10).position for m in (model, far))
    np.testing.assert_allclose(moved - offset, near, atol=1e-3)


def test_the_scene_whose_model_is_surest_is_recognised(model, scene, tmp_path):
    frames, mirrored = vision_uq.open_dataset(scene), build_relocaliser(model.description)
    copies = []
    for index, (frame, sample) in enumerate(zip(frames.frames[:24], frames, strict=False)):
        # The street in a mirror and in negative, which is a scene of its own with true poses of its own.
        cv2.imwrite(str(tmp_path / f"{index}.png"), 255 - sample.image[:, ::-1, ::-1])
        flip = np.diag([-1.0, 1, 1, 1])
        copies.append(
            replace(frame, image_path=tmp_path / f"{index}.png", camera_to_world=flip @ frame.camera_to_world @ flip)
        )
    add_views(mirrored, frames.with_frames(copies))
    models, photo = {"street": model, "mirrored": mirrored}, render(POSES[0])
    assert vision_uq.recognise_scene(models, photo, samples=10).scene == "street"
    other = vision_uq.recognise_scene(models, 255 - photo[:, ::-1], samples=10)
    assert (other.scene, other.result.localised) == ("mirrored", True)
    with pytest.raises(ConfigError, match="by name"):
        vision_uq.recognise_scene([model], photo)


def test_photos_from_one_spot_make_no_map(model, scene):
    frames = vision_uq.open_dataset(scene)
    with pytest.raises(DataError, match="different places"):
        add_views(build_relocaliser(model.description), frames.with_frames(frames.frames[:1] * 3))


def test_intrinsics_are_required(model):
    with pytest.raises(ConfigError, match=r"data\.camera"):
        build_relocaliser(replace(model.description, camera=None))


def test_evaluation_beats_the_nearest_image(path, tmp_path):
    metrics = vision_uq.evaluate(path, tmp_path, samples=10)
    nearest = metrics["baselines"]["nearest_image"]["median_position_m"]
    assert max(metrics["median_position_m"], metrics["single_pass"]["median_position_m"]) < nearest / 4
    assert len(np.loadtxt(tmp_path / "trajectory_tum.txt")) == round(24 * metrics["localised"])
