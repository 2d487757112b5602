import csv
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import vision_uq
from tests.conftest import FEW_SAMPLES, QUICK, TINY
from vision_uq import ConfigError, TrainingError
from vision_uq.cli.main import main
from vision_uq.cli.sweep import planned_runs
from vision_uq.data.augmentation import Augmentation
from vision_uq.data.street.writing import write_street
from vision_uq.settings.training import AugmentationSettings
from vision_uq.training.feature_cache import FeatureCache
from vision_uq.training.views import Views

FROZEN = ["model.encoder.tune_from=layer2"]


def weights(path):
    return vision_uq.load(path, "cpu").network.state_dict()


def same(a, b):
    return all(torch.equal(a[name], b[name]) for name in a)


@pytest.fixture(scope="module")
def short_street(tmp_path_factory):
    write_street(folder := tmp_path_factory.mktemp("street"), size=(72, 96), frames_a_drive=3)
    return folder


@pytest.fixture
def train(short_street, tmp_path):
    def run(name, *overrides):
        return vision_uq.train(
            "street", short_street / "segmentation", tmp_path / name, [*QUICK, FEW_SAMPLES, "train.steps=3", *overrides]
        )

    return run


def test_a_seed_repeats_and_the_caller_s_random_state_is_left_alone(train):
    random = torch.get_rng_state()
    first, again, other = (weights(train(name, f"seed={seed}")) for name, seed in (("a", 1), ("b", 1), ("c", 2)))
    assert same(first, again)
    assert not same(first, other)
    assert torch.equal(torch.get_rng_state(), random)


def test_a_finished_model_is_replaced_only_on_request(train):
    path = train("run")
    before = path.read_bytes()
    with pytest.raises(ConfigError, match="overwrite=true"):
        train("run", "seed=1")
    assert path.read_bytes() == before
    assert train("run", "seed=1", "overwrite=true").read_bytes() != before


def test_the_best_validation_s_weights_are_kept(train):
    path = train("run", "train.steps=13", "train.validations=6", "train.schedule=constant", "train.learning_rate=0.3")
    history = list(csv.DictReader(path.with_name("history.csv").read_text().splitlines()))
    scores = [float(row["miou"]) for row in history]
    assert [int(row["step"]) for row in history] == [3, 5, 7, 9, 11, 13]
    assert len(set(scores)) > 1
    measured = vision_uq.evaluate(path, split="val", samples=1, overrides=["overlays=false"])
    assert measured["single_pass"]["miou"] == pytest.approx(max(scores), abs=1e-3)


def test_divergence_is_named_and_the_last_good_weights_are_kept(train, tmp_path):
    with pytest.raises(TrainingError, match=r"learning_rate.*last_good"):
        train("run", "train.optimiser=sgd", "train.learning_rate=1e30")
    kept = vision_uq.load(tmp_path / "run/last_good.safetensors", "cpu")
    assert np.isfinite(kept.predict(np.full((72, 96, 3), 99, np.uint8), samples=2).entropy).all()
    assert not (tmp_path / "run/model.safetensors").exists()


def test_fine_tuning_keeps_the_weights_of_the_classes_that_it_knows_by_name(train, segmenter_file, street):
    old = vision_uq.load(segmenter_file, "cpu")
    names = [*old.classes[:0:-1], "new"]
    still = ["train.learning_rate=1e-12", f"data.classes=[{','.join(names)}]"]
    new = vision_uq.load(train("run", f"init={segmenter_file}", *still), "cpu")
    assert list(new.classes) == names
    for (name, before), after in zip(old.network.named_parameters(), new.network.parameters(), strict=True):
        if name.startswith("classifier"):
            assert not torch.allclose(after[-1], before[0])
            before, after = before[1:].flip(0), after[:-1]
        torch.testing.assert_close(after, before)
    with pytest.raises(ConfigError, match=r"model\.widths="):
        train("other", f"init={segmenter_file}", "model.widths=[8,8,8,8]")


def test_a_pose_model_is_fine_tuned_from_a_saved_one(relocaliser_file, segmenter_file, street, tmp_path):
    words = [*QUICK, "train.steps=2", "train.learning_rate=1e-12"]
    tune = partial(vision_uq.train, "street_pose", street / "relocalisation", tmp_path)
    with pytest.raises(ConfigError, match="is a segmentation model"):
        tune([*words, f"init={segmenter_file}"])
    old, new = (
        vision_uq.load(x, "cpu").network for x in (relocaliser_file, tune([*words, f"init={relocaliser_file}"]))
    )
    torch.testing.assert_close(list(new.parameters()), list(old.parameters()))


