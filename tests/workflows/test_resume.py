import csv
import errno
import os
import signal

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vision_uq
from tests.conftest import FEW_SAMPLES, QUICK
from tests.workflows.test_train import same, weights
from vision_uq import ConfigError
from vision_uq.training.learner import Learner

SHORT = [*QUICK, "input.short_side=48", "train.steps=8", "train.validations=2"]
RUNS = {
    "segmentation": ("street", [FEW_SAMPLES]),
    "relocalisation": ("street_pose", ["loss.learn_weights=true", "train.batch_size=8"]),
}


@pytest.fixture(scope="module")
def train(street):
    def run(out, *overrides, task="segmentation"):
        experiment, own = RUNS[task]
        return vision_uq.train(experiment, street / task, out, [*SHORT, *own, *overrides])

    return run


@pytest.fixture(scope="module")
def whole(train, tmp_path_factory):
    return {task: train(tmp_path_factory.mktemp("whole"), task=task) for task in RUNS}


@pytest.fixture
def interrupt(monkeypatch):
    """Call `action` once, in the middle of the step after `step`."""

    def arrange(step, action):
        training_step, pending = Learner.training_step, [action]

        def interrupted(self, batch):
            if self.state.step == step and pending:
                pending.pop()()
            return training_step(self, batch)

        monkeypatch.setattr(Learner, "training_step", interrupted)

    return arrange


def crash():
    raise MemoryError


@pytest.mark.parametrize(
    ("task", "number", "stop", "workers"),
    [("segmentation", signal.SIGINT, KeyboardInterrupt, 1), ("relocalisation", signal.SIGTERM, SystemExit, 0)],
)
def test_a_signal_stops_cleanly_and_the_run_ends_as_it_would_have(
    task, number, stop, workers, train, whole, interrupt, tmp_path
):
    handler = signal.getsignal(number)
    interrupt(4, lambda: os.kill(os.getpid(), number))
    with pytest.raises(stop):
        train(tmp_path, f"train.workers={workers}", task=task)
    assert signal.getsignal(number) == handler
    assert len((tmp_path / "steps.csv").read_text().splitlines()) == 1 + 5
    resumed = train(tmp_path, "resume=true", task=task)
    assert same(weights(resumed), weights(whole[task]))
    for name in ("steps.csv", "history.csv"):
        assert resumed.with_name(name).read_text() == whole[task].with_name(name).read_text()
    assert not (tmp_path / "checkpoint.safetensors").exists()


def test_muon_resumes_exactly(train, interrupt, tmp_path):
    muon = ["train.optimiser=muon", "train.steps=4", "train.checkpoint_minutes=0"]
    unbroken = train(tmp_path / "unbroken", *muon)
    interrupt(2, crash)
    with pytest.raises(MemoryError):
        train(tmp_path / "broken", *muon)
    assert same(weights(train(tmp_path / "broken", *muon, "resume=true")), weights(unbroken))


def test_a_crash_resumes_from_the_last_checkpoint_with_the_same_settings_only(train, whole, interrupt, tmp_path):
    interrupt(2, crash)
    with pytest.raises(MemoryError):
        train(tmp_path, "train.checkpoint_minutes=0")
    with pytest.raises(ConfigError, match=r"unfinished run\. Add resume=true"):
        train(tmp_path)
    with pytest.raises(ConfigError, match=r"another train\.steps: 8, not 9"):
        train(tmp_path, "resume=true", "train.steps=9")
    with pytest.raises(vision_uq.VisionUQError, match="checkpoint"):
        vision_uq.load(tmp_path / "checkpoint.safetensors")
    resumed = train(tmp_path, "resume=true")
    assert same(weights(resumed), weights(whole["segmentation"]))
    written = resumed.stat().st_mtime_ns
    assert train(tmp_path, "resume=true").stat().st_mtime_ns == written

    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/loss")
    rows = list(csv.DictReader((tmp_path / "steps.csv").read_text().splitlines()))
    assert [event.step for event in logged] == [*range(1, 9)]
    assert [event.value for event in logged] == pytest.approx([float(row["loss"]) for row in rows])


def test_a_full_disk_leaves_the_earlier_model_whole_and_the_run_resumable(train, whole, tmp_path, monkeypatch):
    (model := tmp_path / "model.safetensors").write_bytes(earlier := whole["relocalisation"].read_bytes())
    fsync = os.fsync

    def full_after_the_checkpoint(file):
        if (tmp_path / "checkpoint.safetensors").exists():
            os.ftruncate(file, 1000)
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(file)

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full_after_the_checkpoint)
        with pytest.raises(OSError, match="No space"):
            train(tmp_path, "overwrite=true")
    assert model.read_bytes() == earlier
    assert [path.name for path in tmp_path.glob(".*")] == [".vision-uq.train.jsonl"]
    assert same(weights(train(tmp_path, "resume=true")), weights(whole["segmentation"]))
