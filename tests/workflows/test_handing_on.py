"""What the commands write can be handed on: it holds no folder of the user's, and the data is found all the same."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import vision_uq
from tests.conftest import TINY
from tests.data.making import save
from vision_uq.cli.main import main
from vision_uq.model_file.format import read_model_file
from vision_uq.training.checkpoint import TrainingState

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
PHOTOS = np.random.default_rng(0).integers(256, size=(10, 32, 32, 3), dtype=np.uint8)
RELEASED = Path(__file__).parents[1] / "released"
PRIVATE = "private_customer"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home") / PRIVATE
    for number, photo in enumerate(PHOTOS):
        save(home / f"data/images/{number}.png", photo)
        save(home / f"data/masks/{number}.png", (photo[..., 0] > 127).astype(np.uint8))
    vision_uq.train("street", home / "data", home / "runs/first", TINY)
    return home


def frames_scored(model, out):
    return vision_uq.evaluate(model, out, samples=1, overrides=["overlays=false"])["frames"]


def test_no_output_names_a_folder_of_the_user_s(home, monkeypatch):
    out, save_state = home / "outputs", TrainingState.save
    monkeypatch.setattr(TrainingState, "save", lambda x, path: [save_state(x, at) for at in (path, out / "checkpoint")])
    tuning = [f"data.root={home}/data", f"init={home}/runs/first/model.safetensors", f"cache.folder={out}/run/cache"]
    model = [f"checkpoint={out}/run/model.safetensors", "samples=2"]
    for command in (
        ["train", *TINY, "model.encoder.tune_from=layer1", "cache.views=1", *tuning, "logger=csv", f"out={out}/run"],
        ["eval", *model],
        ["eval", *model, "split=val"],
        ["compare", f"runs=[{out}/run/test,{out}/run/val]", f"out={out}/compared"],
        ["predict", *model, f"input={home}/data/images", f"out={out}/predicted"],
        ["rank", *model, f"input={home}/data/images", f"out={out}/ranked"],
        ["calibrate", *model, f"out={out}/calibrated.safetensors"],
    ):
        assert main(command) == 0, command
    assert list(out.glob("run/cache/*.safetensors"))
    written = [path for path in out.rglob("*") if path.is_file()]
    assert {"checkpoint", "settings.json", "predict.json", "to_label.csv"} <= {path.name for path in written}
    assert [path for path in written if PRIVATE.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("moved", ["nothing", "the run", "both"])
def test_a_model_in_its_run_folder_finds_its_data(moved, home, tmp_path):
    run = {"nothing": home / "runs/first", "the run": home / "old/runs/first", "both": tmp_path / "copy/runs/first"}
    if moved == "both":
        shutil.copytree(home / "data", tmp_path / "copy/data")
    if moved != "nothing":
        shutil.copytree(home / "runs/first", run[moved])
    assert frames_scored(run[moved] / "model.safetensors", tmp_path / "out") == 2


def test_a_model_elsewhere_asks_for_its_data_and_takes_no_other_run_s(home, tmp_path):
    alone = shutil.copy(home / "runs/first/model.safetensors", tmp_path)
    foreign = shutil.copytree(home / "runs/first", home / "runs/second") / "foreign.safetensors"
    vision_uq.load(RELEASED / "version2/segmenter.safetensors").save(foreign)
    for model in (alone, foreign):
        with pytest.raises(vision_uq.ConfigError, match=r"data\.root=DIR"):
            frames_scored(model, tmp_path / "out")


def test_a_released_file_finds_its_data_and_loses_the_path_when_it_is_saved(street, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(street / "segmentation", "street")
    released = RELEASED / "version2/segmenter.safetensors"
    assert frames_scored(released, tmp_path / "out") == 24
    vision_uq.load(released).save("again")
    assert read_model_file(Path("again")).data_folder is None and b'\\"street\\"' not in Path("again").read_bytes()
