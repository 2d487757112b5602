import json
import re
import shutil
import sys
from itertools import pairwise

import cv2
import numpy as np
import pycolmap
import pytest

from tests.data import making
from tests.data.making import POSE, POSE_FORMATS, photo, write
from vision_uq import Camera, DataError, VisionUQWarning, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
CAMERA = Camera(8, 6, 10, 11, 4, 2, (0.1, 0.02, 0.03, 0.04))


@pytest.mark.parametrize("make", POSE_FORMATS)
def test_one_pose_in_every_format_is_the_same_matrix(make, tmp_path):
    make(tmp_path)
    data = open_dataset(tmp_path)
    assert (data.format, len(data)) == (make.__name__, 1)
    np.testing.assert_allclose(data[0].camera_to_world, POSE, atol=1e-12)
    assert (data.units == "scene units") == (data.format in ("colmap", "nerfstudio"))
    if data.units == "scene units":
        assert data[0].camera == CAMERA


def test_a_binary_colmap_model_reads_as_pycolmap_projects(tmp_path):
    images = making.colmap(tmp_path)
    (tmp_path / "images/a b.jpg").rename(tmp_path / "images/a.jpg")
    write(images, images.read_text().replace("a b", "a"))
    model = pycolmap.Reconstruction(images.parent)
    shutil.rmtree(images.parent)
    images.parent.mkdir()
    model.write_binary(images.parent)
    (sample,) = open_dataset(tmp_path)
    point = POSE[:3] @ [0.2, -0.1, 2, 1]
    np.testing.assert_allclose(project(sample, point), model.images[3].project_point(point) - 0.5, atol=1e-9)
    (images.parent / "images.bin").write_bytes((images.parent / "images.bin").read_bytes()[:-9])
    with pytest.raises(DataError, match="damaged or incomplete"):
        open_dataset(tmp_path)


def project(sample, point):
    inside = (np.linalg.inv(sample.camera_to_world) @ [*point, 1])[None, :3]
    zero, camera = np.zeros(3), sample.camera
    return cv2.projectPoints(inside, zero, zero, camera.matrix, np.array(camera.distortion))[0].ravel()


@pytest.mark.parametrize(
    ("orientation", "turned"),
    [(6, lambda x, y: (5 - y, x)), (3, lambda x, y: (7 - x, 5 - y)), (8, lambda x, y: (y, 7 - x))],
)
def test_pose_and_intrinsics_turn_with_the_photo(orientation, turned, tmp_path):
    making.colmap(tmp_path / "plain")
    making.colmap(tmp_path / "turned", orientation)
    (plain,), (sample,) = open_dataset(tmp_path / "plain"), open_dataset(tmp_path / "turned")
    point = POSE[:3] @ [0.5, -0.3, 2, 1]
    assert sample.image.shape[:2] == (sample.camera.height, sample.camera.width)
    np.testing.assert_allclose(project(sample, point), turned(*project(plain, point)), atol=1e-9)


def test_a_list_that_could_run_either_way_names_both_formats(tmp_path):
    listing = making.posenet_list(tmp_path)
    write(listing, listing.read_text().replace("/seq", "seq"))
    with pytest.raises(DataError, match=r"cambridge or posenet_list.*data.format"):
        open_dataset(tmp_path)
    np.testing.assert_allclose(open_dataset(tmp_path, format="posenet_list")[0].camera_to_world, POSE, atol=1e-12)


def test_two_formats_in_one_folder_are_named(tmp_path):
    making.colmap(tmp_path), making.nerfstudio(tmp_path)
    with pytest.raises(DataError, match="colmap or nerfstudio"):
        open_dataset(tmp_path)
    making.seven_scenes(tmp_path)
    with pytest.raises(DataError, match="seven_scenes or colmap or nerfstudio"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, format="seven_scenes").format == "seven_scenes"


def test_the_folder_above_a_data_set_points_to_it(tmp_path):
    making.tum(tmp_path / "desk")
    with pytest.raises(DataError, match="desk is"):
        open_dataset(tmp_path)


def test_missing_images_are_counted_in_one_warning(tmp_path):
    path = making.nerfstudio(tmp_path)
    content = json.loads(path.read_text())
    content["frames"] += [{**content["frames"][0], "file_path": f"images/gone{n}.png"} for n in range(3)]
    write(tmp_path / "transforms_train.json", json.dumps(content))
    with pytest.warns(VisionUQWarning, match=r"3 frame\(s\) whose image is missing") as caught:
        assert len(open_dataset(tmp_path)) == 1
    assert len(caught) == 1


