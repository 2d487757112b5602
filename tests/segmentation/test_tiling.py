import numpy as np
import pytest
import torch
from scipy import stats

import vision_uq
from vision_uq.segmentation.results import SegmentationBatch
from vision_uq.segmentation.tiling import blend_tiles


def as_batch(raw):
    return SegmentationBatch(None, None, raw, None, raw[:, 0], raw[:, 1], 1)


@pytest.mark.parametrize("overlap", [0, 0.25, 0.75])
@pytest.mark.parametrize("size", [(97, 150), (5, 200), (32, 48), (1, 1)])
def test_for_a_model_of_single_pixels_tiles_change_nothing(size, overlap):
    photo = np.random.default_rng(0).integers(1, 256, (*size, 3), np.uint8)
    maps = blend_tiles(photo, (32, 48), overlap, lambda tile: as_batch(tile / tile.sum(1, keepdim=True)))
    expected = np.moveaxis(photo / photo.sum(-1, keepdims=True), -1, 0)
    np.testing.assert_allclose(maps["raw_probabilities"], expected, atol=1e-6)
    np.testing.assert_allclose([maps["mutual_information"], maps["variance"]], expected[:2], atol=1e-6)
    np.testing.assert_allclose(maps["entropy"], stats.entropy(expected), atol=1e-5)


def test_tiles_that_disagree_fade_into_each_other():
    def steepest(overlap):
        photo = np.zeros((150, 150, 3), np.uint8)
        maps = blend_tiles(photo, (64, 64), overlap, lambda _: as_batch(torch.rand(1, 2, 1, 1).expand(-1, -1, 64, 64)))
        return max(np.abs(np.diff(maps["variance"], axis=axis)).max() for axis in (0, 1))

    assert steepest(0.25) < 0.1 < steepest(0)


def test_one_tile_is_the_ordinary_result(segmenter_file, street):
    model, photo = vision_uq.load(segmenter_file), vision_uq.open_dataset(street / "segmentation")[0].image
    tiled, whole = model.predict_tiled(photo, 4, 1), model.predict(photo, 4, 1)
    assert "probabilities" not in vars(tiled)
    for name in ("labels", "probabilities", "raw_probabilities", "entropy", "mutual_information", "variance"):
        np.testing.assert_allclose(getattr(tiled, name), getattr(whole, name), atol=1e-5)