@pytest.mark.parametrize(
    "launcher",
    [[], ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]],
    ids=["basic", "joblib"],
)
def test_a_sweep_gives_each_run_a_folder_and_its_metrics(launcher, short_street, tmp_path):
    tmp_path /= "a, é=${b}"
    words = ["experiment=street", f"data.root={short_street / 'segmentation'}", f"out={tmp_path}", *TINY]
    assert main(["train", "--multirun", *words, "seed=3,4", *launcher]) == 0
    table = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert [(row["folder"], row["seed"]) for row in table] == [("0", "3"), ("1", "4")]
    scored = vision_uq.evaluate(tmp_path / "1/model.safetensors", tmp_path / "again", split="holdout", samples=2)
    assert float(table[1]["miou"]) == pytest.approx(scored["miou"], abs=1e-3)
    assert [json.loads((tmp_path / f"{run}/settings.json").read_text())["seed"] for run in (0, 1)] == [3, 4]
    planned = planned_runs(["seed=range(2)", "model.widths=[1,2]", "out=x,y"])
    assert [(x.seed, x.model.widths, x.out) for x in planned] == [(n, [1, 2], str(Path("x,y", str(n)))) for n in (0, 1)]


def test_features_on_disk_train_the_same_model_and_are_cleared_away(train):
    in_memory, on_disk = (train(f"{gb}", *FROZEN, "cache.views=2", f"cache.memory_gb={gb}") for gb in (1, 0.001))
    assert same(weights(in_memory), weights(on_disk))
    assert sorted(path.name for path in on_disk.parent.iterdir()) == [
        ".vision-uq.data",
        ".vision-uq.train.jsonl",
        "history.csv",
        "model.safetensors",
        "settings.json",
        "steps.csv",
        "tensorboard",
    ]


def test_the_cache_is_keyed_by_pixels_and_weights(train, street, tmp_path):
    model, folder = vision_uq.load(train("run", *FROZEN), "cpu"), tmp_path / "cache"
    preprocessing, frames = model.description.preprocessing, vision_uq.open_dataset(street / "segmentation")[:3]
    views = Views(
        frames, Augmentation(AugmentationSettings(zoom=(1.2, 1.5)), preprocessing, 255), lambda _: np.ones(1), 0
    )

    def entries():
        examples = FeatureCache(model, torch.float32, 0, folder, keep=True).examples(views, 2, "")
        direct = model.network.frozen(preprocessing.normalise(views.example(1, 1)[0]["pixels"][None]))
        torch.testing.assert_close(examples[4][0], {name: x[0] for name, x in direct.items()}, atol=1e-4, rtol=0)
        return {path: path.stat().st_mtime_ns for path in folder.iterdir()}

    first = entries()
    assert (len(first), entries()) == (6, first)
    model.network.encoder.blocks["stem"][0].weight.data *= 2
    assert len(entries()) == 12


def test_map_coordinates_change_no_error(short_street, tmp_path):
    moved = shutil.copytree(short_street / "relocalisation", tmp_path / "moved")
    for path in moved.rglob("*.pose.txt"):
        pose = np.loadtxt(path)
        pose[:3, 3] += (5e6, 4e5, 0)
        np.savetxt(path, pose)
    overrides = [*QUICK, "input.short_side=32", "train.steps=5", "train.validations=1", "calibration.samples=4"]
    errors = [
        vision_uq.evaluate(vision_uq.train("street_pose", root, tmp_path / f"on {root.name}", overrides), samples=4)
        for root in (short_street / "relocalisation", moved)
    ]
    assert errors[0]["median_position_m"] == pytest.approx(errors[1]["median_position_m"], abs=1e-3)


@pytest.mark.parametrize(
    ("experiment", "task", "overrides"),
    [
        ("camvid", "segmentation", ["input.short_side=42", "data.folds=0"]),
        ("cambridge", "relocalisation", ["input.short_side=42"]),
        ("camvid_segnet_basic_cpu", "segmentation", ["input.short_side=36"]),
        ("camvid_resnet", "segmentation", ["input.short_side=48"]),
        ("camvid_best", "segmentation", ["input.short_side=32", "data.folds=0", "model.encoder.name=dinov2-small"]),
        (
            "seven_scenes_posenet",
            "relocalisation",
            ["input.short_side=100", "input.crop=96", "loss.learn_weights=true"],
        ),
        ("seven_scenes_resnet", "relocalisation", ["input.short_side=48"]),
    ],
)
def test_the_real_recipes_train_and_evaluate(experiment, task, overrides, short_street, tmp_path):
    short = ["model.pretrained=false", "train.steps=2", "train.batch_size=4", "train.validations=1"]
    short += ["calibration.samples=4"]
    path = vision_uq.train(experiment, short_street / task, tmp_path, [*short, *overrides])
    metrics = vision_uq.evaluate(path, samples=4)
    assert metrics["nll" if task == "segmentation" else "median_position_m"] > 0