def test_a_field_of_view_gives_the_focal_length(tmp_path):
    path = making.nerfstudio(tmp_path)
    frame = {"file_path": "images/a", "transform_matrix": np.eye(4).tolist()}
    write(path, json.dumps({"camera_angle_x": np.pi / 2, "frames": [frame]}))
    np.testing.assert_allclose(open_dataset(tmp_path)[0].camera.matrix, [[4, 0, 3.5], [0, 4, 2.5], [0, 0, 1]])


def test_a_fisheye_is_read_as_one(tmp_path):
    expected = Camera(8, 6, 4, 5, 3.5, 2.5, (0.1, 0.2, 0.3, 0.4), "fisheye")
    colmap, nerfstudio, table = (tmp_path / name for name in ("colmap", "nerfstudio", "csv"))
    write(making.colmap(colmap).with_name("cameras.txt"), "7 OPENCV_FISHEYE 8 6 4 5 4 3 0.1 0.2 0.3 0.4")
    path = making.nerfstudio(nerfstudio)
    intrinsics = {"w": 8, "h": 6, "fl_x": 4, "fl_y": 5, "cx": 4, "cy": 3, "k1": 0.1, "k2": 0.2, "k3": 0.3, "k4": 0.4}
    frame = {"file_path": "images/a", "transform_matrix": np.eye(4).tolist()}
    write(path, json.dumps({"camera_model": "OPENCV_FISHEYE", **intrinsics, "frames": [frame]}))
    photo(table / "a.png")
    text = "image,x,y,z,qw,qx,qy,qz,fx,fy,cx,cy,k1,k2,k3,k4,Camera Model\na.png,0,0,0,1,0,0,0,4,5,3.5,2.5,.1,.2,.3,.4,"
    write(table / "poses.csv", f"{text}Fisheye")
    assert [open_dataset(root, None)[0].camera for root in (colmap, nerfstudio, table)] == [expected] * 3
    write(table / "poses.csv", text)
    with pytest.raises(DataError, match="set camera_model to fisheye"):
        open_dataset(table, None)


def test_a_photo_with_no_pose_near_its_time_is_left_out(tmp_path):
    making.tum(tmp_path)
    photo(tmp_path / "rgb/b.png")
    write(tmp_path / "rgb.txt", "100.01 rgb/a.png\n100.06 rgb/b.png\n")
    with pytest.warns(VisionUQWarning, match=r"no pose within 0.02 s.*line 2"):
        assert [sample.name for sample in open_dataset(tmp_path, None)] == ["rgb/a"]


@pytest.mark.parametrize(
    ("make", "old", "new", "cause"),
    [
        (making.tum, "qx qy qz qw", "qw qx qy qz", "line 1: the columns must be"),
        (making.csv, "qz,", "", "no column called qz"),
        (making.csv, "x,y,z", "x (mm),y (mm),z (mm)", "no column called x, y, z"),
        (making.csv, "1.5", "1,5", "line 2: expected 12 cells"),
        (making.csv, "1.5", '"1,500"', "one decimal mark"),
        (making.colmap, " 7 a b", " 8 a b", "line 2: cameras.txt has no camera 8"),
        (making.nerfstudio, '"file_path"', '"path"', "frames.0.file_path"),
        (making.nerfstudio, '"w": 8,', '"w": 8', "line 3"),
    ],
)
def test_faults_are_named(make, old, new, cause, tmp_path):
    path = make(tmp_path)
    write(path, path.read_text().replace(old, new))
    with pytest.raises(DataError, match=cause):
        open_dataset(tmp_path)


def test_made_splits_are_runs_that_repeat_and_are_announced(tmp_path):
    for index in range(100):
        photo(tmp_path / f"{index}.png")
    write(
        tmp_path / "poses.csv", "file,x,y,z,qw,qx,qy,qz\n" + "".join(f"{n}.png,{n},0,0,1,0,0,0\n" for n in range(100))
    )
    with pytest.warns(VisionUQWarning, match="70 train, 10 val, 20 test"):
        first, again = ([frame.split for frame in open_dataset(tmp_path, None).frames] for _ in range(2))
    assert first == again
    assert sum(a != b for a, b in pairwise(first)) <= 8


