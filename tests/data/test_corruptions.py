import numpy as np
import pytest
from scipy import ndimage

from vision_uq.data.corruptions import blur, darken, occlude


@pytest.mark.parametrize("share", [0.1, 0.7, 1.0])
def test_occlusion_covers_its_share_and_spares_the_original(share):
    image, other = np.zeros((120, 160, 3), np.uint8), np.ones((30, 30, 3), np.uint8)
    assert occlude(image, share, other, np.random.default_rng(0)).mean() == pytest.approx(share, abs=0.01)
    assert not image.any()


def test_blur_is_a_gaussian_scaled_to_the_short_side():
    image = np.random.default_rng(0).integers(256, size=(100, 150, 3), dtype=np.uint8)
    expected = ndimage.gaussian_filter(image.astype(float), (2, 2, 0), mode="mirror")
    assert np.abs(blur(image, 2) - expected).max() < 2


def test_darkness_halves_and_adds_noise():
    dark = darken(np.full((100, 100, 3), 200, np.uint8), 2, np.random.default_rng(0))
    assert (dark.mean(), dark.std()) == pytest.approx((50, 2), abs=0.1)
