import csv
import shutil
from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np
import pytest

import vision_uq
from tests.data.recording import MOUNT, START, record_drive
from tests.relocalisation import tiny_map
from vision_uq import ConfigError, DataError
from vision_uq.data.bags.messages import opened, stamp_of
from vision_uq.data.images import write_image
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose
from vision_uq.data.street.writing import write_posed_frame
from vision_uq.data.videos import writing_video
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.features.registry import LocalFeatures
from vision_uq.relocalisation.geometric import cross_validation
from vision_uq.relocalisation.mapping.matching import PhotoReader, link_photos
from vision_uq.relocalisation.mapping.reconstruction import reconstruct
from vision_uq.relocalisation.mapping.selection import ALIKE, BLANK, select_frames

CAMERA = vision_uq.Camera.centred(320, 240, 260)
OFFLINE = ["device=cpu", "model.pretrained=false", "model.encoder.name=small", "model.encoder.outputs=[layer3]"]
WALK = [camera_pose(2 + 0.5 * step, np.sin(step / 2), 40 + 6 * np.cos(step)) for step in range(18)]
FILMED = 11
GIVEN_CAMERA = "camera=[320,240,260,260,159.5,119.5]"


@pytest.fixture(scope="module", autouse=True)
def few_trials():
    with patch.object(cross_validation, "LEAST_TRIALS", 20):
        yield


@pytest.fixture(scope="module")
def render():
    renderer = Renderer(build_street())
    return lambda pose: renderer.render(CAMERA, pose).image


@pytest.fixture(scope="module")
def mapped(render, tmp_path_factory):
    """From a video that ends in a black frame, with three known positions."""
    folder = tmp_path_factory.mktemp("mapping")
    with writing_video(folder / "walk.mp4", 10) as append:
        for frame in [*map(render, WALK[:FILMED]), np.zeros((240, 320, 3), np.uint8)]:
            append(frame)
    rows = "".join(f"{n},{','.join(map(str, WALK[n][:3, 3]))}\n" for n in (0, 3, 10))
    (folder / "positions.csv").write_text("image,x,y,z\n" + rows)
    return vision_uq.make_map(folder / "walk.mp4", folder / "map", folder / "positions.csv", [*OFFLINE, "spacing=0.01"])


def miss(model, photo, pose):
    return np.linalg.norm(model.predict(photo).position - pose[:3, 3])


def test_a_video_becomes_a_calibrated_model_in_metres(mapped, render):
    model, frames = vision_uq.load(mapped, "cpu"), vision_uq.open_dataset(mapped.parent)
    truth = np.array([WALK[int(frame.image_path.stem)] for frame in frames.frames])
    assert (len(frames), len(model.estimator.map), model.units) == (FILMED, FILMED, "metres")
    assert np.abs(frames.poses - truth).max() < 0.1
    assert model.estimator.camera.fx == pytest.approx(CAMERA.fx, rel=0.05)
    assert miss(model, render(pose := camera_pose(4.2, 0.2, 38)), pose) < 0.1
    assert 0 < model.predict(render(pose)).position_radius(0.8) < 0.5
    assert model.description.up == (0, 0, 1)
    assert "It holds 11 of the 11 chosen frames." in (mapped.parent / "report.html").read_text()
    with (mapped.parent / "left_out.csv").open() as file:
        assert list(csv.reader(file))[1:] == [[f"{FILMED:06d}.jpg", BLANK]]


def test_rough_positions_widen_every_pose_and_track_but_move_neither(mapped, render):
    exact, rough = (vision_uq.load(mapped, "cpu") for _ in range(2))
    error = exact.description.map_error
    wider = tuple(map(tuple, error.similarity_covariance + np.diag([1.0, 1, 1, 0, 0, 0, 0])))
    rough.description = replace(rough.description, map_error=replace(error, similarity_covariance=wider))
    photos = [render(pose) for pose in WALK[4:6]]
    first, second = ([*map(vision_uq.Tracker(model, samples=10).update, photos)][-1] for model in (exact, rough))
    np.testing.assert_allclose(second.position, first.position, atol=1e-6)
    for narrow, wide in ((first, second), (first.result, second.result)):
        np.testing.assert_allclose(wide.position_covariance - narrow.position_covariance, np.eye(3), atol=1e-6)
        assert not wide.trusted


