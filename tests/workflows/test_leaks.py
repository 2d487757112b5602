"""No frame that a model has used passes for a new one, and every frame is seen through its own camera."""

import csv
import warnings

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import vision_uq
from tests.conftest import QUICK, TINY
from tests.data.making import save
from vision_uq import VisionUQWarning
from vision_uq.cli.main import main
from vision_uq.data.photos import digest
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose
from vision_uq.model_file import migrations
from vision_uq.model_file.format import FORMAT_VERSION, ModelFile, read_model_file, write_model_file
from vision_uq.training.learner import Learner
from vision_uq.training.views import Views

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
PHOTOS = np.random.default_rng(0).integers(256, size=(30, 32, 32, 3), dtype=np.uint8)


def folder(root, numbers, name="frame{}", suffix=".png"):
    for number in numbers:
        save(root / "images" / (name.format(number) + suffix), PHOTOS[number])
        save(root / "masks" / (name.format(number) + ".png"), (PHOTOS[number, ..., 0] > 127).astype(np.uint8))
    return root


def train(root, out, *overrides):
    return vision_uq.train("street", root, out, [*TINY, *overrides])


def evaluate(model, out, data, **options):
    metrics = vision_uq.evaluate(model, out, data, samples=2, overrides=["overlays=false"], **options)
    return metrics, [row["name"] for row in csv.DictReader((out / "frames.csv").read_text().splitlines())]


def numbers(digests):
    return sorted([digest(photo) for photo in PHOTOS].index(x) for x in digests)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = folder(tmp_path_factory.mktemp("data"), range(20))
    return train(root, tmp_path_factory.mktemp("run"))


@pytest.fixture
def manifest(trained):
    return vision_uq.load(trained).description.trained_on.manifest


def test_frames_sort_as_numbers_so_that_splits_are_runs(tmp_path, manifest):
    assert [x.name for x in vision_uq.open_dataset(folder(tmp_path, range(12)), None).frames] == [
        f"frame{number}" for number in range(12)
    ]
    assert sorted({*range(20)} - {*numbers(manifest.digests("trained") | manifest.digests("validated"))}) == [
        7,
        8,
        17,
        18,
    ]
    assert manifest.digests("calibrated") == manifest.digests("validated")


def test_a_copy_under_other_names_is_tested_on_the_frames_that_are_new(trained, manifest, tmp_path):
    copy = folder(tmp_path / "copy", range(22), "other_{}", ".bmp")
    with pytest.warns(VisionUQWarning, match="Left 16 of the 22 frames out.*trained on 14 and validated on 2"):
        metrics, names = evaluate(trained, tmp_path, copy)
    assert names == [f"other_{number}" for number in (7, 8, 17, 18, 20, 21)]
    assert metrics["known_frames"] == {"left_out": {"trained": 14, "validated": 2}, "scored": {}}
    assert "trained on 14" in (tmp_path / "report.html").read_text()
    assert evaluate(trained, tmp_path, copy, split="holdout")[1] == [
        f"other_{x}" for x in numbers(manifest.digests("validated"))
    ]


def test_other_photos_under_the_same_names_are_all_new(trained, tmp_path):
    root = folder(tmp_path / "data", range(20))
    for number in range(20):
        save(root / f"images/frame{number}.png", np.random.default_rng(number + 1).permutation(PHOTOS[number]))
    with warnings.catch_warnings(action="error", category=VisionUQWarning):
        assert evaluate(trained, tmp_path, root)[0]["frames"] == 20


@pytest.mark.parametrize(("split", "chosen"), [("all", range(20)), ("test", range(3))])
def test_known_frames_that_are_asked_for_or_are_all_there_is_are_named(split, chosen, trained, tmp_path):
    with pytest.warns(VisionUQWarning, match="The model knows"):
        metrics, _ = evaluate(trained, tmp_path, folder(tmp_path / "data", chosen, "x{}"), split=split)
    assert (metrics["split"], "verdict" in metrics) == ({"test": "train"}.get(split, split), False)
    assert (metrics["frames"], metrics["known_frames"]["scored"]["trained"]) == (len(chosen), min(len(chosen), 14))


def test_calibration_leaves_out_what_trained_and_a_test_what_calibrated(trained, tmp_path, capsys):
    root, out = folder(tmp_path / "data", [0, 1, 20, 21], "x{}"), tmp_path / "new.safetensors"
    assert (
        main(["calibrate", f"checkpoint={trained}", f"data.root={root}", "split=all", f"out={out}", "samples=2"]) == 0
    )
    assert "Left 2 of the 4 frames out of the calibration" in capsys.readouterr().err
    assert vision_uq.load(out).description.calibration.frames[0] == 2
    with pytest.warns(VisionUQWarning, match="calibrated on 2"):
        assert evaluate(out, tmp_path, folder(tmp_path / "test", range(20, 23), "y{}"))[1] == ["y22"]


