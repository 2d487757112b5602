import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.data.making import save
from vision_uq import DataError
from vision_uq.data.images import read_header, read_image

GREY = np.random.default_rng(0).integers(256, size=(16, 24), dtype=np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (GREY, np.dstack([GREY] * 3)),
        (GREY.astype(np.uint16) * 257, np.dstack([GREY] * 3)),
        (COLOUR[..., ::-1].astype(np.uint16) * 257, COLOUR),
        (np.dstack([COLOUR[..., ::-1], np.full_like(GREY, 255)]), COLOUR),
    ],
)
def test_grey_16_bits_and_alpha_become_rgb_bytes(pixels, expected, suffix, tmp_path):
    cv2.imwrite(str(tmp_path / f"a{suffix}"), pixels)
    assert np.array_equal(read_image(tmp_path / f"a{suffix}"), expected)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_photos_are_turned_as_pillow_turns_them(suffix, orientation, tmp_path):
    path = tmp_path / f"a{suffix}"
    save(path, COLOUR, orientation)
    np.testing.assert_allclose(read_image(path), ImageOps.exif_transpose(Image.open(path)), atol=3)
    assert read_header(path) == ((24, 16), orientation)


def test_a_range_that_would_be_misread_is_named(tmp_path):
    cv2.imwrite(str(tmp_path / "dark.png"), GREY.astype(np.uint16) * 4)
    with pytest.raises(DataError, match=r"window=\[0,1023\] for 10 bits"):
        read_image(tmp_path / "dark.png")
    cv2.imwrite(str(tmp_path / "kelvin.tif"), GREY.astype(np.float32))
    with pytest.raises(DataError, match="no known range"):
        read_image(tmp_path / "kelvin.tif")


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_half_a_file_is_an_error(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    save(path, np.tile(COLOUR, (8, 8, 1)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match="damaged"):
        read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side, tmp_path):
    save(tmp_path / "a.png", GREY)
    content = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    (tmp_path / "a.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(DataError, match="over the limit"):
        read_image(tmp_path / "a.png")
