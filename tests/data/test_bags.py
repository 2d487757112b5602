from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.data import recording
from tests.data.recording import CAMERA_FRAME, MOUNT, START, camera_info, compressed_image, raw_image, record
from vision_uq import Camera, ConfigError, DataError
from vision_uq.data.bags.images import decode
from vision_uq.data.bags.messages import is_bag
from vision_uq.data.bags.reading import Bag
from vision_uq.data.bags.rig import read_rig
from vision_uq.geometry.rigid import moved
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.mapping.odometry import fit_odometry
from vision_uq.runtime.errors import VisionUQWarning
from vision_uq.settings.bags import RigSettings

ORANGE = np.full((12, 16, 3), (220, 120, 30), np.uint8)
CAMERA = Camera(16, 12, 20.0, 21.0, 7.0, 6.0, (0.1, -0.05, 0.001, 0.002, 0.0))
STAMPS = [START + step * 33_333_333 for step in range(3)]
IMAGES = [raw_image(stamp, ORANGE) for stamp in STAMPS]
# Orange by BT.601.
Y, U, V = 136, 74, 178


def mosaic(pattern):
    return np.tile(ORANGE[0, 0, ["rgb".index(colour) for colour in pattern]].reshape(2, 2), (6, 8))


def planar(first, second):
    return np.r_[np.full((12, 16), Y), np.tile([first, second], (6, 8))].astype(np.uint8)


@pytest.mark.parametrize(
    "message",
    [
        raw_image(0, ORANGE, "rgb8", padding=5),
        raw_image(0, ORANGE[..., ::-1], "bgr8"),
        raw_image(0, np.dstack([ORANGE, ORANGE[..., 0]]), "rgba8"),
        raw_image(0, np.dstack([ORANGE[..., ::-1], ORANGE[..., 0]]), "bgra8"),
        *(raw_image(0, mosaic(pattern), f"bayer_{pattern}8") for pattern in ("rggb", "bggr", "gbrg", "grbg")),
        raw_image(0, np.tile(np.uint8([[U, Y], [V, Y]]), (12, 8, 1)), "yuv422"),
        raw_image(0, np.tile(np.uint8([[Y, U], [Y, V]]), (12, 8, 1)), "yuv422_yuy2"),
        raw_image(0, planar(U, V), "nv12", height=12),
        raw_image(0, planar(V, U), "nv21", height=12),
        compressed_image(0, ORANGE[..., ::-1], "jpeg"),
        compressed_image(0, ORANGE[..., ::-1], "rgb8; png compressed bgr8"),
        compressed_image(0, ORANGE, "rgb8; png compressed rgb8"),
        compressed_image(0, mosaic("grbg"), "bayer_grbg8; png compressed "),
    ],
    ids=lambda message: getattr(message, "encoding", None) or message.format,
)
def test_each_encoding_gives_the_colour_that_was_filmed(message):
    np.testing.assert_allclose(decode(message, "It").astype(int), ORANGE, atol=2)


@pytest.mark.parametrize("order", "<>")
def test_sixteen_bits_are_read_in_either_byte_order(order):
    values = np.arange(12 * 16).reshape(12, 16) * 300
    np.testing.assert_array_equal(decode(raw_image(0, values.astype(f"{order}u2"), "mono16"), "It")[..., 0], values)


@pytest.mark.parametrize(("storage", "suffix"), [("sqlite3", "db3"), ("mcap", "mcap")])
def test_a_bag_or_its_storage_file_gives_images_stamps_and_camera(storage, suffix, tmp_path):
    other = camera_info(START, replace(CAMERA, fx=99.0))
    topics = {"/cam/image_raw": IMAGES, "/cam/camera_info": [camera_info(START, CAMERA)], "/depth/camera_info": [other]}
    folder = record(tmp_path / "walk", topics, storage)
    assert not is_bag(tmp_path)
    for path in (folder, folder / f"walk.{suffix}"):
        bag = Bag(path)
        assert is_bag(path)
        assert (bag.camera, bag.length, round(bag.rate)) == (CAMERA, 3, 30)
        assert [(bag.stamp(seconds), image.tolist()) for seconds, image in bag] == [
            (x, ORANGE.tolist()) for x in STAMPS
        ]