@pytest.mark.parametrize(
    ("make", "number", "place"),
    [
        (making.csv, "-2.0", "line 2, column y"),
        (making.cambridge, "-2.0", "line 4, column y"),
        (making.tum, "-2.0", "line 3, column ty"),
        (making.seven_scenes, "-2.0", "line 2, column 4"),
    ],
)
def test_a_word_among_the_numbers_is_named_by_row_and_column(make, number, place, tmp_path):
    path = make(tmp_path)
    write(path, path.read_text().replace(number, "n/a"))
    with pytest.raises(DataError, match=f"{place}: expected a number, not 'n/a'"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("binary", [False, True])
def test_of_several_colmap_models_the_largest_is_read(binary, tmp_path):
    for model, numbers in enumerate([range(2), range(2, 8), range(8, 11)]):
        folder = tmp_path / f"sparse/{model}"
        write(folder / "cameras.txt", "1 PINHOLE 8 6 10 10 4 3\n"), write(folder / "points3D.txt", "")
        write(folder / "images.txt", "".join(f"{n + 1} 1 0 0 0 {n} 0 0 1 {n}.png\n\n" for n in numbers))
        for number in numbers:
            photo(tmp_path / f"images/{number}.png")
        if binary:
            pycolmap.Reconstruction(folder).write_binary(folder)
    with pytest.warns(VisionUQWarning, match="3 COLMAP models.*sparse.1, with 6 of their 11 photos"):
        assert [frame.name for frame in open_dataset(tmp_path, None).frames] == [*"234567"]


@pytest.mark.parametrize("in_frame", [False, True])
def test_nerfstudio_s_list_of_distortion_is_in_its_own_order(in_frame, tmp_path):
    path = making.nerfstudio(tmp_path)
    content = {key: x for key, x in json.loads(path.read_text()).items() if key not in ("k1", "k2", "p1", "p2")}
    (content["frames"][0] if in_frame else content)["distortion_params"] = [0.1, 0.02, 0.005, 0, 0.03, 0.04]
    write(path, json.dumps(content))
    assert open_dataset(tmp_path)[0].camera.distortion == (0.1, 0.02, 0.03, 0.04, 0.005)


@pytest.mark.parametrize("lists_all", [False, True])
def test_nerfstudio_s_files_are_all_read_into_the_training_file_s_world(lists_all, tmp_path):
    path = making.nerfstudio(tmp_path)
    photo(tmp_path / "images/b.png")
    content, turn = json.loads(path.read_text()), np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    (frame,) = content["frames"]
    tested = frame | {"file_path": "images/b.png", "transform_matrix": (turn.T @ frame["transform_matrix"]).tolist()}
    own = {
        "frames": [frame] + [frame | {"file_path": "images/b.png"}] * lists_all,
        "applied_transform": turn[:3].tolist(),
    }
    write(path, json.dumps(content | own))
    other = {"frames": [tested], "applied_transform": np.eye(3, 4).tolist()}
    write(tmp_path / "transforms_test.json", json.dumps(content | other))
    data = open_dataset(tmp_path, None)
    assert [(frame.name, frame.split) for frame in data.frames] == [("images/a", "train"), ("images/b", "test")]
    np.testing.assert_allclose(data.poses, [POSE, POSE], atol=1e-12)


def test_a_table_may_give_distortion_and_units(tmp_path):
    header, row = (path := making.csv(tmp_path)).read_text().splitlines()
    write(path, f"{header},p2,k1,units\n{row},0.04,0.1,scene units\n")
    data = open_dataset(tmp_path)
    assert (data.units, data[0].camera.distortion) == ("scene units", (0.1, 0, 0, 0.04))
    write(path, f"{header},units\n{row},mm\n")
    with pytest.raises(DataError, match="line 2, column units"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("binary", [False, True])
def test_colmap_s_poses_come_from_its_rigs_and_frames_as_pycolmap_reads_them(binary, tmp_path, monkeypatch):
    options = pycolmap.SyntheticDatasetOptions(num_rigs=2, num_cameras_per_rig=2, num_frames_per_rig=2, num_points3D=5)
    model = pycolmap.synthesize_dataset(options)
    folder, suffix = tmp_path / "sparse/0", ".bin" if binary else ".txt"
    folder.mkdir(parents=True)
    write_model = model.write_binary if binary else model.write_text
    write_model(folder)
    stale = (folder / f"images{suffix}").read_bytes()
    model.transform(pycolmap.Sim3d(2.0, pycolmap.Rotation3d(making.ROTATION.as_quat()), making.CENTRE))
    write_model(folder)
    (folder / f"images{suffix}").write_bytes(stale)
    images = sorted(pycolmap.Reconstruction(folder).images.values(), key=lambda image: image.name)
    for image in images:
        photo(tmp_path / "images" / image.name)
    monkeypatch.setitem(sys.modules, "pycolmap", None)  # importing it now fails
    expected = [image.cam_from_world().inverse().matrix() for image in images]
    np.testing.assert_allclose(open_dataset(tmp_path, None).poses[:, :3], expected, atol=1e-9)


def test_an_image_that_colmap_s_frames_lack_is_refused(tmp_path):
    folder = making.colmap(tmp_path).parent
    write(folder / "rigs.txt", "1 1 CAMERA 7\n")
    write(folder / "frames.txt", "1 1 1 0 0 0 0 0 0 1 CAMERA 7 4\n")
    with pytest.raises(DataError, match=r"images.txt, line 2: frames.txt does not list this image"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("start", "photo_ticks", "pose_ticks"),
    [
        (1_700_000_000, 1, 10**9),
        (1_700_000_000, 10**9, 10**9),
        (1_700_000_000, 10**6, 1),
        (1_700_000_000, 10**3, 10**9),
        (2, 10**9, 10**9),
        (5000, 1, 10**9),
    ],
)
def test_tum_s_times_are_matched_in_any_unit(start, photo_ticks, pose_ticks, tmp_path):
    for n in range(4):
        photo(tmp_path / f"rgb/{n}.png")
    write(tmp_path / "rgb.txt", "".join(f"{(start + n / 10) * photo_ticks:f} rgb/{n}.png\n" for n in range(4)))
    # The last pose is 0.03 s late.
    times = [(start + n / 10 + late) * pose_ticks for n, late in enumerate([0.002, -0.002, 0.015, 0.03])]
    write(tmp_path / "groundtruth.txt", "".join(f"{time:f} {n} 0 0 0 0 0 1\n" for n, time in enumerate(times)))
    with pytest.warns(VisionUQWarning, match="1 frame.* with no pose"):
        assert open_dataset(tmp_path, None).poses[:, 0, 3].tolist() == [0, 1, 2]


@pytest.mark.parametrize("make", [making.seven_scenes, making.posenet_list])
@pytest.mark.parametrize(("shape", "focal"), [((480, 640), 525), ((240, 320), None), ((720, 1280), None)])
def test_only_photos_of_7_scenes_size_get_its_focal_length(make, shape, focal, tmp_path):
    listing = make(tmp_path)
    write(listing, listing.read_text().replace("/a.png", "/frame-000000.color.png"))
    making.save(tmp_path / "seq-01/frame-000000.color.png", np.zeros(shape))
    camera = open_dataset(tmp_path)[0].camera
    assert (camera and camera.fx) == focal


def test_a_sequence_may_state_its_camera(tmp_path):
    write(making.seven_scenes(tmp_path).with_name("camera.txt"), "8 6 10 11 4 2\n0.1 0.02 0.03 0.04\n")
    assert open_dataset(tmp_path)[0].camera == CAMERA


@pytest.mark.parametrize("make", [make for make in POSE_FORMATS if make is not making.nerfstudio])
def test_the_unicode_minus_is_a_minus(make, tmp_path):
    path = make(tmp_path)
    write(path, re.sub(r"(?<=[ ,])-(?=\d+\.)|^-", "\N{MINUS SIGN}", path.read_text(), flags=re.MULTILINE))
    np.testing.assert_allclose(open_dataset(tmp_path)[0].camera_to_world, POSE, atol=1e-12)


def test_what_may_be_a_wrong_pose_or_camera_is_refused(tmp_path):
    table = making.csv(tmp_path)
    with pytest.raises(DataError, match=r"is 8x6, but its intrinsics are for 16x9.*data.camera"):
        open_dataset(tmp_path, camera=Camera.centred(16, 9, 10))
    header, row = table.read_text().splitlines()
    write(table, f"{header}\n{row}\n{row}\n")
    assert len(open_dataset(tmp_path, None)) == 1
    write(table, f"{header}\n{row}\n{row.replace('1.5', '1.6')}\n")
    with pytest.raises(DataError, match=r"line 2 and .*line 3 label one photo differently"):
        open_dataset(tmp_path)
    write(table, f"{header.replace('x,y,z', 'tx,ty,tz')}\n{row}\n")
    with pytest.raises(DataError, match="call the columns x, y and z"):
        open_dataset(tmp_path)


def test_gps_degrees_are_no_metres(tmp_path):
    rows = "".join(f"{n}.png,{48.1371 + n / 1e5},11.5754,520,1,0,0,0\n" for n in range(3))
    write(tmp_path / "poses.csv", "image,x,y,z,qw,qx,qy,qz\n" + rows)
    with pytest.raises(DataError, match="look like a latitude and a longitude"):
        open_dataset(tmp_path)


def test_names_hold_no_folder_above_the_data(tmp_path):
    listed = [tmp_path / "data/images/a.png", "C:\\Users\\private\\images\\b.png", tmp_path / "private/c.png"]
    for path in (listed[0], tmp_path / "data/images/b.png", listed[2]):
        photo(path)
    write(tmp_path / "data/poses.csv", "image,x,y,z,qw,qx,qy,qz\n" + "".join(f"{x},0,0,0,1,0,0,0\n" for x in listed))
    names = " ".join(sorted(frame.name for frame in open_dataset(tmp_path / "data", None).frames))
    assert re.fullmatch("[0-9a-f]{8}/c images/a images/b", names)
