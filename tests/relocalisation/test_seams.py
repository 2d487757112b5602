"""A new extractor, matcher or estimator is one file, `toys`, and one line."""

import numpy as np
import pytest
import torch

import vision_uq
from tests.relocalisation import tiny_map, toys
from vision_uq import ConfigError, ModelFileError
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.features.registry import EXTRACTORS, MATCHERS
from vision_uq.relocalisation.settings import POSE_MODELS


def test_a_new_extractor_and_matcher_make_a_map_and_answer_queries_from_its_file(monkeypatch, tmp_path):
    monkeypatch.setitem(EXTRACTORS, "corners", toys.CornerPatches)
    monkeypatch.setitem(MATCHERS, "ratio_test", toys.RatioTest)
    # Nothing may fall back on the built-in ones.
    monkeypatch.setattr("cv2.SIFT", None)
    monkeypatch.delattr(MATCHERS["mutual_nearest"], "match")

    photos = tiny_map.write_photos(tmp_path / "photos")
    overrides = [*tiny_map.OVERRIDES, "model.extractor=corners", "model.matcher=ratio_test"]
    path = vision_uq.make_map(photos, tmp_path / "map", overrides=overrides)
    poses, truth = vision_uq.open_dataset(path.parent).poses, np.array(tiny_map.POSES)
    to_world = Similarity.between_poses(poses, truth)
    model = vision_uq.load(path, "cpu")
    result = model.predict(photos / "2.jpg")
    assert (result.localised, model.estimator.map.descriptors.shape[1]) == (True, 81)
    np.testing.assert_allclose(to_world.points(result.position), truth[2, :3, 3], atol=0.1)

    monkeypatch.delitem(EXTRACTORS, "corners")
    with pytest.raises(ModelFileError, match=r"model\.extractor 'corners'"):
        vision_uq.load(path, "cpu")


def test_an_unknown_extractor_is_named_before_any_work(tmp_path):
    with pytest.raises(ConfigError, match=r"'surf'\. Choose from: sift"):
        vision_uq.make_map(tmp_path / "walk.mp4", tmp_path / "map", overrides=["model.extractor=surf"])


def test_a_new_estimator_is_trained_saved_loaded_evaluated_and_tracked(monkeypatch, street, tmp_path):
    monkeypatch.setitem(POSE_MODELS, "neighbours", toys.NeighboursSettings)

    encoder = ["model.pretrained=false", "model.encoder.name=small", "model.encoder.outputs=[layer1]"]
    overrides = ["model=neighbours", "model.count=4", *encoder, "input.short_side=48", "device=cpu"]
    path = vision_uq.train("geometric", street / "relocalisation", tmp_path / "run", overrides)
    model, frames = vision_uq.load(path, "cpu"), vision_uq.open_dataset(street / "relocalisation")
    result = model.predict(frames[5].image)
    descriptors = model.estimator.references.descriptors.float()
    nearest = torch.cosine_similarity(descriptors, descriptors[5:6]).argsort()[-4:]
    np.testing.assert_allclose(result.position, frames.poses[nearest, :3, 3].mean(axis=0))
    assert result.samples == 4
    assert 0 < result.position_radius(0.9) < np.inf
    assert vision_uq.Tracker(model).update(frames[5].image).used
    assert vision_uq.evaluate(path, tmp_path / "test")["localised"] == 1
    with pytest.raises(ConfigError, match="neighbours model cannot be exported"):
        vision_uq.export(path, out=tmp_path / "model.onnx")
