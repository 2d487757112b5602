from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch import nn
from torch.overrides import TorchFunctionMode

import vision_uq
from tests.own_networks import tiny
from vision_uq.segmentation.inference import engine, estimates
from vision_uq.segmentation.inference.tiling import Tiling
from vision_uq.segmentation.inference.traced_tiling import TracedTiling
from vision_uq.segmentation.settings import SegmentationCalibrationSettings
from vision_uq.settings.values import flatten


def noise(*size):
    return np.random.default_rng(0).integers(1, 256, (*size, 3), np.uint8)


def blended(tiling, tiles, size):
    return estimates.assemble(tiling.blend({"map": tile} for tile in tiles), size)["map"]


@pytest.mark.parametrize("overlap", [0, 0.25, 0.75])
@pytest.mark.parametrize("size", [(97, 150), (5, 200), (32, 48), (1, 1)])
def test_for_a_model_of_single_pixels_tiles_change_nothing(size, overlap):
    photo, plain = noise(*size), {"mean": [0] * 3, "std": [1] * 3}
    result = vision_uq.wrap_segmenter(nn.Identity(), list("rgb"), (32, 48), **plain).predict_tiled(photo, 1, 0, overlap)
    expected = special.softmax(np.moveaxis(photo / 255, -1, 0), axis=0)
    np.testing.assert_allclose(result.raw_probabilities, expected, atol=1e-6)
    np.testing.assert_allclose(result.entropy, stats.entropy(expected), atol=1e-5)


def test_tiles_that_disagree_fade_into_each_other():
    def steepest(overlap):
        tiling = Tiling((150, 150), (64, 64), overlap)
        found = blended(tiling, torch.rand(len(tiling), 1, 1).expand(-1, 64, 64), (150, 150))
        return max(found.diff(dim=axis).abs().max() for axis in (0, 1))

    assert steepest(0.25) < 0.1 < steepest(0)


def test_the_tiling_without_loops_is_the_same_at_every_length():
    for size in ((length, 130 - length) for length in range(1, 130)):
        images, looped, traced = torch.rand(2, 3, *size), Tiling(size, (16, 10)), TracedTiling(size, (16, 10))
        assert torch.equal(traced.cut(images), torch.cat(list(looped.cut(images))))
        tiles = torch.rand(len(looped), 2, 1, 16, 10)
        torch.testing.assert_close(traced.blend(tiles.flatten(0, 1), 2), blended(looped, tiles, size))


def readings(result):
    promises = [
        result.prediction_set(0.6),
        result.abstain(0.4),
        result.recall_mask(1, 0.6),
        result.area_interval(1, 0.6),
    ]
    return [*promises, result.expected_dice, result.labels, *result.maps.values(), result.novelty, result.probabilities]


@pytest.mark.parametrize("kind", ["sized", "tiled"])
def test_results_and_metrics_are_the_same_where_the_probabilities_are_too_many_to_hold(kind, tmp_path, monkeypatch):
    model = vision_uq.wrap_segmenter(tiny(5), list("abcde"), (24, 32))
    preprocessing = replace(model.description.preprocessing, tiled=kind == "tiled")
    model.description = replace(model.description, preprocessing=preprocessing)
    pairs = [(photo, photo[..., 0] % 5) for photo in noise(11, 41, 50)]
    model.fit_novelty([photo for photo, _ in pairs[:3]])
    model.calibrate(pairs[:10], SegmentationCalibrationSettings(3))

    def run():
        metrics = vision_uq.evaluate(model, tmp_path, pairs[10:], samples=3, overrides=["overlays=false"])
        return model.predict(pairs[10][0], 3), flatten(metrics)

    expected, expected_metrics = run()
    monkeypatch.setattr(estimates, "WINDOW_VALUES", 2000)
    monkeypatch.setattr(engine, "MOST_VALUES_KEPT", 2000)
    with Shapes() as made:
        found, metrics = run()
        found.recall_mask(1, 0.6), found.expected_dice
    assert (5, 41, 50) not in made.shapes
    for pair in zip(readings(found), readings(expected), strict=True):
        assert np.isclose(*np.array(pair, float), atol=1e-4, rtol=1e-3).mean() > 0.999
    for key in ("miou", "nll", "ece", "single_pass.brier", "recall_masks.b.recall", "area_intervals.b.median_width"):
        assert metrics[key] == pytest.approx(expected_metrics[key], rel=2e-3), key
    for key, name in (("by_samples", "nll"), ("prediction_sets", "coverage"), ("prediction_sets", "classes_a_pixel")):
        assert [x[name] for x in metrics[key]] == pytest.approx([x[name] for x in expected_metrics[key]], rel=2e-3)


class Shapes(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.shapes = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.shapes.add(tuple(result.shape[-3:]) if isinstance(result, torch.Tensor) else ())
        return result


def test_probabilities_that_are_sampled_again_are_refused_once_the_weights_have_changed(monkeypatch):
    monkeypatch.setattr(engine, "MOST_VALUES_KEPT", 1)
    model = vision_uq.wrap_segmenter(tiny(p=0), ["a", "b"], (24, 32))
    result = model.predict_tiled(noise(30, 40))
    model.network[-1].bias.data[0] += 3
    with pytest.raises(vision_uq.SamplingError, match="Predict again"):
        _ = result.probabilities


def test_a_network_without_a_size_takes_a_huge_photo_in_tiles(monkeypatch):
    monkeypatch.setattr(engine, "DEFAULT_TILE", (24, 32))
    monkeypatch.setattr(engine, "MOST_VALUES_IN_ONE_PASS", 2 * 30 * 40)
    model = vision_uq.wrap_segmenter(tiny(p=0), ["a", "b"])
    photos = noise(30, 40), noise(30, 41)
    assert [np.array_equal(model.predict(x).entropy, model.predict_tiled(x).entropy) for x in photos] == [False, True]


def test_one_tile_is_the_ordinary_result(segmenter_file, street):
    model, photo = vision_uq.load(segmenter_file), vision_uq.open_dataset(street / "segmentation")[0].image
    tiled, whole = model.predict_tiled(photo, 4, 1), model.predict(photo, 4, 1)
    for name in ("labels", "probabilities", "raw_probabilities", "entropy", "mutual_information", "variance"):
        np.testing.assert_allclose(getattr(tiled, name), getattr(whole, name), atol=1e-5)
