"""16-bit, float, many-band and many-page photos, and the newer formats."""

import base64

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from torch import nn

from tests.data.making import LABELS, pairs, photo, save, write
from vision_uq import ConfigError, DataError, VisionUQWarning, open_dataset, wrap_segmenter
from vision_uq.data.images import read_image
from vision_uq.data.intensity import IntensityMapping

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
GREY = np.random.default_rng(0).integers(256, size=(48, 64), dtype=np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
BANDS = np.dstack([COLOUR, GREY[::-1, ::-1], 255 - GREY])
# 64x32, red on the left and blue on the right, and tagged to be turned clockwise. pi-heif cannot write one.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAchtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAAB7AABAAAAAAAAAHUAAgAAAAACYQABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABB2lwcnAAAADmaXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQAqQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29s"
    "cm5jbHgAAQANAAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xhcAAAAEAAAAABAAAAIAAAAAEAAAAAAAAAAv///+AAAAACAAAAEHBpeGkAAAAA"
    "AwgICAAAAAlpcm90AwAAABlpcG1hAAAAAAAAAAEAAQaBAgMFhIYAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAKFtZGF0AAAAcSgBrwngOSMk"
    "v//6Mb//+EaeQ/a5hcF//g8Wff4V/n/+ze9RXZWFbILbD0Opm8R2/qm/EqRhs0lk1uPxAzLY2gjY37MO7eK5BhNXY9wvM5r6IBgHij0hse84jiQ9"
    "+d7o0P4za2n34T+L/A4yy2T7lHcCAAAABkV4aWYAAE1NACoAAAAIAAEBEgADAAAAAQAGAAAAAAAA"
)


def folder(root, *photos, split="", **options):
    (root / split / "images").mkdir(parents=True)
    for index, pixels in enumerate(photos):
        tifffile.imwrite(root / split / f"images/{index}.tif", pixels, **options)
        save(root / split / f"masks/{index}.png", GREY % 3)
    return root


