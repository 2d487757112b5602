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
        timeout=600,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.filterwarnings("ignore::UserWarning")  # one photo is taken away, to make the count odd
@pytest.mark.parametrize(
    ("experiment", "task", "photo", "words"),
    [
        ("street", "segmentation", "test/*.png", [FEW_SAMPLES, "model.encoder.tune_from=layer2", "cache.views=1"]),
        pytest.param(
            "street_pose", "relocalisation", "seq-10/*.color.png", ["loss.learn_weights=true"], marks=pytest.mark.slow
        ),
    ],
)
def test_two_processes_train_and_evaluate_as_one(experiment, task, photo, words, street, tmp_path):
    root, out = shutil.copytree(street / task, tmp_path / "data"), tmp_path / "run"
    max(root.glob(photo)).unlink()
    words = [f"experiment={experiment}", f"data.root={root}", f"out={out}", "train.steps=20", *QUICK, *words]
    assert in_two_processes("train.py", *words).count("Model:") == 1
    losses = [float(row["loss"]) for row in csv.DictReader((out / "steps.csv").read_text().splitlines())]
    assert len(losses) == 20
    assert sum(losses[-5:]) < sum(losses[:5])
    assert len(list((out / "tensorboard").iterdir())) == 1

    model, same = out / "model.safetensors", ["device=cpu", "samples=20", "stress.kinds=[fog]", "stress.every=5"]
    in_two_processes("eval.py", f"checkpoint={model}", f"out={out / 'two'}", *same)
    one = vision_uq.evaluate(model, out / "one", overrides=same)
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


@pytest.mark.slow
def test_two_processes_predict_and_rank_as_one(segmenter_file, street, tmp_path):
    source = tmp_path / "in"
    source.mkdir()
    for path in sorted((street / "segmentation/test").iterdir())[::5]:
        shutil.copy(path, source)
    for command, table in (("predict", "frames.csv"), ("rank", "to_label.csv")):
        common = [command, f"checkpoint={segmenter_file}", f"input={source}", "samples=4", "device=cpu"]
        (tmp_path / "command.py").write_text("from vision_uq.cli.main import main\nraise SystemExit(main())")
        assert (
            in_two_processes(tmp_path / "command.py", *common, f"out={tmp_path / 'two'}").count("5 file(s) done") == 1
        )
        assert main([*common, f"out={tmp_path / 'one'}"]) == 0
        one, two = (np.genfromtxt(tmp_path / x / table, delimiter=",", dtype=str) for x in ("one", "two"))
        assert one[:, :2].tolist() == two[:, :2].tolist()
        numbers = np.char.count(one[1], ".") == 1
        numbers[:2] = False
        assert numbers.any()
        assert one[:, ~numbers].tolist() == two[:, ~numbers].tolist()
        np.testing.assert_allclose(two[1:, numbers].astype(float), one[1:, numbers].astype(float), atol=1e-3)
    assert len(list((tmp_path / "two/labels").iterdir())) == 5
