"""Outputs never harm what was there, and inputs are never passed over in silence."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from torch import nn

import vision_uq
from tests.conftest import TINY
from tests.data.making import LABELS, pairs, photo, save, write
from tests.data.test_videos import UNEVEN, film
from vision_uq import ConfigError, VisionUQWarning
from vision_uq.cli.main import main
from vision_uq.core.predictor import as_dataset
from vision_uq.runtime.files import write_text
from vision_uq.runtime.outputs import claimed, locked

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
RELEASED = Path(__file__).parents[1] / "released/version1/segmenter.safetensors"
GREY = np.random.default_rng(0).integers(256, size=(32, 40), dtype=np.uint8)


@pytest.fixture
def predict(tmp_path, capsys):
    def predict(*words, command="predict", model=RELEASED):
        paths = [f"checkpoint={model}", f"input={tmp_path / 'in'}", f"out={tmp_path / 'out'}"]
        return main([command, *paths, "samples=2", *words]), "".join(capsys.readouterr())

    photo(tmp_path / "in/a.png")
    return predict


def pixel_model(classes=3):
    return vision_uq.wrap_segmenter(nn.Conv2d(3, classes, 1), [f"class {n}" for n in range(classes)])


def evaluate(out, *overrides):
    return vision_uq.evaluate(pixel_model(), out, [(np.dstack([LABELS] * 3), LABELS)], samples=1, overrides=overrides)


def listed(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def column(out, name="name"):
    return [row[name] for row in csv.DictReader((out / "frames.csv").read_text().splitlines())]


@pytest.mark.parametrize("name", ["frames.csv", "metrics.json", "report.html", "overlays/000000.png"])
def test_eval_leaves_a_user_s_own_file_untouched(name, tmp_path):
    write(tmp_path / name, "mine")
    with pytest.raises(ConfigError, match=f"{name} was not written by eval.*another out"):
        evaluate(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_eval_replaces_its_own_files_and_leaves_none_stale(tmp_path):
    with claimed(tmp_path, "eval"):
        write_text(tmp_path / "frames.csv", "earlier"), write_text(tmp_path / "overlays/earlier.png", "")
    write(tmp_path / "overlays/mine.png", "mine")
    evaluate(tmp_path, "overlays=false")
    assert listed(tmp_path / "overlays") == ["mine.png"]
    write(tmp_path / "frames.csv", "with my notes")
    with pytest.raises(ConfigError, match="was changed since"):
        evaluate(tmp_path)


@pytest.mark.parametrize(
    ("command", "name", "words"), [("predict", "frames.csv", ["overwrite=true"]), ("rank", "to_label.csv", [])]
)
def test_predict_and_rank_leave_it_untouched_too(command, name, words, predict, tmp_path):
    write(tmp_path / "out" / name, "mine")
    code, shown = predict(*words, command=command)
    assert (code, f"{name} was not written by {command}" in shown) == (1, True)
    assert (listed(tmp_path / "out"), (tmp_path / "out" / name).read_text()) == ([name], "mine")


@pytest.mark.parametrize("overrides", [[], ["overwrite=true"], ["resume=true"]])
@pytest.mark.parametrize("name", ["settings.json", "history.csv", "steps.csv", "model.safetensors"])
def test_train_leaves_it_untouched_and_says_so_before_it_reads_the_data(name, overrides, tmp_path):
    write(tmp_path / name, "mine")
    with pytest.raises(ConfigError, match=f"{name} was not written by train"):
        vision_uq.train("street", tmp_path / "no data", tmp_path, [*TINY, *overrides])
    assert (listed(tmp_path), (tmp_path / name).read_text()) == ([name], "mine")


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("inspect data.root=nowhere", "inspection.png"),
        ("demo", "demo.png"),
        ("demo", "data/street/train/images/train_000.png"),
        ("train", "street/segmentation/train/drive01_0000.png"),
        ("train --multirun seed=0,1", "sweep.csv"),
        ("train --multirun seed=0,1", "1/steps.csv"),
    ],
)
def test_every_other_command_leaves_it_untouched(words, name, tmp_path, capsys):
    write(tmp_path / name, "mine")
    assert main([*words.split(), f"out={tmp_path}"]) == 1
    assert f"{name} was not written by" in capsys.readouterr().err
    assert (listed(tmp_path), (tmp_path / name).read_text()) == ([name], "mine")


def test_a_second_run_on_one_out_is_refused(predict, tmp_path):
    with locked(tmp_path / "out"):
        assert "Another run is writing" in predict()[1]
        with pytest.raises(ConfigError, match="Another run"):
            evaluate(tmp_path / "out")
        with pytest.raises(ConfigError, match="Another run"):
            vision_uq.train("street", pairs(tmp_path / "data", [LABELS] * 4), tmp_path / "out", TINY)
    assert not (tmp_path / "out").exists()


def test_the_lock_of_a_killed_run_is_free(tmp_path):
    program = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    command = [sys.executable, "-c", program, tmp_path / ".vision-uq.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(ConfigError, match="Another run"), locked(tmp_path):
            pass
        other.kill()
    with claimed(tmp_path, "test"):
        write_text(tmp_path / "a", "")
    assert listed(tmp_path) == [".vision-uq.test.jsonl", "a"]


def test_overwrite_leaves_nothing_stale_and_nothing_of_the_user_s_is_removed(predict, tmp_path):
    photo(tmp_path / "in/old/b.png"), photo(tmp_path / "in/c.png")
    predict("raw=true")
    with claimed(tmp_path / "out", "predict"):
        write_text(tmp_path / "out/of any kind/b.txt", "")
    shutil.rmtree(tmp_path / "in/old"), (tmp_path / "in/c.png").unlink()
    write(tmp_path / "out/labels/mine.png", "mine"), write(tmp_path / "out/labels/c.png.png", "corrected")
    code, shown = predict("overwrite=true")
    assert (code, "changed by hand" in shown, column(tmp_path / "out")) == (0, True, ["a.png"])
    left = [name for name in listed(tmp_path / "out") if "/" in name and "a.png" not in name and name[0] != "."]
    assert left == ["labels/c.png.png", "labels/mine.png"] and not (tmp_path / "out/raw").exists()


def test_earlier_outputs_are_not_read_as_photos_and_can_be_started_afresh(predict, tmp_path):
    photo(tmp_path / "in/b.png"), predict(f"out={tmp_path / 'in/earlier'}"), (tmp_path / "in/b.png").unlink()
    code, shown = predict()
    assert (code, "of an earlier run" in shown, column(tmp_path / "out")) == (0, True, ["a.png"])
    assert predict(f"out={tmp_path / 'in/earlier'}", "overwrite=true")[0] == 0
    assert listed(tmp_path / "in/earlier/labels") == ["a.png.png"]


def test_an_unreadable_folder_is_named_other_files_are_counted_and_the_rest_is_done(predict, tmp_path, monkeypatch):
    photo(tmp_path / "in/closed/b.png"), photo(tmp_path / "in/open/c.jfif")
    write(tmp_path / "in/d.dcm", ""), write(tmp_path / "in/open/e.dcm", ""), write(tmp_path / "in/.f.png", "")
    iterdir = Path.iterdir

    def refusing(folder):
        if folder.name == "closed":
            raise PermissionError(13, "Permission denied")
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", refusing)
    code, shown = predict()
    assert (code, column(tmp_path / "out")) == (1, ["a.png", "open/c.jfif"])
    assert "closed: Permission denied" in shown and "Passed over 3 file(s) (2 .dcm, 1 hidden)" in shown


def test_a_video_s_results_keep_its_times_and_a_cut_one_s_are_kept_and_none_is_stale(predict, tmp_path):
    path = film(tmp_path / "in/v.mkv", UNEVEN, sound=4)
    assert predict()[0] == 0
    assert [float(seconds) for seconds in column(tmp_path / "out", "time_s")[1:]] == UNEVEN
    with av.open(tmp_path / "out/overlays/v.mkv.mp4") as overlay:
        assert [frame.time for frame in overlay.decode()] == UNEVEN
    path.write_bytes(film(path, [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 2, 3], codec="ffv1").read_bytes()[:-5000])
    for _ in range(2):
        code, shown = predict()
        assert (code, "v.mkv is cut" in shown) == (1, True)
        assert 0 < len(listed(tmp_path / "out/labels/v.mkv")) == len(column(tmp_path / "out")) - 1 < len(UNEVEN)


def test_a_model_reads_every_photo_through_the_window_and_bands_that_trained_it(predict, tmp_path):
    for index in range(5):
        bands = np.dstack([GREY] * 5).astype(np.uint16) * [9, 9, 9, 9, 1] + [0, 0, 0, 0, 30_000]
        (path := tmp_path / f"data/images/{index}.tif").parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(
            path, np.roll(bands, index, 0).astype(np.uint16), photometric="minisblack", planarconfig="contig"
        )
        save(tmp_path / f"data/masks/{index}.png", GREY % 2)
    file = vision_uq.train("street", tmp_path / "data", tmp_path / "run", [*TINY, "data.bands=[4]"])
    dim = np.dstack([30_000 + GREY.astype(np.uint16) // 2] * 5)
    for path in (tmp_path / "new/images/a.tif", tmp_path / "in/a.png"):
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, dim, photometric="minisblack", planarconfig="contig")
    save(tmp_path / "new/masks/a.png", GREY % 2)
    model, expected = vision_uq.load(file), np.dstack([GREY // 2] * 3)
    assert np.array_equal(model.predict(path, 2).image, expected) and np.array_equal(model.read_photo(dim), expected)
    assert np.array_equal(as_dataset(model, vision_uq.open_dataset(tmp_path / "new", bands=[4]))[0].image, expected)
    assert predict("raw=true", model=file)[0] == 0
    assert np.array_equal(np.load(tmp_path / "out/raw/a.png.npz")["entropy"], model.predict(expected, 2).entropy)


def test_an_older_file_refuses_a_dim_16_bit_photo_until_it_is_given_a_window(predict, tmp_path):
    tifffile.imwrite(path := tmp_path / "in/b.tif", GREY.astype(np.uint16) * 4)
    model = vision_uq.load(RELEASED)
    with pytest.raises(vision_uq.DataError, match=r"window=\[0,1023\].*set_window"):
        model.read_photo(path)
    model.set_window((0, 1020)), model.save(tmp_path / "new")
    assert np.array_equal(vision_uq.load(tmp_path / "new").read_photo(path)[..., 0], GREY)
    code, shown = predict()
    assert code == 1 and "window=[0,1023]" in shown and column(tmp_path / "out") == ["a.png"]
    assert predict("window=[0,1020]", "overwrite=true")[0] == 0 and column(tmp_path / "out") == ["a.png", "b.tif"]


def test_cityscapes_evaluates_with_the_default_split(tmp_path):
    for split in ("train", "val", "test"):
        photo(tmp_path / f"leftImg8bit/{split}/ulm/ulm_0_leftImg8bit.png")
        save(tmp_path / f"gtFine/{split}/ulm/ulm_0_gtFine_labelIds.png", np.array([7, 26, 4])[LABELS])
    model = vision_uq.wrap_segmenter(nn.Conv2d(3, 19, 1), vision_uq.open_dataset(tmp_path).classes)
    with pytest.warns(VisionUQWarning, match="no labelled test split, so val is scored"):
        metrics = vision_uq.evaluate(model, tmp_path / "out", tmp_path, samples=1)
    assert (metrics["split"], metrics["frames"], column(tmp_path / "out")) == ("val", 1, ["val/ulm/ulm_0"])
