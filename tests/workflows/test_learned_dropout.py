"""The built-in models with `model.learn_dropout`."""

import csv

import numpy as np
import onnxruntime
import pytest

import vision_uq
from tests.conftest import TINY
from vision_uq import ConfigError, LearnedDropout
from vision_uq.core.network import build_network
from vision_uq.encoders.settings import EncoderSettings
from vision_uq.relocalisation.settings import GeometricSettings, PatchVotesSettings, PooledSettings
from vision_uq.segmentation.settings import SegNetBasicSettings

LEARN = "model.learn_dropout=true"


def rates(network):
    return {name: layer.p for name, layer in network.named_modules() if isinstance(layer, LearnedDropout)}


@pytest.fixture(scope="module")
def path(street, tmp_path_factory):
    out = tmp_path_factory.mktemp("learned")
    return vision_uq.train("street", street / "segmentation", out, [*TINY, LEARN, "train.steps=8"])


def test_a_learned_rate_is_logged_and_saved(path):
    model = vision_uq.load(path, "cpu")
    ((name, rate),) = rates(model.network).items()
    assert abs(rate - model.description.model.encoder.dropout) > 0.005
    with (path.parent / "history.csv").open() as file:
        assert float(next(csv.DictReader(file))[f"dropout/{name}"]) == pytest.approx(rate, abs=1e-4)


def test_a_learned_rate_is_exported(path, street, tmp_path):
    model = vision_uq.load(path, "cpu")
    photo = vision_uq.open_dataset(street / "segmentation", "test")[0].image
    exported = onnxruntime.InferenceSession(vision_uq.export(model, tmp_path / "model.onnx", samples=2, seed=0))
    (found,) = exported.run(["raw_probabilities"], {exported.get_inputs()[0].name: photo[None]})
    np.testing.assert_allclose(found[0], model.predict(photo, samples=2, seed=0).raw_probabilities, atol=1e-4)


def test_every_layer_starts_from_its_set_rate():
    segnet = build_network(lambda: SegNetBasicSettings(dropout=0.4).build(2, (32, 32), False), 2, learn_dropout=True)
    assert list(rates(segnet).values()) == pytest.approx([0.4] * 8)
    segnet.load_state_dict(build_network(lambda: SegNetBasicSettings().build(2, (32, 32), False), 2).state_dict())
    assert list(rates(segnet).values()) == pytest.approx([0.4] * 8)  # as when a fixed-rate model is fine-tuned
    encoder = EncoderSettings("small", ["layer2"], dropout_after=["layer1"], dropout=0.3)
    pooled = build_network(lambda: PooledSettings(encoder=encoder).build((32, 32), False), 1, learn_dropout=True)
    assert list(rates(pooled).values()) == pytest.approx([0.3, 0.1])


def test_a_model_whose_training_has_no_dropout_refuses_the_setting():
    with pytest.raises(ConfigError, match="learn_dropout"):
        build_network(lambda: SegNetBasicSettings(dropout=0).build(2, (32, 32), False), 1, learn_dropout=True)
    for settings in (GeometricSettings, PatchVotesSettings):
        with pytest.raises(ConfigError, match="learn_dropout"):
            settings(learn_dropout=True)