def test_several_topics_are_a_question_and_a_rectified_one_has_the_projection(tmp_path):
    rectified = [compressed_image(stamp, ORANGE) for stamp in STAMPS]
    depth = [raw_image(stamp, np.ones((12, 16), np.uint16), "16UC1") for stamp in STAMPS]
    topics = {"/image_raw": IMAGES, "/image_rect/compressed": rectified, "/depth": depth}
    path = record(tmp_path / "bag", topics | {"/camera_info": [camera_info(START, CAMERA)]})
    with pytest.raises(ConfigError, match=r"/depth, /image_raw, /image_rect/compressed\. Which is meant\? Add topic="):
        Bag(path)
    with pytest.raises(ConfigError, match="no images on /other"):
        Bag(path, topic="/other")
    with pytest.raises(DataError, match="encoding '16UC1'"):
        Bag(path, topic="/depth")
    camera = Bag(path, topic="image_rect/compressed").camera
    assert (camera.fx, camera.distortion) == (18, ())


def test_images_without_a_time_are_refused_and_damaged_ones_are_passed_over(tmp_path):
    with pytest.raises(DataError, match="has no time"):
        Bag(record(tmp_path / "unstamped", {"/image": [raw_image(0, ORANGE)] * 2}))
    cut = replace(IMAGES[1], data=IMAGES[1].data[:100])
    bag = Bag(record(tmp_path / "damaged", {"/image": [IMAGES[0], cut, IMAGES[2], IMAGES[2]]}))
    with pytest.warns(VisionUQWarning, match="2 image"):
        assert [bag.stamp(seconds) for seconds, _ in bag] == STAMPS[::2]


@pytest.mark.parametrize(("name", "cause"), [("a.mcap", "Cannot read"), ("a.db3", "Cannot read"), ("a.bag", "ROS 1")])
def test_a_file_that_is_no_ros_2_bag_is_named(name, cause, tmp_path):
    (tmp_path / name).write_bytes(b"#ROSBAG V2.0\n" * 20)
    with pytest.raises(DataError, match=cause):
        Bag(tmp_path / name)


def test_the_mount_follows_the_tree_of_frames_and_odometry_is_interpolated(tmp_path):
    base, mast = moved(np.eye(4), [0, 0, 0.1, 0, 0, 0.5]), moved(np.eye(4), [1, 2, 3, 0.1, 0.2, 0.3])
    tree = [
        recording.transforms(("footprint", "base_link", base), ("footprint", "mast", mast)),
        recording.transforms(("mast", CAMERA_FRAME, np.linalg.inv(mast) @ base @ MOUNT)),
    ]
    driven = {-0.1: np.zeros(6), 0.3: [0.4, 0, 0, 0, 0, 0.8], 2.0: np.ones(6)}
    odometry = [recording.odometry(START + round(time * 1e9), moved(np.eye(4), x)) for time, x in driven.items()]
    bag = Bag(record(tmp_path / "bag", {"/image": IMAGES, "/tf_static": tree, "/odom": odometry}))
    rig = read_rig(bag, RigSettings())
    np.testing.assert_allclose(rig.camera_in_odom(0), moved(np.eye(4), [0.1, 0, 0, 0, 0, 0.2]) @ MOUNT, atol=1e-9)
    assert [rig.body_in_odom(seconds) is None for seconds in (-0.2, 0.3, 1, 2.1)] == [True, False, True, True]
    assert read_rig(bag, RigSettings(odometry="none")).odometry is None


