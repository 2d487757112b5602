"""Built-in models and users' own, held to one behaviour."""

import copy
import csv

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy import stats
from sklearn.metrics import jaccard_score

import vision_uq
from tests import own_networks
from tests.conftest import TINY
from tests.plain_loop import plain_loop
from tests.workflows.test_predict import film
from vision_uq.cli.main import main
from vision_uq.segmentation.settings import SegmentationCalibrationSettings

SIZE, SAMPLES = (48, 64), 6
WRAPPED = {"unet": {"size": SIZE}, "deeplab": {}, "sigmoid": {"activation": "sigmoid"}, "ensemble": {}}
BUILT_IN = {
    "heads": ["model.members=2", "model.encoder.tune_from=layer1", "cache.views=1"],
    "no dropout": ["model.encoder.dropout=0"],
}


def road_against_the_rest(street, split):
    frames = vision_uq.open_dataset(street / "segmentation", split)[:14]
    return [(x.image[-48:, :64], (x.mask[-48:, :64] == frames.classes.index("road")).astype(np.uint8)) for x in frames]


@pytest.fixture(scope="module")
def pairs(street):
    return road_against_the_rest(street, "test")


@pytest.fixture(scope="module", params=[*WRAPPED, *BUILT_IN])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, pairs, street, tmp_path_factory):
    torch.manual_seed(0)
    if kind in WRAPPED:
        model = vision_uq.wrap_segmenter(getattr(own_networks, kind)(), ["rest", "road"], **WRAPPED[kind])
        model.fit_novelty([photo[:, ::-1] for photo, _ in pairs[:5]])
    else:
        root = tmp_path_factory.mktemp("data")
        training = road_against_the_rest(street, "train")
        for folder, images in zip(("images", "masks"), zip(*training, strict=True), strict=True):
            (root / folder).mkdir()
            for index, image in enumerate(images):
                Image.fromarray(image).save(root / folder / f"{index}.png")
        overrides = [*TINY, "input.short_side=48", "data.classes=[rest,road]"]
        model = vision_uq.load(vision_uq.train("street", root, root / "run", overrides + BUILT_IN[kind]), "cpu")
    model.calibrate(pairs[:10], SegmentationCalibrationSettings(SAMPLES))
    return model


def plain_probabilities(kind, model, photo):
    """(T, C, H, W), from whole passes of the user's module."""
    x = torch.tensor(photo).permute(2, 0, 1)[None] / 255 - torch.tensor([[[0.485]], [[0.456]], [[0.406]]])
    x = x / torch.tensor([[[0.229]], [[0.224]], [[0.225]]])
    if kind == "ensemble":
        logits = torch.stack([plain_loop(member, x, samples=1)[0] for member in model.network])
    elif kind == "heads":
        first, second = copy.deepcopy(model.network).members
        second.frozen = first.frozen
        logits = torch.stack([plain_loop((first, second)[t % 2], x, samples=t + 1)[t] for t in range(SAMPLES)])
    else:
        pick = (lambda output: output["out"]) if kind == "deeplab" else (lambda output: output)
        logits = plain_loop(model.network, x, samples=1 if kind == "no dropout" else SAMPLES, pick=pick)
    logits = torch.nn.functional.interpolate(logits[:, 0], SIZE, mode="bilinear")
    return (torch.cat([1 - logits.sigmoid(), logits.sigmoid()], 1) if kind == "sigmoid" else logits.softmax(1)).numpy()


def test_a_result_is_that_of_a_plain_loop(kind, model, pairs):
    p, result = plain_probabilities(kind, model, pairs[0][0]), model.predict(pairs[0][0], SAMPLES)
    assert result.samples == len(p)
    np.testing.assert_allclose(result.raw_probabilities, p.mean(0), atol=1e-5)
    information = stats.entropy(p.mean(0)) - stats.entropy(p, axis=1).mean(0)
    np.testing.assert_allclose(result.mutual_information, information, atol=1e-5)
    assert (result.variance.max() > 0) == (kind != "no dropout")
    assert result.prediction_set(0.9).any(axis=0).all()


def test_it_is_evaluated_with_the_report(model, pairs, tmp_path):
    metrics = vision_uq.evaluate(model, out=tmp_path, data=pairs[10:], samples=SAMPLES)
    labels = np.ravel([model.predict(photo, SAMPLES).labels for photo, _ in pairs[10:]])
    assert metrics["miou"] == pytest.approx(
        jaccard_score(np.ravel([x for _, x in pairs[10:]]), labels, average="macro")
    )
    assert metrics["prediction_sets"][0]["level"] == 0.9
    assert "Calibrated on 10 frames" in (tmp_path / "report.html").read_text()
    assert len(list((tmp_path / "overlays/labels").iterdir())) == 4


def test_its_file_runs_on_video(kind, model, pairs, tmp_path):
    model.save(tmp_path / "model.safetensors")
    film(tmp_path / "in.avi", [photo for photo, _ in pairs[:2]])
    paths = [f"checkpoint={tmp_path / 'model.safetensors'}", f"input={tmp_path / 'in.avi'}", f"out={tmp_path / 'out'}"]
    module = [f"module=tests.own_networks:{kind}"] if kind in WRAPPED else []
    assert main(["predict", *paths, *module, f"samples={SAMPLES}", "raw=true"]) == 0
    expected = model.predict(pairs[1][0], SAMPLES)
    np.testing.assert_array_equal(
        np.load(tmp_path / "out/raw/in.avi/000001.npz")["probabilities"], expected.probabilities
    )
    assert len([*csv.DictReader((tmp_path / "out/frames.csv").read_text().splitlines())]) == 2


def test_tiles_that_only_touch_are_separate_photos(model, pairs, monkeypatch):
    monkeypatch.setattr("vision_uq.segmentation.inference.engine.DEFAULT_TILE", SIZE)
    photos = [photo for photo, _ in pairs[:2]]
    tiled, apart = model.predict_tiled(np.hstack(photos), SAMPLES, overlap=0), model.predict(photos, SAMPLES)
    np.testing.assert_allclose(tiled.entropy, np.hstack([result.entropy for result in apart]), atol=1e-5)


def assert_same_samples(path, model, photo):
    names = ["probabilities", "mutual_information"]
    outputs = onnxruntime.InferenceSession(path).run(names, {"image": photo[None].copy()})
    for name, found in zip(names, outputs, strict=True):
        np.testing.assert_allclose(found[0], getattr(model.predict(photo, SAMPLES), name), atol=1e-4)


def test_it_exports(model, pairs, tmp_path):
    path, photo = vision_uq.export(model, tmp_path / "model.onnx", SAMPLES, size=SIZE), pairs[0][0]
    assert_same_samples(path, model, photo)
    unknown = model.predict(photo, SAMPLES).unknown
    (found,) = onnxruntime.InferenceSession(path).run(["unknown"], {"image": photo[None].copy()})
    assert abs(found - unknown).mean() < 0.02 * unknown.mean()


@pytest.mark.parametrize("name", [name for name, options in WRAPPED.items() if "size" not in options])
def test_a_network_without_a_size_exports_for_photos_of_any(name, pairs, tmp_path):
    """Novelty and calibration take most of such a trace's time, and test_export.py has a model with both."""
    model = vision_uq.wrap_segmenter(getattr(own_networks, name)(), ["rest", "road"], **WRAPPED[name])
    assert_same_samples(vision_uq.export(model, tmp_path / "model.onnx", SAMPLES), model, pairs[0][0])
