"""`predict` on a video or a bag, and the files of the whole path."""

import csv
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch
from rosbags.highlevel import AnyReader

import vision_uq
from tests.data.recording import MOUNT, START, compressed_image, pose_of, record, record_drive
from tests.relocalisation.tiny_map import CAMERA
from vision_uq.cli.main import main
from vision_uq.data.images import write_image
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose
from vision_uq.data.videos import Video, writing_video
from vision_uq.geometry.rigid import moved
from vision_uq.relocalisation.ros import levelling
from vision_uq.relocalisation.vertical import world_up

STAMPS = [START + step * 33_333_333 for step in range(12)]
ODOM_IN_WORLD = moved(np.eye(4), [5, -2, 0, 0, 0, 1])


def predict(checkpoint, source, out, *overrides):
    return main(["predict", f"checkpoint={checkpoint}", f"input={source}", f"out={out}", "samples=10", *overrides])


def rows_of(out):
    with (out / "frames.csv").open() as file:
        return list(csv.DictReader(file))


def topics_of(out):
    """Each topic's messages, by their stamps."""
    topics = defaultdict(dict)
    with AnyReader([out / "bag"]) as bag:
        for connection, _, content in bag.messages():
            message = bag.deserialize(content, connection.msgtype)
            message = getattr(message, "transforms", [message])[0]
            topics[connection.topic][message.header.stamp.sec * 10**9 + message.header.stamp.nanosec] = message
    return topics


def poses_of(messages):
    return np.array([pose_of(x.pose.pose.position, x.pose.pose.orientation) for x in messages.values()])


def transforms_of(messages):
    return np.array([pose_of(x.transform.translation, x.transform.rotation) for x in messages.values()])


@pytest.fixture(scope="module")
def bag(drive, tmp_path_factory):
    """The camera is blind for the last third of the drive."""
    poses, photos = drive
    in_odom = np.linalg.inv(ODOM_IN_WORLD) @ poses @ np.linalg.inv(MOUNT)
    photos = [photo * (index < 8) for index, photo in enumerate(photos)]
    return record_drive(tmp_path_factory.mktemp("bags") / "drive", STAMPS, photos, CAMERA, in_odom)


def test_a_video_is_tracked_through_blank_frames_into_a_trajectory_and_a_bag(facade_file, drive, tmp_path):
    with writing_video(tmp_path / "walk.mp4", 10) as append:
        for step, photo in enumerate(drive[1][:8]):
            append(photo * (step != 6))
    out = tmp_path / "out"
    assert predict(facade_file, tmp_path / "walk.mp4", out, "track=true", "bag=optical") == 0
    trajectory, rows = np.loadtxt(out / "trajectory_tum.txt"), rows_of(out)
    np.testing.assert_allclose(trajectory[:, 0], np.arange(8) / 10, atol=1e-5)
    np.testing.assert_allclose(trajectory[:, 1:4], drive[0][:8, :3, 3], atol=0.12)
    assert [(x["used"], x["photo_reason"]) for x in rows[5:7]] == [("True", ""), ("False", "The photo is blank.")]
    assert 0 < float(rows[6]["probability"]) <= float(rows[5]["probability"])  # of the fused pose, not of the photo
    assert float(rows[5]["position_radius_90"]) < float(rows[6]["position_radius_90"]) < np.inf
    assert [(bool(row["novelty"]), row["keyframe"]) for row in rows[:2]] == [(True, "True"), (False, "False")]
    (messages,) = topics_of(out).values()
    assert list(messages) == [step * 10**8 for step in range(8)]
    np.testing.assert_allclose(poses_of(messages)[:, :3, 3], trajectory[:, 1:4], atol=1e-9)
    np.testing.assert_allclose(poses_of(messages)[:, :3, :3], drive[0][:8, :3, :3], atol=0.02)
    assert messages[6 * 10**8].pose.covariance[0] == pytest.approx(float(rows[6]["covariance_00"]))
    assert len(list(Video(out / "overlays" / "walk.mp4.mp4"))) == 8
    assert (out / "path.png").exists()


def test_a_bag_gives_the_bodys_poses_and_the_transform_to_odom_at_its_own_stamps(facade_file, drive, bag, tmp_path):
    assert predict(facade_file, bag, tmp_path, "track=true", "view=true") == 0
    topics, bodies = topics_of(tmp_path), drive[0] @ np.linalg.inv(MOUNT)
    assert {topic: list(messages) for topic, messages in topics.items()} == {"/body/pose": STAMPS, "/tf": STAMPS}
    assert [int(row["stamp_ns"]) for row in rows_of(tmp_path)] == STAMPS
    np.testing.assert_allclose(poses_of(topics["/body/pose"]), bodies, atol=0.05)
    in_odom = np.linalg.inv(ODOM_IN_WORLD) @ bodies
    np.testing.assert_allclose(transforms_of(topics["/tf"]) @ in_odom, poses_of(topics["/body/pose"]), atol=1e-9)
    assert {(x.header.frame_id, x.child_frame_id) for x in topics["/tf"].values()} == {("map", "odom")}
    view = (tmp_path / "run.rrd").read_bytes()
    assert all(part in view for part in (b"world/map", b"world/paths/drive/ellipsoids", b"matches"))


