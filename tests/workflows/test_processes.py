"""Two CPU processes under torchrun, with gloo on loopback."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch.utils._pytree import tree_flatten

import vision_uq
from tests.conftest import FEW_SAMPLES, QUICK
from vision_uq.cli.main import main

# Starting three interpreters is most of the cost, so one launch runs all commands, in one process group.
PROGRAM = """
import contextlib, json, sys
from vision_uq.cli.main import main
from vision_uq.runtime import processes

with processes.joined(on_gpus=False):
    processes.joined = contextlib.nullcontext
    for words in json.loads(sys.argv[1]):
        assert main(words) == 0, words
        processes.wait()
"""
FROZEN = ["model.encoder.tune_from=layer2", "cache.views=1"]
# For each task: the photos of which one is taken away to make the count odd, and its settings.
TASKS = {
    "segmentation": ("test/*.png", ["experiment=street", FEW_SAMPLES, *FROZEN]),
    "relocalisation": ("seq-10/*.color.png", ["experiment=street_pose", "loss.learn_weights=true"]),
}
EVALUATION = ["device=cpu", "samples=20", "stress.kinds=[fog]", "stress.every=5"]
TABLES = {"predict": "frames.csv", "rank": "to_label.csv"}


def in_two_processes(*words):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    finished = subprocess.run(
        [sys.executable, *launcher, *words],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def on_photos(command, folder, out):
    model = folder / "segmentation" / "model.safetensors"
    return [command, f"checkpoint={model}", f"input={folder / 'photos'}", f"out={out}", "samples=4", "device=cpu"]


@pytest.fixture(scope="module")
def folder(street, tmp_path_factory):
    """Two processes have trained and evaluated each task here, and have predicted and ranked five photos."""
    folder = tmp_path_factory.mktemp("processes")
    commands = []
    for task, (photos, words) in TASKS.items():
        root, out = shutil.copytree(street / task, folder / "data" / task), folder / task
        max(root.glob(photos)).unlink()
        commands.append(["train", *words, f"data.root={root}", f"out={out}", "train.steps=20", *QUICK])
        commands.append(["eval", f"checkpoint={out / 'model.safetensors'}", f"out={out / 'two'}", *EVALUATION])
    (folder / "photos").mkdir()
    for path in sorted((street / "segmentation/test").iterdir())[::5]:
        shutil.copy(path, folder / "photos")
    commands += [on_photos(command, folder, folder / "two") for command in TABLES]
    (folder / "commands.py").write_text(PROGRAM)
    (folder / "printed.txt").write_text(in_two_processes(folder / "commands.py", json.dumps(commands)))
    return folder


def test_only_one_process_speaks(folder):
    printed = (folder / "printed.txt").read_text()
    assert (printed.count("Model:"), printed.count("5 file(s) done")) == (len(TASKS), len(TABLES))


@pytest.mark.filterwarnings("ignore::UserWarning")  # of the photo that was taken away
@pytest.mark.parametrize("task", TASKS)
def test_two_processes_train_and_evaluate_as_one(task, folder):
    out = folder / task
    losses = [float(row["loss"]) for row in csv.DictReader((out / "steps.csv").read_text().splitlines())]
    assert len(losses) == 20
    assert sum(losses[-5:]) < sum(losses[:5])
    assert len(list((out / "tensorboard").iterdir())) == 1

    one = vision_uq.evaluate(out / "model.safetensors", out / "one", overrides=EVALUATION)
    assert one["frames"] % 2
    (found, keys), (expected, expected_keys) = map(
        tree_flatten, (json.loads((out / "two/metrics.json").read_text()), one)
    )
    assert keys == expected_keys
    assert found == [pytest.approx(x, rel=1e-3, abs=1e-4) if isinstance(x, float) else x for x in expected]
    files = [sorted(path.relative_to(out / run) for path in (out / run).rglob("*")) for run in ("one", "two")]
    names = [
        [line.partition(",")[0] for line in (out / run / "frames.csv").read_text().split()] for run in ("one", "two")
    ]
    assert (files[0], names[0]) == (files[1], names[1])


@pytest.mark.parametrize("command", TABLES)
def test_two_processes_predict_and_rank_as_one(command, folder):
    assert main(on_photos(command, folder, folder / "one")) == 0
    one, two = (np.genfromtxt(folder / x / TABLES[command], delimiter=",", dtype=str) for x in ("one", "two"))
    assert one[:, :2].tolist() == two[:, :2].tolist()
    numbers = np.char.count(one[1], ".") == 1
    numbers[:2] = False
    assert numbers.any()
    assert one[:, ~numbers].tolist() == two[:, ~numbers].tolist()
    np.testing.assert_allclose(two[1:, numbers].astype(float), one[1:, numbers].astype(float), atol=1e-3)
    assert len(list((folder / "two/labels").iterdir())) == 5