@pytest.mark.parametrize(
    ("dtype", "low", "step"),
    [("u2", 0, 4), (">u2", 29_000, 1), ("i2", -1000, 8), ("u4", 10**9, 3), ("f4", 0, 1 / 255), ("f8", 280, 1e-6)],
)
@pytest.mark.parametrize("planes", [False, True])
def test_any_range_gets_full_contrast_by_one_window_for_the_set(dtype, low, step, planes, tmp_path):
    photos = [(low + step * x.astype(float)).astype(dtype) for x in (COLOUR, COLOUR // 2)]
    photos = [np.moveaxis(x, 2, 0) for x in photos] if planes else photos
    options = {"photometric": "rgb", "planarconfig": "separate" if planes else "contig", "compression": "lzw"}
    bright, dim = open_dataset(folder(tmp_path, *photos, **options), None)
    np.testing.assert_allclose(bright.image, COLOUR, atol=1)
    np.testing.assert_allclose(dim.image, COLOUR // 2, atol=1)


@pytest.mark.parametrize(
    ("suffix", "pixels"), [(".png", GREY), (".png", COLOUR), (".jp2", COLOUR), (".pgm", GREY), (".ppm", COLOUR)]
)
def test_so_do_other_formats_of_16_bits(suffix, pixels, tmp_path):
    save(tmp_path / "masks/a.png", GREY % 3), (tmp_path / "images").mkdir()
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] * (suffix == ".jp2")
    cv2.imwrite(str(tmp_path / f"images/a{suffix}"), np.atleast_3d(pixels)[..., ::-1].astype(np.uint16) * 4, lossless)
    assert np.array_equal(open_dataset(tmp_path)[0].image, np.broadcast_to(np.atleast_3d(pixels), COLOUR.shape))


@pytest.mark.parametrize(
    ("dtype", "mark", "rows", "tag"),
    [("f4", np.nan, 30, None), ("f4", -9999, 30, None), ("u2", 0, 8, None), ("u2", 20_100, 30, "20100")],
)
def test_no_data_is_black_and_a_hot_pixel_white_and_neither_widens_the_window(dtype, mark, rows, tag, tmp_path):
    pixels = (30_000.0 + GREY).astype(dtype)
    pixels[:rows], pixels[-1, -1] = mark, 65_535
    image = open_dataset(folder(tmp_path, pixels, extratags=[(42113, "s", 0, tag)] if tag else []))[0].image[..., 0]
    assert (image[:rows].max(), image[-1, -1]) == (0, 255)
    np.testing.assert_allclose(image[rows:-1], GREY[rows:-1], atol=2)


def test_the_test_split_has_no_say_in_the_window_and_the_user_has(tmp_path):
    folder(tmp_path, GREY.astype(np.uint16), split="train"), folder(tmp_path, GREY + np.uint16(900), split="test")
    with pytest.raises(DataError, match="from 900 to 1155, of which the window from 0 to 255 shows almost none"):
        open_dataset(tmp_path, "test")[0]
    assert np.array_equal(open_dataset(tmp_path, "test", window=(900, 1155))[0].image[..., 0], GREY)
    with pytest.raises(ConfigError, match="have 8 bits"):
        open_dataset(pairs(tmp_path / "plain", [LABELS]), window=(0, 9))
    with pytest.raises(ConfigError, match="low,high"):
        open_dataset(tmp_path, window=(9, 0))


def test_packed_12_bits_have_a_window_in_their_own_units_and_without_one_their_top_8(tmp_path):
    bits = np.pad(np.unpackbits(GREY[..., None], axis=2), [(0, 0), (0, 0), (0, 4)])
    tifffile.imwrite(tmp_path / "a.tif", np.packbits(bits.reshape(48, -1), axis=1), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(64), file.pages[0].tags["BitsPerSample"].overwrite(12)
    for intensity in (IntensityMapping(), IntensityMapping((0, 4095))):
        assert np.array_equal(read_image(tmp_path / "a.tif", intensity)[..., 0], GREY)


def test_the_widest_window_keeps_the_top_8_bits():
    values = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    assert np.array_equal(IntensityMapping((0, 65_535))(values)[..., 0], values >> 8)


@pytest.mark.parametrize("extra", ["unassalpha", "assocalpha", "unspecified"])
def test_a_fourth_channel_leaves_the_colours_as_stored(extra, tmp_path):
    with pytest.warns(VisionUQWarning, match="last of the 4 channels"):
        (sample,) = open_dataset(folder(tmp_path, BANDS[..., :4], photometric="rgb", extrasamples=[extra]))
    assert np.array_equal(sample.image, COLOUR)


@pytest.mark.parametrize(
    ("pixels", "options", "refusal"),
    [
        (BANDS, {"planarconfig": "contig"}, "has 5 channels"),
        (BANDS, {}, "has 5 channels"),
        (np.moveaxis(BANDS, 2, 0), {"planarconfig": "separate"}, "has 5 channels"),
        (np.moveaxis(BANDS, 2, 0), {"imagej": True, "metadata": {"axes": "CYX"}}, "has 5 channels"),
        (np.moveaxis(BANDS, 2, 0), {}, "stack of 5 pages"),
    ],
)
def test_more_bands_are_refused_until_they_are_chosen(pixels, options, refusal, tmp_path):
    folder(tmp_path, pixels, photometric="minisblack", **options)
    with pytest.raises(DataError, match=rf"0\.tif .*{refusal}.*data\.bands"):
        open_dataset(tmp_path)[0]
    assert np.array_equal(open_dataset(tmp_path, bands=[4, 0, 3])[0].image, BANDS[..., [4, 0, 3]])
    with pytest.raises(DataError, match="has 5 channel"):
        open_dataset(tmp_path, bands=[5])[0]


@pytest.mark.parametrize("kind", ["images", "masks"])
@pytest.mark.parametrize(
    ("suffix", "mode", "second"),
    [(".tif", "L", (64, 48)), (".tif", "P", (64, 48)), (".tif", "RGB", (40, 9)), (".gif", "L", (64, 48))],
)
def test_a_stack_is_refused_with_the_cure(kind, suffix, mode, second, tmp_path):
    (pairs(tmp_path, [GREY % 3]) / ("images/0.jpg" if kind == "images" else "masks/0.png")).unlink()
    pages = [Image.fromarray(GREY % 3).convert(mode), Image.new(mode, second, 1)]
    pages[0].save(tmp_path / kind / f"0{suffix}", save_all=True, append_images=pages[1:])
    with pytest.raises(DataError, match=rf"0\{suffix} is .*Save each .* as a file of its own"):
        open_dataset(tmp_path)[0]


def test_a_thumbnail_is_no_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(COLOUR), file.write(COLOUR[:5, :9], subfiletype=1)
    assert np.array_equal(read_image(tmp_path / "a.tif"), COLOUR)


@pytest.mark.parametrize("mode", ["1", "P", "CMYK", "LA"])
def test_other_kinds_of_tiff_look_as_pillow_shows_them(mode, tmp_path):
    Image.fromarray(COLOUR).convert(mode).save(tmp_path / "a.tif")
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), Image.open(tmp_path / "a.tif").convert("RGB"), atol=1)


@pytest.mark.parametrize("dtype", ["i8", "f8", "u2", "bool"])
def test_a_mask_may_be_a_tiff_of_any_number_type(dtype, tmp_path):
    (pairs(tmp_path, [LABELS]) / "masks/0.png").unlink()
    tifffile.imwrite(tmp_path / "masks/0.tif", LABELS.astype(dtype))
    assert np.array_equal(open_dataset(tmp_path)[0].mask, LABELS.astype(dtype))


@pytest.mark.parametrize("suffix", [".jfif", ".JPE", ".avif", ".gif"])
def test_other_suffixes_are_read_upright(suffix, tmp_path):
    path, pixels = tmp_path / f"images/a{suffix}", np.kron(COLOUR[:2, :3], np.ones((16, 16, 1)))
    save(path, pixels, None if suffix == ".gif" else 6)
    upright = np.array(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    save(tmp_path / "masks/a.png", np.zeros(upright.shape[:2]))
    assert upright.shape[0] == (32 if suffix == ".gif" else 48)
    np.testing.assert_allclose(open_dataset(tmp_path)[0].image, upright, atol=3)


def test_heic_is_read(tmp_path):
    (tmp_path / "a.HEIC").write_bytes(HEIC)
    image = read_image(tmp_path / "a.HEIC")
    assert image.shape == (64, 32, 3)
    np.testing.assert_allclose(image[[8, 56], 16], [(200, 30, 30), (30, 30, 200)], atol=8)


def test_files_of_other_kinds_among_photos_are_counted(tmp_path):
    (
        photo(pairs(tmp_path, [LABELS]) / "images/0.jpg"),
        write(tmp_path / "images/1.dcm", ""),
        write(tmp_path / "images/2.CR2", ""),
    )
    with pytest.warns(VisionUQWarning, match=r"Passed over 2 file\(s\) \(1 .dcm, 1 .cr2\)"):
        assert len(open_dataset(tmp_path)) == 1


@pytest.mark.parametrize(
    ("offset", "step", "window"), [(0, 16, "0,4095"), (0, 64, "0,16383"), (29_000, 4, "29000,30020")]
)
def test_fewer_bits_than_16_are_refused_without_a_window_however_they_come(offset, step, window, tmp_path):
    pixels = offset + step * GREY.astype(np.uint16)
    pixels[0, 0] = 65_535  # a hot pixel
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    model = wrap_segmenter(nn.Conv2d(3, 3, 1), ["a", "b", "c"])
    for source in (path, pixels, Image.fromarray(pixels)):
        with pytest.raises(DataError, match=rf"window=\[{window}\]"):
            model.predict(source)
    with pytest.raises(DataError, match=rf"window=\[{window}\]"):
        model.calibrate([(path, GREY % 3)])
    model.set_window(tuple(map(int, window.split(","))))
    np.testing.assert_allclose(model.read_photo(path)[1:, :, 0], GREY[1:], atol=1)


@pytest.mark.parametrize("pixels", [GREY * np.uint16(256), GREY // 8 * np.uint16(257)])
def test_photos_that_span_16_bits_or_were_widened_from_8_need_no_window(pixels):
    assert np.array_equal(IntensityMapping()(pixels)[..., 0], pixels >> 8)


def test_a_wrapped_network_keeps_the_window_that_it_is_calibrated_through(tmp_path):
    model, root = wrap_segmenter(nn.Conv2d(3, 3, 1), ["a", "b", "c"]), folder(tmp_path, GREY.astype(np.uint16) * 4)
    with pytest.raises(DataError, match=r"no window.*window=\[0,1023\]"):
        model.calibrate(open_dataset(root))
    model.calibrate(open_dataset(root, window=(0, 1020)))
    assert np.array_equal(model.read_photo(root / "images/0.tif")[..., 0], GREY)
    with pytest.raises(ConfigError, match="input size of 1000000x1000000"):
        wrap_segmenter(nn.Conv2d(3, 3, 1), model.classes, size=(10**6, 10**6))