def test_a_pose_that_is_wrong_after_a_jump_says_so_in_the_bag(facade_file, drive, tmp_path, capsys):
    elsewhere = Renderer(build_street()).render(CAMERA, camera_pose(5.5, -0.3, 45)).image
    at_rest = np.tile(np.eye(4), (3, 1, 1))
    bag = record_drive(tmp_path / "drive", STAMPS[:3], [drive[1][0], elsewhere, elsewhere], CAMERA, at_rest)
    assert predict(facade_file, bag, tmp_path / "out", "track=true", "overlays=false") == 0
    topics = topics_of(tmp_path / "out")
    assert [message.pose.covariance[0] > 100 for message in topics["/body/pose"].values()] == [False, True, False]
    assert list(topics["/tf"]) == [STAMPS[0], STAMPS[2]]
    trusted = sum(row["trusted"] == "True" for row in rows_of(tmp_path / "out"))
    assert f"{trusted} of 3 poses are trusted to be within" in "".join(capsys.readouterr())


def test_without_tracking_lost_frames_are_left_out_and_a_turned_map_says_how(facade_file, drive, bag, tmp_path):
    assert predict(facade_file, bag, tmp_path, "up=-y", "overlays=false") == 0
    topics = topics_of(tmp_path)
    assert list(topics["/body/pose"]) == STAMPS[:8]
    (turn,) = transforms_of(topics["/tf_static"])
    np.testing.assert_allclose(turn[:3, :3] @ [0, -1, 0], [0, 0, 1], atol=1e-12)
    np.testing.assert_allclose(poses_of(topics["/body/pose"]), turn @ drive[0][:8] @ np.linalg.inv(MOUNT), atol=0.1)


def test_what_ros_cannot_take_is_refused_with_its_cause(facade_file, drive, bag, tmp_path, capsys):
    model = vision_uq.load(facade_file, "cpu")
    model.description = replace(model.description, units="scene units")
    model.save(unscaled := tmp_path / "unscaled.safetensors")
    write_image(photo := tmp_path / "photo.png", drive[1][0])
    for arguments, cause in [
        ((unscaled, bag), "ROS needs metres"),
        ((unscaled, photo, "mount=[0,0,1,0,0,0,1]"), "mount is in metres"),
        ((facade_file, photo, "bag=body"), "needs a time"),
        ((facade_file, photo, "topic=/image"), "is no bag"),
        ((facade_file, bag, "up=sky"), "up is an axis"),
        ((facade_file, bag, "up=[x,y,z]"), "up is an axis"),
    ]:
        assert predict(*arguments[:2], tmp_path / "out", *arguments[2:]) != 0
        assert cause in capsys.readouterr().err
        assert not (tmp_path / "out" / "frames.csv").exists()


def test_a_segmenter_reads_a_bag_like_a_video(segmenter_file, drive, tmp_path):
    images = [
        compressed_image(stamp, photo[::3, ::3], "jpeg") for stamp, photo in zip(STAMPS, drive[1][:2], strict=False)
    ]
    bag = record(tmp_path / "bag", {"/left/compressed": images, "/right/compressed": images[:1]})
    assert predict(segmenter_file, bag, tmp_path / "out", "topic=/left/compressed") == 0
    assert [int(row["stamp_ns"]) for row in rows_of(tmp_path / "out")] == STAMPS[:2]


@pytest.mark.parametrize(
    ("pitch", "turns", "up"),
    [(30, 0, "z"), (90, 0, "z"), (20, 0, "-y"), (20, 25, [1 / 3, 2 / 3, 2 / 3])],
    ids=["pitched", "from a drone", "y down", "oblique"],
)
def test_up_is_found_from_the_views(facade_file, pitch, turns, up):
    model, turn = vision_uq.load(facade_file, "cpu"), levelling(up)
    views = turn.T @ np.array([camera_pose(x, x % 3, turns * x, pitch) for x in range(14)])
    model.estimator.references = replace(model.estimator.references, poses=torch.from_numpy(views))
    np.testing.assert_allclose(world_up(model, views), turn[2, :3], atol=0.02)
