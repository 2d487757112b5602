import shutil

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

import vision_uq
from tests.conftest import FEW_SAMPLES, QUICK, TINY
from vision_uq import ConfigError
from vision_uq.cli.main import main
from vision_uq.data.corruptions import blur


@pytest.fixture(scope="module")
def frames(street):
    return vision_uq.open_dataset(street / "segmentation", "test")


@pytest.fixture(scope="module")
def metrics(segmenter_file, tmp_path_factory):
    overrides = ["overlays=false", "stress.kinds=[blur,noise,fog,darkness]", "stress.every=12"]
    return vision_uq.evaluate(segmenter_file, tmp_path_factory.mktemp("test"), samples=6, overrides=overrides)


def accuracy(results, frames):
    return np.concatenate([(r.labels == s.mask)[s.mask != 255] for r, s in zip(results, frames, strict=True)]).mean()


def test_sets_and_abstention_are_scored_as_a_user_would(metrics, segmenter_file, frames):
    results, coverage, wrong = vision_uq.load(segmenter_file).predict([sample.image for sample in frames], 6), [], []
    for result, sample in zip(results, frames, strict=True):
        rows, columns = np.nonzero(sample.mask != 255)
        coverage.append(result.prediction_set(0.95)[sample.mask[rows, columns], rows, columns].mean())
        wrong += (result.labels != sample.mask)[(sample.mask != 255) & ~result.abstain(0.02)].tolist()
    sets = {found["level"]: found for found in metrics["prediction_sets"] if not found["by_class"]}
    assert list(sets) == [0.9, 0.95]  # 24 calibration frames cannot support 0.99
    assert sets[0.95]["coverage"] == pytest.approx(np.mean(coverage), abs=1e-4)
    assert metrics["abstention"][1]["error_rate"] == pytest.approx(np.mean(wrong), abs=1e-4)
    assert metrics["accuracy_above_percentile"]["0"] == pytest.approx(accuracy(results, frames), abs=1e-4)


def test_the_curve_over_samples_is_that_of_separate_runs(metrics, segmenter_file, frames):
    assert [row["samples"] for row in metrics["by_samples"]] == [0, 1, 2, 5, 6]
    results = vision_uq.load(segmenter_file).predict([sample.image for sample in frames], 2)
    labels, truth = np.array([[r.labels, s.mask] for r, s in zip(results, frames, strict=True)]).swapaxes(0, 1)
    expected = (labels == truth)[:, ::3, ::3][truth[:, ::3, ::3] != 255].mean()
    assert metrics["by_samples"][2]["pixel_accuracy"] == pytest.approx(expected, abs=1e-4)


def test_the_stress_test_repeats_the_clean_one_on_spoilt_photos(metrics, segmenter_file, frames):
    model, some = vision_uq.load(segmenter_file), frames[::12]
    clean, *_, worst = metrics["stress"]["blur"]["levels"]
    for level, spoil in ((clean, lambda x: x), (worst, lambda x: blur(x, worst["amount"]))):
        results = model.predict([spoil(sample.image) for sample in some], 6)
        assert level["pixel_accuracy"] == pytest.approx(accuracy(results, some), abs=1e-3)
        assert level["score"] == pytest.approx(np.mean([result.score for result in results]), abs=1e-4)
    assert all(found["levels"][-1]["miou"] < clean["miou"] for found in metrics["stress"].values())


def test_hidden_classes_are_not_taught_and_are_looked_for(street, frames, tmp_path, capsys):
    hidden = frames.classes[1]
    overrides = [*QUICK, FEW_SAMPLES, "train.steps=15", f"data.hidden_classes=[{hidden}]"]
    path = vision_uq.train("street", street / "segmentation", tmp_path, overrides)
    model, metrics = vision_uq.load(path), vision_uq.evaluate(path, samples=3, overrides=["overlays=false"])
    assert model.classes == frames.classes[:1] + frames.classes[2:]
    results, truth = model.predict([sample.image for sample in frames], 3), np.stack([s.mask for s in frames])
    entropy, unknown = np.stack([result.entropy for result in results])[truth != 255], truth[truth != 255] == 1
    assert metrics["unknown"]["entropy"]["auroc"] == pytest.approx(roc_auc_score(unknown, entropy), abs=1e-3)
    precision = average_precision_score(unknown, entropy)  # a raw model crowds its entropies into few bins
    assert metrics["unknown"]["entropy"]["average_precision"] == pytest.approx(precision, abs=0.01)
    regional = roc_auc_score(unknown, np.stack([result.regional_information for result in results])[truth != 255])
    assert metrics["unknown"]["regional_information"]["auroc"] == pytest.approx(regional, abs=5e-3)
    labels, taught = np.stack([result.labels for result in results]), (truth != 255) & (truth != 1)
    assert metrics["pixel_accuracy"] == pytest.approx((labels + (labels >= 1) == truth)[taught].mean(), abs=1e-4)
    main(["eval", f"checkpoint={path}", "samples=3", "overlays=false"])
    assert f"{metrics['unknown']['entropy']['auroc']:.4f}" in capsys.readouterr().out.split("hidden classes, by")[1]
    with pytest.raises(ConfigError, match="no class 'unicorn'"):
        vision_uq.train("street", street / "segmentation", tmp_path / "other", ["data.hidden_classes=[unicorn]"])


def test_a_model_is_recalibrated_without_training(segmenter_file, street, tmp_path, capsys):
    words = ["calibrate", f"checkpoint={segmenter_file}", f"out={tmp_path / 'new'}", "split=test", "samples=3"]
    assert main(words) == 0
    old, new = vision_uq.load(segmenter_file), vision_uq.load(tmp_path / "new")
    torch.testing.assert_close(old.network.state_dict(), new.network.state_dict(), rtol=0, atol=0)
    assert new.description.calibration.samples == 3
    found = vision_uq.evaluate(tmp_path / "new", data=street / "segmentation", samples=3, overrides=["overlays=false"])
    assert found["nll"] < found["uncalibrated"]["nll"]
    assert main(words) == 1
    assert "overwrite=true" in capsys.readouterr().err


def test_a_flattering_val_split_can_be_passed_over(street, tmp_path):
    root = shutil.copytree(street / "segmentation", tmp_path / "data")
    for kind in ("", "annot"):
        (root / f"test{kind}").rename(root / f"val{kind}")
    path = vision_uq.train("street", root, tmp_path, [*TINY, "data.use_val=false"])
    assert vision_uq.load(path).description.calibration.frames[0] == 12
    assert vision_uq.evaluate(path, split="holdout", samples=2, overrides=["overlays=false"])["frames"] == 12
