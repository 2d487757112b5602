import shutil

import numpy as np
import pytest
from PIL import Image

from tests.data.making import CAMBRIDGE_HEADER, POSE, ROTATION, photo, save
from vision_uq import DataError, VisionUQWarning, open_dataset
from vision_uq.data.holdout import hold_out_runs


@pytest.fixture
def camvid(tmp_path):
    photo(tmp_path / "train/a_1.png")
    save(tmp_path / "trainannot/a_1.png", np.arange(48).reshape(6, 8) % 12)
    return tmp_path


@pytest.fixture
def seven_scenes(tmp_path):
    for number in (1, 2):
        photo(tmp_path / f"seq-0{number}/frame-000000.color.png")
        photo(tmp_path / f"seq-0{number}/frame-000000.depth.png")
        np.savetxt(tmp_path / f"seq-0{number}/frame-000000.pose.txt", POSE)
    (tmp_path / "TrainSplit.txt").write_text("sequence2\n")
    (tmp_path / "TestSplit.txt").write_text("sequence1\n")
    return tmp_path


def cambridge(folder, centres):
    x, y, z, w = ROTATION.inv().as_quat()
    rows = [f"seq1/frame{n}.png {' '.join(map(str, centre))} {w} {x} {y} {z}\n" for n, centre in enumerate(centres)]
    (folder / "dataset_train.txt").write_text(CAMBRIDGE_HEADER + "".join(reversed(rows)))
    for n in range(len(centres)):
        photo(folder / f"seq1/frame{n}.png")
    return folder


def test_camvid(camvid):
    (camvid / "train/._a_1.png").write_text("left by a Mac")
    data = open_dataset(camvid)
    assert (len(data), len(data.classes), data.classes[3], data.ignore_index) == (1, 11, "road", 11)
    assert tuple(data[0].image[0, 0]) == (200, 100, 0)
    assert data[0].mask[1, 3] == 11


def test_other_things_in_a_camvid_folder_change_nothing(camvid):
    photo(camvid / "train/rejected/b.png")
    (camvid / "label_colors.txt").write_text("64 128 64 Animal\n192 0 128 Archway\n")
    (camvid / "train.txt").write_text("/SegNet/CamVid/train/a_1.png /SegNet/CamVid/trainannot/a_1.png\n")
    data = open_dataset(camvid)
    assert (len(data), len(data.classes), data.format) == (1, 11, "camvid")


def test_a_palette_mask_gives_its_indices(camvid):
    mask = Image.fromarray(np.full((6, 8), 2, np.uint8))
    mask.putpalette([0, 0, 0, 9, 9, 9, 250, 10, 70])
    mask.save(camvid / "trainannot/a_1.png")
    assert (open_dataset(camvid)[0].mask == 2).all()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda root: (root / "train/a_1.png").write_bytes(b"no image"), "Cannot read the image .*a_1.png"),
        (lambda root: (root / "train/a_1.png").write_bytes(b""), "Cannot read the image"),
        (lambda root: (root / "trainannot/a_1.png").write_bytes(b"no"), "Cannot read the mask"),
        (lambda root: save(root / "trainannot/a_1.png", np.zeros((3, 4))), "is 4x3, but its image is 8x6"),
        (lambda root: save(root / "trainannot/a_1.png", np.full((6, 8), 40)), "the value 40"),
        (lambda root: photo(root / "trainannot/a_1.png"), "in colour"),
        (lambda root: photo(root / "train/b.png"), "b.png has no mask"),
        (lambda root: photo(root / "train/a_1.jpg"), "one name"),
        (lambda root: shutil.rmtree(root / "trainannot"), "no known layout"),
        (shutil.rmtree, "no data folder"),
    ],
)
def test_faults_are_named(camvid, damage, cause):
    damage(camvid)
    with pytest.raises(DataError, match=cause):
        open_dataset(camvid)[0]


def test_seven_scenes_follows_its_split_files(seven_scenes):
    (sample,) = open_dataset(seven_scenes)
    assert sample.name == "seq-02/frame-000000"
    np.testing.assert_allclose(sample.camera_to_world, POSE, atol=1e-12)
    assert len(open_dataset(seven_scenes, split=None)) == len(open_dataset(seven_scenes, split="all")) == 2
    with pytest.raises(DataError, match="It has: train, test"):
        open_dataset(seven_scenes, split="val")


def test_seven_scenes_as_windows_saves_it(seven_scenes):
    rounded = POSE @ np.diag([0.9998, 0.9998, 0.9999, 1])
    rows = "".join("".join(f" {x:.7e}\t" for x in row) + "\r\n" for row in rounded)
    (seven_scenes / "seq-02/frame-000000.pose.txt").write_bytes(("\ufeff" + rows + "\r\n").encode())
    (seven_scenes / "TrainSplit.txt").write_bytes(b"\xef\xbb\xbf\r\nSequence2 \r\n")
    np.testing.assert_allclose(open_dataset(seven_scenes)[0].camera_to_world, POSE, atol=1e-6)


def test_a_sequence_in_both_splits_warns(seven_scenes):
    (seven_scenes / "TestSplit.txt").write_text("sequence2\n")
    with pytest.warns(VisionUQWarning, match="both"):
        assert len(open_dataset(seven_scenes, "test")) == 1


@pytest.mark.parametrize(
    ("matrix", "cause"), [(POSE.T, "transposed"), (POSE[:3], "4x4"), (POSE * [[2], [1], [1], [1]], "rotation")]
)
def test_a_matrix_that_is_no_pose_is_refused(seven_scenes, matrix, cause):
    np.savetxt(seven_scenes / "seq-02/frame-000000.pose.txt", matrix)
    with pytest.raises(DataError, match=cause):
        open_dataset(seven_scenes)


def test_cambridge_is_turned_into_camera_to_world_and_into_video_order(tmp_path):
    cambridge(tmp_path, [POSE[:3, 3], (0, 0, 0)])
    (tmp_path / "reconstruction.nvm").write_text("NVM_V3\n\n1\nseq1/frame0.jpg\t1680 1 0 0 0 0 0 0 0.01 0\n\n0\n")
    data = open_dataset(tmp_path)
    np.testing.assert_allclose(data[0].camera_to_world, POSE, atol=1e-12)
    assert data[0].camera.fx == pytest.approx(1680 * 8 / 1920)


def test_absurd_poses_are_named_and_left_out(tmp_path):
    cambridge(tmp_path, [(0, 0, 0), (3e9, 0, 0), (1, 2, 3), ("nan", 0, 0), (40, 5, 0)])
    with pytest.warns(VisionUQWarning, match="2 frame.*line 7.*line 5"):
        assert [sample.name[-1] for sample in open_dataset(tmp_path)] == ["0", "2", "4"]


def test_held_out_frames_come_in_contiguous_runs(street):
    data = open_dataset(street / "relocalisation")
    kept, held = hold_out_runs(data, share=0.25, run_length=8)
    places = [data.frames.index(frame) for frame in held.frames]
    assert (len(kept), len(held), int((np.diff(places) > 1).sum()) + 1) == (72, 24, 3)
    assert not {*kept.frames} & {*held.frames}
