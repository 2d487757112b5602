import csv

import numpy as np
import onnxruntime
import pytest

import vision_uq
from tests.data.making import save
from tests.own_networks import tiny
from vision_uq.cli.main import main
from vision_uq.segmentation.maps import MAPS
from vision_uq.segmentation.maps.kinds import ProbabilityMap, SampledMap


@pytest.fixture
def listed():
    added = [
        ProbabilityMap(name="gini", title="impurity", maximum=lambda _: 1, compute=lambda p: 1 - (p * p).sum(1)),
        SampledMap(name="spread", title="spread", maximum=lambda _: 1, compute=lambda x: x.statistics.variance**0.5),
    ]
    MAPS.extend(added)
    yield
    del MAPS[-len(added) :]


def test_a_listed_map_reaches_results_metrics_overlays_files_and_onnx(listed, tmp_path):
    photo = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    model = vision_uq.wrap_segmenter([tiny(p=0) for _ in range(3)], ["a", "b"], size=(20, 30))
    result = model.predict(photo)
    expected = {"gini": 1 - (result.raw_probabilities**2).sum(0), "spread": np.sqrt(result.variance)}

    model.save(tmp_path / "model.safetensors"), save(tmp_path / "photo.png", photo)
    paths = [
        f"checkpoint={tmp_path / 'model.safetensors'}",
        f"input={tmp_path / 'photo.png'}",
        f"out={tmp_path / 'out'}",
    ]
    assert main(["predict", *paths, "module=tests.own_networks:ensemble", "raw=true", "measure=spread"]) == 0
    (row,) = csv.DictReader((tmp_path / "out/frames.csv").read_text().splitlines())
    session = onnxruntime.InferenceSession(vision_uq.export(model, tmp_path / "model.onnx"))
    metrics = vision_uq.evaluate(model, tmp_path, [(photo, photo[..., 0] > 127)], overrides=["measure=gini"])
    for name, values in expected.items():
        found = [
            getattr(result, name),
            getattr(model.predict_tiled(photo), name),
            np.load(tmp_path / "out/raw/photo.png.npz")[name],
            session.run([name], {"image": photo[None]})[0][0],
        ]
        np.testing.assert_allclose(found, [values] * 4, atol=1e-5)
        assert float(row[f"mean_{name}"]) == pytest.approx(values.mean(), rel=1e-5)
        assert 0 < metrics[f"error_auroc_{name}"] < 1
    assert "error AUROC, by impurity" in (tmp_path / "report.html").read_text()
