import csv
import os
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import vision_uq
from tests.data.making import save, write
from vision_uq.cli.main import main
from vision_uq.data.videos import Video


@pytest.fixture(scope="module")
def photos(street):
    return [sample.image for sample in vision_uq.open_dataset(street / "segmentation", "test")[::6]]


@pytest.fixture
def run(segmenter_file, tmp_path, capsys):
    def run(*words, command="predict", model=segmenter_file):
        paths = [f"checkpoint={model}", f"input={tmp_path / 'in'}", f"out={tmp_path / 'out'}"]
        return main([command, *paths, "samples=3", *words]), "".join(capsys.readouterr())

    return run


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def film(path, frames):
    path.parent.mkdir(exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()


def test_a_tree_gets_a_result_for_each_photo_past_a_broken_one(run, photos, segmenter_file, tmp_path):
    names = ["=a.bmp", "=a.png", "x, é/=a.png"]
    for name, photo in zip(names, photos, strict=False):
        save(tmp_path / "in" / name, photo)
    write(tmp_path / "in/broken.jpg", "no photo")
    code, shown = run("raw=true")
    assert (code, "broken.jpg" in shown) == (1, True)
    assert [row["name"] for row in rows(tmp_path / "out/frames.csv")] == ["'=a.bmp", "'=a.png", "x, é/=a.png"]
    for name, result in zip(names, vision_uq.load(segmenter_file).predict(photos[:3], 3), strict=True):
        assert np.array_equal(Image.open(tmp_path / f"out/labels/{name}.png"), result.labels)
        assert np.array_equal(Image.open(tmp_path / f"out/overlays/{name}.png"), result.panel())
        assert np.array_equal(np.load(tmp_path / f"out/raw/{name}.npz")["entropy"], result.entropy)


def test_a_rerun_does_only_what_is_new_or_changed_and_never_mixes_settings(run, photos, tmp_path):
    for index in range(2):
        save(tmp_path / f"in/{index}.png", photos[index])
    inside = f"out={tmp_path / 'in/results'}"
    assert "2 file(s) done, 0 finished" in run(inside)[1]
    save(tmp_path / "in/1.png", photos[2]), save(tmp_path / "in/2.png", photos[2])
    assert "2 file(s) done, 1 finished" in run(inside)[1]
    first, changed, new = (row["score"] for row in rows(tmp_path / "in/results/frames.csv"))
    assert first != changed == new
    assert "another seed" in run(inside, "seed=1")[1]
    assert "3 file(s) done" in run(inside, "seed=1", "overwrite=true")[1]
    assert "mix with the input" in run(f"out={tmp_path}")[1]


def test_a_video_gives_a_video_and_identical_frames_give_identical_maps(run, photos, tmp_path):
    film(tmp_path / "in/é.avi", [photos[0], photos[1], photos[0], photos[0]])
    assert run("raw=true")[0] == 0
    maps = [np.load(path)["mutual_information"] for path in sorted((tmp_path / "out/raw/é.avi").iterdir())]
    assert [np.array_equal(maps[0], other) for other in maps] == [True, False, True, True]
    assert [row["time_s"] for row in rows(tmp_path / "out/frames.csv")] == ["0.0", "0.1", "0.2", "0.3"]
    overlay = Video(tmp_path / "out/overlays/é.avi.mp4")
    assert (len(list(overlay)), overlay.rate) == (4, 10)


def test_poses_come_with_their_covariance(run, photos, relocaliser_file, tmp_path):
    save(tmp_path / "in/a.png", photos[0])
    assert run("samples=40", model=relocaliser_file)[0] == 0
    (row,), result = rows(tmp_path / "out/frames.csv"), vision_uq.load(relocaliser_file).predict(photos[0])
    assert [float(row[axis]) for axis in "xyz"] == result.position.tolist()
    assert [[float(row[f"covariance_{i}{j}"]) for j in range(6)] for i in range(6)] == result.covariance.tolist()
    assert "segmentation models only" in run("tiled=true", model=relocaliser_file)[1]


def test_photos_are_ranked_by_mutual_information_without_near_duplicates(run, photos, segmenter_file, tmp_path):
    brighter = [np.clip(photo + 3.0, 0, 255).astype(np.uint8) for photo in photos]
    for index, photo in enumerate(photos + brighter):
        save(tmp_path / f"in/{index}.png", photo)
    assert run("duplicate=0.99", command="rank")[0] == 0
    chosen = [int(row["path"][-5]) for row in rows(tmp_path / "out/to_label.csv")]
    model = vision_uq.load(segmenter_file)
    information = np.array([result.mutual_information.mean() for result in model.predict(photos + brighter, 3)])
    assert sorted(index % 4 for index in chosen) == [0, 1, 2, 3]
    assert information[chosen].tolist() == sorted(information.reshape(2, 4).max(axis=0), reverse=True)
    assert vision_uq.choose_to_label(model, photos + brighter, 2, samples=3, duplicate=0.99) == chosen[:2]


def test_a_rerun_rewrites_what_was_deleted_and_drops_the_results_of_removed_photos(run, photos, tmp_path):
    for index in range(3):
        save(tmp_path / f"in/{index}/a.png", photos[index])
    run()
    labels = (path := tmp_path / "out/labels/0/a.png.png").read_bytes()
    path.unlink(), (tmp_path / "in/2/a.png").unlink()
    assert "1 file(s) done, 1 finished" in run()[1]
    assert path.read_bytes() == labels
    assert [row["name"] for row in rows(tmp_path / "out/frames.csv")] == ["0/a.png", "1/a.png"]
    assert not list(tmp_path.glob("out/*/2")) and len(list(tmp_path.glob("out/.finished/*"))) == 2


def test_another_photo_with_the_same_size_and_time_is_done_again(run, photos, segmenter_file, tmp_path):
    save(path := tmp_path / "in/a.bmp", photos[0])
    first = path.stat()
    run()
    save(path, photos[2])
    os.utime(path, ns=(first.st_atime_ns, first.st_mtime_ns))
    assert path.stat().st_size == first.st_size and "1 file(s) done" in run()[1]
    expected = vision_uq.load(segmenter_file).predict(photos[2], 3).labels
    assert np.array_equal(Image.open(tmp_path / "out/labels/a.bmp.png"), expected)


def test_overwriting_with_nothing_readable_keeps_the_earlier_results(run, photos, tmp_path):
    save(tmp_path / "in/a.png", photos[0])
    run()
    write(tmp_path / "in/a.png", "no photo")
    code, shown = run("overwrite=true")
    assert (code, "No input could be read" in shown, len(rows(tmp_path / "out/frames.csv"))) == (1, True, 1)
    assert (tmp_path / "out/labels/a.png.png").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_names_that_are_not_utf_8_or_very_long_are_done_like_the_others(run, photos, tmp_path):
    for index, name in enumerate([os.fsdecode(b"caf\xe9/\xff.png"), "a" * 248 + ".png", "a" * 247 + "b.png", "z.png"]):
        save(tmp_path / "in/new.png", photos[index])
        (tmp_path / "in" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "in/new.png").rename(tmp_path / "in" / name)
    film(tmp_path / "in/new.avi", photos[:1])
    (tmp_path / "in/new.avi").rename(tmp_path / "in" / os.fsdecode(b"\xe9" * 251 + b".avi"))
    assert run("raw=true")[0] == 0
    names = [row["name"] for row in rows(tmp_path / "out/frames.csv")]
    assert len(set(names)) == 5 and "caf%e9/%ff.png" in names
    assert all((tmp_path / f"out/labels/{name}.png").is_file() for name in names if name.endswith(".png"))
    assert "0 file(s) done, 5 finished" in run("raw=true")[1] and run(command="rank")[0] == 0
