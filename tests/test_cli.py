import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import hydra
import pytest

from vision_uq import ConfigError
from vision_uq.cli.main import COMMANDS, main
from vision_uq.config import compose, options, schemas
from vision_uq.settings.by_task import refuse_other_tasks
from vision_uq.settings.explanations import explained
from vision_uq.settings.values import flatten

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.parametrize("experiment", options("experiment"))
def test_every_experiment_composes(experiment):
    assert compose("train", [f"experiment={experiment}", "train.steps=7"]).train.steps == 7


@pytest.mark.parametrize(
    "path", ["a, b=[c]", 'it\'s "é"', "${oc.env:HOME}", "a\\${b}", "C:\\runs\\", "a\\'b", "1e3", "caf\udce9", " a "]
)
def test_a_path_arrives_as_it_was_typed_or_given(path):
    assert compose("train", [f"out={path}"]).out == compose("train", values={"out": path}).out == path


def test_a_value_is_never_parsed_and_an_override_wins_over_it():
    settings = compose("eval", ["split=val"], {"out": "null", "checkpoint": "'a'", "split": "test"})
    assert (settings.out, settings.checkpoint, settings.split) == ("null", "'a'", "val")


@pytest.mark.parametrize(
    ("command", "override", "task"),
    [
        *(("predict", x, "segmentation") for x in ("tiled=true", "overlap=0.5", "measure=variance", "sets=0.9")),
        *(("predict", x, "relocalisation") for x in ("track=true", "bag=body", "camera=[8,6,5,5,4,3]")),
        *(("eval", x, "segmentation") for x in ("unknowns=a", "false_alarms=0.1")),
        ("eval", "stress.occluders=a", "relocalisation"),
        ("export", "abstain=0.02", "segmentation"),
    ],
)
def test_a_setting_of_one_task_is_refused_for_the_other(command, override, task):
    (other,) = {"segmentation", "relocalisation"} - {task}
    refuse_other_tasks(compose(command), other)
    refuse_other_tasks(settings := compose(command, [override]), task)
    with pytest.raises(ConfigError, match=f"^{override.partition('=')[0]} is for {task} models only"):
        refuse_other_tasks(settings, other)


def test_composing_leaves_a_caller_s_own_hydra_in_place(tmp_path):
    (tmp_path / "mine.yaml").write_text("answer: 42\n")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        compose("train", [])
        assert hydra.compose("mine").answer == 42


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train experiment=camvid data.root=nowhere", "no data folder at nowhere"),
        ("train experiment=camvid", "data.root=DIR"),
        ("train train.stpes=5", "Did you mean 'train.steps'"),
        ("train model.encoder.droput=0.1", "model.encoder.dropout"),
        ("train train.steps=many", "many"),
        ("train train.steps=0", "train.steps must be positive"),
        ("train experiment=camvd", "camvid_resnet"),
        ("train experiment=street model=posenet", "relocalisation"),
        ("train augment.zoom=1,2", "augment.zoom"),
        ("train device=tpu", "no device 'tpu'"),
        ("train my runs", "key=value"),
        ("train +train.stpes=5", "Did you mean 'train.steps'"),
        ("train model=nothing", "Unknown model 'nothing'. Choose from: "),
        ("train hydra/launcher=joblib", "Add --multirun"),
        ("train experiment=street_pose augment.flip=true", "augment.flip is for segmentation models only"),
        ("train experiment=street_pose input.tiled=true", "input.tiled is for segmentation models only"),
        ("demo data.root=mine", "The demo has its own data.root"),
        ("demo train.stpes=5", "Did you mean 'train.steps'"),
        ("eval model=posenet", "Unknown setting 'model'"),
        ("eval", "checkpoint=FILE"),
        ("eval checkpoint=nothing.safetensors", "no model file"),
        ("eval checkpoint=x smaples=3", "Did you mean 'samples'"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing_behind(words, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


def test_a_bad_frame_stops_training_before_it_starts(street, tmp_path, capsys):
    root = shutil.copytree(street / "segmentation", tmp_path / "data")
    (root / "train/drive08_0011.png").write_bytes(b"broken")
    assert main(["train", f"data.root={root}", f"out={tmp_path / 'out'}"]) == 1
    assert "drive08_0011.png" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_wheel_holds_every_file_and_finds_its_configs(tmp_path):
    source, ignored = tmp_path / "source", shutil.ignore_patterns("__pycache__")
    for name in ("vision_uq", "configs"):
        shutil.copytree(CHECKOUT / name, source / name, ignore=ignored)
    shipped = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert shipped <= {name.replace("vision_uq/configs/", "configs/") for name in wheel.namelist()}
        wheel.extractall(tmp_path / "site")
    program = "from vision_uq import config as c; print(c.config_folder(), c.compose('train', []).model.architecture)"
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "site", text=True)
    assert output.split() == [str(tmp_path / "site/vision_uq/configs"), "skip_decoder"]


@pytest.mark.parametrize("name", schemas())
def test_every_setting_is_explained_in_a_sentence(name):
    assert [x.key for x in explained(schemas()[name]()) if not x.meaning.endswith(".")] == []


@pytest.mark.parametrize("command", [command for command in COMMANDS if command != "demo"])
def test_help_has_a_line_for_each_setting(command, capsys):
    assert main([command, "--help"]) == 0
    usage, *_, settings = capsys.readouterr().out.split("\n\n")
    assert usage.startswith(f"usage: vision-uq {command} ")
    keys = [line.split("=")[0].strip() for line in settings.splitlines()]
    assert sorted(key for key in keys if key != "logger") == sorted(flatten(compose(command)))


def test_help_gives_the_value_that_would_be_used_and_the_meaning_that_the_reference_gives(capsys):
    assert main(["train", "experiment=inspection", "train.steps=7", "--help"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "train.steps=7 The number of gradient steps." in lines
    assert any(line.startswith("data.folds=4 Cross-validate") for line in lines)
    reference = runpy.run_path(str(CHECKOUT / "docs/reference/settings_tables.py"))["tables"]()
    assert "| `train.steps` | `1000` | The number of gradient steps. |" in reference


def test_help_and_a_mistyped_key_do_not_wait_for_torch():
    program = (
        "import sys; from vision_uq.cli.main import COMMANDS, main; "
        "lines = ('train --help', 'train trian.steps=1', 'eval smaples=1', 'train -m sed=1,2'); "
        "codes = [main(line.split()) for line in lines]; "
        "print(codes, 'torch' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", program], cwd=CHECKOUT, text=True, capture_output=True).stdout
    assert output.endswith("[0, 1, 1, 1] False\n")