def test_a_calibration_on_training_frames_alone_is_refused(trained, tmp_path):
    with pytest.raises(vision_uq.DataError, match=r"trained on all 2 frames.*not seen"):
        vision_uq.load(trained).calibrate(vision_uq.open_dataset(folder(tmp_path, [0, 1]), None))


def test_a_fine_tuned_model_knows_what_its_parent_was_trained_on(trained, tmp_path):
    for split, chosen in {"train": range(20, 26), "val": [0, 26], "test": [1, 27]}.items():
        folder(tmp_path / "data" / split, chosen)
    with pytest.warns(VisionUQWarning, match="Left 1 of the 2 frames out of the calibration"):
        tuned = train(tmp_path / "data", tmp_path / "run", f"init={trained}")
    assert numbers(vision_uq.load(tuned).description.trained_on.manifest.digests("calibrated")) == [26]
    with pytest.warns(VisionUQWarning, match="trained on 1"):
        assert evaluate(tuned, tmp_path, None)[1] == ["test/frame27"]


def test_duplicates_across_splits_are_reported(tmp_path, capsys):
    folder(tmp_path / "data/train", range(6)), folder(tmp_path / "data/test", [2, 9], "copy{}")
    assert main(["inspect", f"data.root={tmp_path / 'data'}", f"out={tmp_path}"]) == 0
    assert "1 photo(s) are duplicates" in capsys.readouterr().out
    with pytest.warns(VisionUQWarning, match=r"duplicates.*frame2\.png \(train\).*copy2\.png \(test\)"):
        train(tmp_path / "data", tmp_path / "run")


def test_a_checkpoint_that_sorted_by_letter_resumes_with_its_own_splits(tmp_path, monkeypatch):
    root, step = folder(tmp_path / "data", range(20)), Learner.training_step
    with monkeypatch.context() as older:
        older.setattr("vision_uq.data.opening._in_natural_order", list)
        whole = vision_uq.load(train(root, tmp_path / "whole")).description.trained_on
        older.setattr(Learner, "training_step", lambda self, batch: 1 / (1 - self.state.step) and step(self, batch))
        with pytest.raises(ZeroDivisionError):
            train(root, tmp_path / "run", "train.checkpoint_minutes=0")
    file = read_model_file(path := tmp_path / "run/checkpoint.safetensors")
    header = {**file.description, "task": file.task, "format_version": 1, "checkpoint_version": 1}
    migrations.migrate(header, file.tensors, FORMAT_VERSION)
    write_model_file(path, ModelFile(file.task, header | {"format_version": FORMAT_VERSION}, file.tensors))
    (tmp_path / "run/.vision-uq.train.jsonl").unlink()
    resumed = train(root, tmp_path / "run", "resume=true")
    assert vision_uq.load(resumed).description.trained_on.manifest == whole.manifest
    assert (
        sorted(evaluate(resumed, tmp_path, None)[1])
        == sorted(whole.manifest.names("test"))
        != ["frame17", "frame18", "frame7", "frame8"]
    )


def test_training_and_prediction_see_a_second_camera_s_photo_alike(tmp_path, monkeypatch):
    renderer, lines = Renderer(build_street()), ["image,x,y,z,qx,qy,qz,qw,fx,fy,cx,cy,split"]
    cameras = [vision_uq.Camera.centred(96, 72, focal) for focal in (80, 60)]
    for number in range(6):
        camera, pose = cameras[number % 2], camera_pose(number // 2, 0, 0)
        save(tmp_path / f"data/{number}.png", renderer.render(camera, pose).image)
        numbers = [
            *pose[:3, 3],
            *Rotation.from_matrix(pose[:3, :3]).as_quat(),
            camera.fx,
            camera.fy,
            camera.cx,
            camera.cy,
        ]
        lines.append(",".join([f"{number}.png", *map(str, numbers), "val" if number > 3 else "train"]))
    (tmp_path / "data/poses.csv").write_text("\n".join(lines))
    made, start = [], Views.__init__
    monkeypatch.setattr(Views, "__init__", lambda views, *given: made.append(views) or start(views, *given))
    model = vision_uq.load(
        vision_uq.train("street_pose", tmp_path / "data", tmp_path / "run", [*QUICK, "train.steps=1"])
    )

    in_training = [made[0][frame][0]["pixels"] for frame in (0, 1)]
    in_prediction = []
    model.network.encoder.blocks["stem"].register_forward_pre_hook(lambda _, x: in_prediction.append(x[0]))
    model.predict(tmp_path / "data/1.png", camera=cameras[1])
    normalised = model.description.preprocessing.normalise(in_training[1][None])
    np.testing.assert_allclose(normalised, in_prediction[0], atol=0.01)
    # Both cameras stood in one place.
    other = made[0].frames[1].image.transpose(2, 0, 1).astype(float)
    assert abs(in_training[0].float() - in_training[1]).mean() < abs(in_training[0].numpy() - other).mean() / 3