def test_a_fisheyes_photos_become_a_map_and_a_data_set_that_keep_its_camera(tmp_path):
    numbers, renderer = [256, 192, 200, 200, 127.5, 95.5, 0.02, 0, -0.01, 0], Renderer(build_street())
    camera = vision_uq.Camera(*numbers[:6], numbers[6:], "fisheye")
    for number, pose in enumerate(tiny_map.POSES):
        write_image(tmp_path / "in" / f"{number}.png", tiny_map.render_fisheye(renderer, camera, pose))
    overrides = [*tiny_map.OVERRIDES[:-1], f"camera=[{','.join(map(str, numbers))},fisheye]"]
    path = vision_uq.make_map(tmp_path / "in", tmp_path / "map", overrides=overrides)
    frames = vision_uq.open_dataset(path.parent)
    assert frames[0].camera == vision_uq.load(path, "cpu").description.camera == camera
    truth = np.array(tiny_map.POSES)
    assert np.abs(Similarity.between_poses(frames.poses, truth).poses(frames.poses) - truth).max() < 0.05


def test_a_given_camera_places_photos_that_show_mostly_one_wall(render, tmp_path):
    names = [f"{number}.png" for number in range(10, 18)]
    for name, pose in zip(names, WALK[10:], strict=True):
        write_image(tmp_path / name, render(pose))
    features = LocalFeatures.named("sift", "mutual_nearest")
    reader = PhotoReader({name: tmp_path / name for name in names}, features.extractor, CAMERA)
    (piece,) = reconstruct(*link_photos(reader.read_all(), reader, features.matcher), seed=0)
    poses, truth = np.array([piece[name].pose for name in names]), np.array(WALK[10:])
    assert np.abs(Similarity.between_poses(poses, truth).poses(poses) - truth).max() < 0.03
    assert {placed.camera for placed in piece.values()} == {CAMERA}


def test_the_ply_holds_the_points_and_then_the_cameras(mapped):
    model, (header, body) = (
        vision_uq.load(mapped, "cpu"),
        (mapped.parent / "map.ply").read_bytes().split(b"end_header\n"),
    )
    count = int(header.split(b"element vertex ")[1].split()[0])
    places = np.frombuffer(body, "3<f8,3u1", count)["f0"]
    np.testing.assert_allclose(places[len(model.estimator.map.points) :: 5], model.estimator.references.poses[:, :3, 3])
    assert np.quantile(places[:, 2], 0.02) > -0.5  # nothing lies under the road


def test_finished_stages_are_kept_and_another_map_is_not_replaced_unasked(mapped, tmp_path):
    video, out = mapped.parent.with_name("walk.mp4"), shutil.copytree(mapped.parent, tmp_path / "map")
    other = [*OFFLINE, "spacing=0.01", f"distance=[0, 10, {2 * np.linalg.norm(WALK[0][:3, 3] - WALK[10][:3, 3])}]"]
    with pytest.raises(ConfigError, match="overwrite=true"):
        vision_uq.make_map(video, out, overrides=other)
    with patch("vision_uq.relocalisation.mapping.stages.PhotoReader", side_effect=AssertionError):
        vision_uq.make_map(video, out, overrides=[*other, "overwrite=true"])
    doubled = vision_uq.open_dataset(out).poses[:, :3, 3]
    expected = 2 * np.linalg.norm(np.array(WALK)[:FILMED, :3, 3] - WALK[0][:3, 3], axis=1)
    np.testing.assert_allclose(np.linalg.norm(doubled, axis=1), expected, atol=0.2)
    assert np.abs(doubled[:, 2]).max() < 0.5  # z is up