def test_odometry_that_cannot_be_used_is_refused_with_the_cure(tmp_path):
    def bag_of(name, start, frame=CAMERA_FRAME, **topics):
        odometry = [recording.odometry(start + step * 10**8, np.eye(4)) for step in range(2)]
        images = [raw_image(stamp, ORANGE, frame=frame) for stamp in STAMPS]
        return Bag(record(tmp_path / name, {"/image": images, "/odom": odometry, **topics}))

    given = RigSettings(mount=[0, 0, 1, -0.5, 0.5, -0.5, 0.5])
    with pytest.raises(DataError, match="no static transform from 'base_link'"):
        read_rig(unmounted := bag_of("unmounted", START), RigSettings())
    assert read_rig(unmounted, given).mount[:3, 2].tolist() == [1, 0, 0]
    with pytest.raises(DataError, match="share no time"):
        read_rig(bag_of("simulated", 0), given)
    link = [recording.transforms(("base_link", "camera_link", np.eye(4)))]
    with pytest.raises(DataError, match=r"along its x, add mount=\[0,0,0,-?0.5,-?0.5,-?0.5,-?0.5\]"):
        read_rig(bag_of("link", START, "camera_link", tf_static=link), RigSettings())


@pytest.mark.parametrize("degrees_down", [-20, 0, 30, 90])
def test_a_frame_of_any_name_is_refused_with_a_bodys_axes_and_taken_with_optical_ones(degrees_down, tmp_path):
    def rig_of(name, pose):
        images = [raw_image(stamp, ORANGE, frame="usb_cam") for stamp in STAMPS]
        tree = [recording.transforms(("base_link", "usb_cam", pose))]
        return read_rig(Bag(record(tmp_path / name, {"/image": images, "/tf_static": tree})), RigSettings())

    link = moved(np.eye(4), [0.2, 0, 0.5, 0, np.radians(degrees_down), 0])
    with pytest.raises(DataError, match="does not seem to be an optical one"):
        rig_of("link", link)
    optical = link @ np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    np.testing.assert_allclose(rig_of("optical", optical).mount, optical, atol=1e-12)


def test_camera_info_is_read_from_dicts_with_its_region_and_binning():
    matrix = [500.0, 0, 319.5, 0, 510, 239.5, 0, 0, 1]
    info = {"width": 640, "height": 480, "K": matrix, "D": [0.1, 0, 0, 0], "distortion_model": "equidistant"}
    whole = Camera.from_camera_info(info)
    assert whole == Camera(640, 480, 500, 510, 319.5, 239.5, (0.1, 0, 0, 0), "fisheye")
    file = {"image_width": 640, "image_height": 480, "camera_matrix": {"rows": 3, "cols": 3, "data": matrix}}
    assert Camera.from_camera_info(file) == Camera(640, 480, 500, 510, 319.5, 239.5)
    region = {"x_offset": 100, "y_offset": 40, "width": 400, "height": 300}
    part = Camera.from_camera_info(info | {"roi": region, "binning_x": 2, "binning_y": 2})
    # The first binned pixel is centred between the region's first two on each axis.
    np.testing.assert_allclose(part.rays(np.zeros((1, 2))), whole.rays(np.array([[100.5, 40.5]])), atol=1e-9)
    assert (part.width, part.height) == (200, 150)
    for wrong, cause in [
        ({"K": [0.0] * 9}, "not calibrated"),
        ({"distortion_model": "x"}, "'x'"),
        ({"K": None}, "has"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            Camera.from_camera_info(info | wrong)


def test_odometry_that_drifts_gives_a_reconstruction_its_metres_and_its_up():
    angles = np.linspace(0, 5, 60)
    bodies = np.array([moved(np.eye(4), [3 * np.sin(x), 3 - 3 * np.cos(x), 0, 0, 0, x]) for x in angles])
    drifting = [bodies[0]]
    for step in np.linalg.inv(bodies[:-1]) @ bodies[1:]:
        drifting.append(moved(drifting[-1] @ step, [0, 0, 0, 0, 0, np.radians(0.5)]))
    found = Similarity(0.2, Rotation.from_rotvec([1, 2, 3]).as_matrix(), np.ones(3)).poses(bodies @ MOUNT)
    similarity, scale_std = fit_odometry(found, np.array(drifting) @ MOUNT)
    np.testing.assert_allclose(similarity.poses(found), bodies @ MOUNT, atol=0.05)
    assert abs(np.log(similarity.scale / 5)) < scale_std < 0.03
    with pytest.raises(DataError, match="hardly moved"):
        fit_odometry(found, np.tile(MOUNT, (60, 1, 1)))
