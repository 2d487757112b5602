"""A user's own experiment, encoder, augmentation and loggers."""

import csv
import inspect
import pkgutil
import threading

import albumentations as A
import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger

import vision_uq
from tests.conftest import TINY
from vision_uq import ConfigError
from vision_uq.cli.main import main
from vision_uq.config import compose, options
from vision_uq.data.augmentation import Augmentation
from vision_uq.data.dataset import Sample
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.settings.training import AugmentationSettings
from vision_uq.training.feature_cache import FeatureCache
from vision_uq.training.learner import Learner

CACHED = ["model.encoder.tune_from=layer1", "cache.views=2"]


@pytest.fixture
def train(street, tmp_path):
    return lambda name, *overrides, **named: vision_uq.train(
        "street", street / "segmentation", tmp_path / name, [*TINY, *overrides], **named
    )


def test_an_experiment_of_one_s_own_builds_on_ours(tmp_path, capsys):
    (folder := tmp_path / "my configs, é" / "experiment").mkdir(parents=True)
    recipe = "defaults:\n  - camvid\n  - override /model: small_decoder\n  - _self_\ntrain: {steps: 7}\n"
    (folder / "mine.yaml").write_text("# @package _global_\n" + recipe)
    settings = compose("train", ["--config-dir", str(folder.parent), "experiment=mine"])
    assert (settings.train.steps, settings.data.holdout, settings.model.encoder.name) == (7, 0.19, "small")
    mistakes = {
        "train: {steps: 7}": "@package _global_",
        "# @package _global_\ntrain: {stpes: 7}": "stpes",
        "a: [": "line",
    }
    for text, cause in mistakes.items():
        (folder / "mine.yaml").write_text(text)
        assert main(["train", f"--config-dir={folder.parent}", "experiment=mine"]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line


def test_an_encoder_gets_photos_normalised_as_its_weights_expect(train):
    own = ["model.encoder.name=test_resnet.r160_in1k", "model.pretrained=false"]
    assert vision_uq.load(train("run", *own)).description.preprocessing.std == (0.5, 0.5, 0.5)

    network = compose("train", ["experiment=camvid", own[0].replace("encoder", "detail_encoder")]).model
    network, seen, photo = network.build(2, (42, 42), pretrained=False), [], torch.rand(1, 3, 42, 42)
    network.detail.blocks["stem"].register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    network.frozen(Preprocessing((42, 42))(photo))
    torch.testing.assert_close(seen[0], 2 * photo - 1)


def upside_down():
    return A.Compose([A.VerticalFlip(p=1)])


def normalising():
    return A.Compose([A.Normalize()])


def test_a_pipeline_of_one_s_own_moves_photo_and_mask(tmp_path):
    A.save(upside_down(), tmp_path / "mine.yaml", "yaml")
    (tmp_path / "mine.py").write_text("from tests.workflows.test_own_setup import upside_down, normalising")
    photo = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)

    def view(name, **label):
        augmentation = Augmentation(AugmentationSettings(pipeline=str(tmp_path / name)), Preprocessing((32, 32)), 255)
        return augmentation(Sample("", photo, **label), (0, 1, 2))

    for name in ("mine.yaml", "mine.py:upside_down"):
        found = view(name, mask=photo[..., 0])
        np.testing.assert_array_equal([found.image[..., 0], found.mask], [photo[::-1, :, 0]] * 2)
    with pytest.raises(ConfigError, match="no true pose"):
        view("mine.yaml", camera_to_world=np.eye(4))
    with pytest.raises(ConfigError, match="Normalize"):
        view("mine.py:normalising", mask=photo[..., 0])


def test_lightning_s_loggers_get_every_step(train, tmp_path):
    path = train("run", "logger=csv", "logger.csv.name=named", loggers=[CSVLogger(tmp_path, "given")])
    steps = [row["loss"] for row in csv.DictReader(path.with_name("steps.csv").read_text().splitlines())]
    for folder in (tmp_path / "run/named", tmp_path / "given"):
        rows = list(csv.DictReader((folder / "version_0/metrics.csv").read_text().splitlines()))
        assert [row["train/loss"] for row in rows] == steps
        assert rows[-1]["validation/miou"]


@pytest.mark.parametrize("name", options("logger"))
def test_a_logger_s_config_names_arguments_that_it_has(name):
    entry = compose("train", [f"logger={name}"]).logger[name]
    assert entry.keys() - {"_target_"} <= inspect.signature(pkgutil.resolve_name(entry["_target_"])).parameters.keys()


def test_an_ensemble_of_heads_stores_its_trunk_once_and_its_members_differ(train):
    tensors = vision_uq.load(train("run", *CACHED, "model.members=3"))._tensors()
    assert [name.split(".")[2] for name in tensors if name.endswith("stem.0.weight")] == ["0"]
    assert len({tensors[f"network.heads.{member}.classifier.bias"][0].item() for member in range(3)}) == 3


def test_loaders_change_no_result_start_no_process_and_end_with_a_failure(train, monkeypatch):
    monkeypatch.setattr("multiprocessing.process.BaseProcess.start", lambda _: pytest.fail("started a process"))
    inline, ahead = (vision_uq.load(train(f"{n}", *CACHED, f"train.workers={n}"))._tensors() for n in (0, 2))
    torch.testing.assert_close(ahead, inline, rtol=0, atol=0)
    monkeypatch.setattr(FeatureCache, "get", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train("failing", *CACHED, "train.workers=2")
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("ThreadPool")]


def test_weights_are_not_copied_at_every_step(train, monkeypatch):
    copies, copy = [], Learner._copy_weights
    monkeypatch.setattr(Learner, "_copy_weights", lambda self: copies.append(self.state.step) or copy(self))
    train("run", "train.steps=12")
    assert {*copies} == {0, 12}