def test_unposed_photos_extend_a_map_in_its_own_frame(mapped, render, tmp_path):
    for number in range(FILMED, len(WALK)):
        write_image(tmp_path / "more" / f"{number}.png", render(WALK[number]))
    model = vision_uq.load(vision_uq.extend_map(mapped, tmp_path / "more", tmp_path / "new.safetensors"), "cpu")
    np.testing.assert_array_equal(
        model.estimator.references.poses[:FILMED], vision_uq.load(mapped).estimator.references.poses
    )
    assert np.abs(model.estimator.references.poses[FILMED:].numpy() - WALK[FILMED:]).max() < 0.25
    assert miss(model, render(pose := camera_pose(10, 0.6, 38)), pose) < 0.25
    before, after = (x.description.map_error.bending_at(np.array(WALK)) for x in (vision_uq.load(mapped), model))
    assert np.trace(after[-1, :3, :3]) > 2 * np.trace(before[-1, :3, :3])
    assert np.trace(after[0]) == pytest.approx(np.trace(before[0]), rel=0.01)


def test_a_capture_in_pieces_keeps_them_all_and_extend_joins_one_once_they_overlap(render, tmp_path):
    walk = [camera_pose(2 + 0.7 * step, np.sin(step / 2), 70 + 4 * np.cos(step)) for step in range(21)]
    for number, pose in enumerate(walk):
        write_image(tmp_path / ("gap" if 6 <= number < 17 else "ends") / f"{number:02d}.png", render(pose))
    quick = [*tiny_map.OVERRIDES[:-1], GIVEN_CAMERA]
    with pytest.warns(UserWarning, match="only 6 of 10 frames.*features=aliked"):
        path = vision_uq.make_map(tmp_path / "ends", tmp_path / "map", overrides=quick)
    piece = tmp_path / "map/pieces/2"
    assert [frame.image_path.stem for frame in vision_uq.open_dataset(piece).frames] == ["17", "18", "19", "20"]
    assert "17.png to 20.png" in (tmp_path / "map/report.html").read_text()
    with pytest.raises(DataError, match="connects with the map"):
        vision_uq.extend_map(path, piece, tmp_path / "whole.safetensors")
    bridged = vision_uq.extend_map(path, tmp_path / "gap", tmp_path / "bridged.safetensors", [GIVEN_CAMERA])
    whole = vision_uq.load(vision_uq.extend_map(bridged, piece, tmp_path / "whole.safetensors"))
    poses, truth = whole.estimator.references.poses.numpy(), np.array(walk)
    assert np.abs(Similarity.between_poses(poses, truth).poses(poses) - truth).max() < 0.2


def test_a_bag_is_mapped_with_its_own_camera_in_its_odometrys_frame(render, tmp_path):
    truth = np.array(WALK[:5])
    stamps = [START + step * 10**8 for step in range(len(truth))]
    bag = record_drive(tmp_path / "bag", stamps, [*map(render, truth)], CAMERA, truth @ np.linalg.inv(MOUNT))
    path = vision_uq.make_map(bag, tmp_path / "map", overrides=[*tiny_map.OVERRIDES[:-1], "spacing=0"])
    model = vision_uq.load(path)
    assert (model.units, model.description.up, model.description.camera.fx) == ("metres", (0, 0, 1), CAMERA.fx)
    assert np.abs(model.estimator.references.poses.numpy() - truth).max() < 0.05
    with opened(tmp_path / "map/bag") as written:
        assert [stamp_of(message) for message in written.messages("/body/pose")] == stamps


def test_photos_of_another_place_extend_nothing(mapped, tmp_path):
    for number, noise in enumerate(np.random.default_rng(0).integers(256, size=(3, 60, 80, 3), dtype=np.uint8)):
        write_image(tmp_path / "more" / f"{number}.png", cv2.resize(noise, (320, 240)))
    with pytest.raises(DataError, match="connects with the map"):
        vision_uq.extend_map(mapped, tmp_path / "more", tmp_path / "new.safetensors")


def test_posed_photos_extend_a_map_unless_they_are_in_another_frame(mapped, render, tmp_path):
    for name, shift in {"same": 0, "other": 20, "offset": 0.3}.items():
        for number, pose in enumerate(camera_pose(x, -0.3, 42) for x in (3, 4, 5)):
            write_posed_frame(tmp_path / name / "seq-01", number, render(pose), pose + shift * np.eye(4, k=3))
        (tmp_path / name / "TrainSplit.txt").write_text("sequence1\n")
    camera = [GIVEN_CAMERA]
    for name in ("other", "offset"):
        with pytest.raises(DataError, match="use_poses=false"):
            vision_uq.extend_map(mapped, tmp_path / name, tmp_path / "new.safetensors", camera)
    extended = vision_uq.extend_map(mapped, tmp_path / "same", tmp_path / "new.safetensors", camera)
    assert len(vision_uq.load(extended).estimator.map) == FILMED + 3
    with pytest.raises(DataError, match="already"):
        vision_uq.extend_map(extended, tmp_path / "same", tmp_path / "again.safetensors", camera)


def test_posed_photos_that_the_map_cannot_confirm_are_added_only_on_request(mapped, render, tmp_path):
    for number, pose in enumerate(camera_pose(x, -0.3, 42) for x in (3, 4, 5)):
        write_posed_frame(tmp_path / "more" / "seq-01", number, 255 - render(pose), pose)
    (tmp_path / "more" / "TrainSplit.txt").write_text("sequence1\n")
    given = (mapped, tmp_path / "more", tmp_path / "new.safetensors")
    with pytest.raises(DataError, match=r"nothing confirms.*check_poses=false"):
        vision_uq.extend_map(*given, [GIVEN_CAMERA])
    extended = vision_uq.extend_map(*given, [GIVEN_CAMERA, "check_poses=false"])
    assert len(vision_uq.load(extended).estimator.map) == FILMED + 3


def test_a_frame_past_the_end_of_the_video_leaves_the_finished_map_whole(mapped, tmp_path):
    out = shutil.copytree(mapped.parent, tmp_path / "map")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    with pytest.raises(DataError, match="has 12 frames, so there is no frame 000070"):
        vision_uq.make_map(mapped.parent.with_name("walk.mp4"), out, None, ["distance=[0,70,2.0]", "overwrite=true"])
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(("kind", "cause"), [("pan", "from different places"), ("wall", "only 0 of its frames")])
def test_a_capture_without_depth_or_texture_is_an_error(kind, cause, render, tmp_path):
    for number in range(4):
        photo = render(camera_pose(4, 0, 30 + 6 * number))
        write_image(tmp_path / "photos" / f"{number}.png", photo if kind == "pan" else photo * 0 + 200)
    with pytest.raises(DataError, match=f"{cause}.*Walk sideways"):
        vision_uq.make_map(tmp_path / "photos", tmp_path / "map", overrides=OFFLINE)
    assert not (tmp_path / "map" / "model.safetensors").exists()


def test_the_sharpest_frame_of_each_stretch_is_kept(render):
    wide = np.tile(render(WALK[0]), (1, 2, 1))
    frames = [wide[:, 3 * number : 3 * number + 320] for number in range(12)]  # 3 pixels a frame, 11 a stretch
    frames = [x if number % 4 == 2 else cv2.blur(x, (3, 1)) for number, x in enumerate(frames)]
    chosen = {x.name: x.left_out for x in select_frames(zip(map(str, range(12)), frames, strict=True), 11 / 320, ["5"])}
    assert chosen == {str(number): "" if number in (2, 5, 6, 10) else ALIKE for number in range(12)}
