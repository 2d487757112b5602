"""What users hand on holds nothing that identifies them, or their photos."""

import io
import json
import zlib

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, PngImagePlugin
from torch import nn

import vision_uq
from tests.relocalisation import tiny_map
from vision_uq.data.exif import read_exif
from vision_uq.data.images import read_pixels, write_image
from vision_uq.encoders.histograms import histogram_descriptor
from vision_uq.model_file.migrations import relocaliser as migration
from vision_uq.relocalisation.mapping.photo_copies import copy_name, copy_without_tags

TAGS = ExifTags.Base
PIXELS = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)


def tagged(orientation=1):
    exif = Image.Exif()
    exif.update({TAGS.Artist: "secret owner", TAGS.DateTime: "secret time", TAGS.Orientation: orientation})
    exif[ExifTags.IFD.Exif] = {TAGS.FocalLengthIn35mmFilm: 28, TAGS.BodySerialNumber: "secret serial"}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (52.0, 1.0, 2.0), ExifTags.GPS.GPSMapDatum: "secret"}
    return exif.tobytes()


@pytest.mark.parametrize("name", ["a.jpg", "progressive.JPG", "a.png", "a.tif", "a.webp", "a.avif", "png inside.jpg"])
def test_a_copy_has_the_pixels_and_the_focal_length_and_no_other_tag(name, tmp_path):
    (text := PngImagePlugin.PngInfo()).add_text("Author", "secret text")
    options = {"exif": tagged(6), "xmp": b"<secret/>", "comment": "secret comment", "pnginfo": text}
    options |= {"progressive": "progressive" in name, "restart_marker_rows": 1}
    Image.fromarray(PIXELS).save(source := tmp_path / name, "PNG" if "inside" in name else None, **options)
    if name == "a.jpg":  # a phone's preview, after the picture
        Image.fromarray(PIXELS).save(preview := io.BytesIO(), "JPEG", exif=tagged())
        source.write_bytes(source.read_bytes() + preview.getvalue())
    copy_without_tags(source, copy := tmp_path / "copies" / copy_name(name))
    assert b"secret" in source.read_bytes()
    assert b"secret" not in copy.read_bytes()
    with Image.open(copy) as image:
        assert not image.getexif().get_ifd(ExifTags.IFD.GPSInfo)
    np.testing.assert_array_equal(read_pixels(copy), read_pixels(source))
    assert read_pixels(copy).shape == (64, 48, 3)
    assert read_exif(copy).focal == pytest.approx(28 / np.hypot(36, 24))


def test_a_copy_keeps_sixteen_bits(tmp_path):
    write_image(tmp_path / "a.png", deep := PIXELS.astype(np.uint16) * 13)
    copy_without_tags(tmp_path / "a.png", tmp_path / "b.png")
    np.testing.assert_array_equal(read_pixels(tmp_path / "b.png"), deep)


def test_a_map_holds_no_tags_and_no_folder_of_the_user(tmp_path):
    photos = tiny_map.write_photos(tmp_path / "secret folder" / "photos", exif=tagged())
    model = vision_uq.make_map(photos, out := photos.with_name("map"), overrides=tiny_map.OVERRIDES)
    assert len(list((out / "images").iterdir())) == 5
    assert not [path for path in out.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]
    with pytest.raises(vision_uq.DataError, match="already"):  # the copies are the same photos to the model
        vision_uq.extend_map(model, out, tmp_path / "new.safetensors")


def test_a_wrapped_networks_descriptor_says_nothing_of_where_things_are():
    """Two blobs that swap places make a very different picture."""
    first, second = torch.zeros(2, 1, 3, 12, 16)
    first[0, 0, 2:5, 2:6] = second[0, 0, 7:10, 9:13] = 1
    first[0, 2, 7:10, 9:13] = second[0, 2, 2:5, 2:6] = 0.5
    torch.testing.assert_close(histogram_descriptor(first), histogram_descriptor(second))
    assert not torch.allclose(histogram_descriptor(first), histogram_descriptor(torch.rand_like(first)), atol=0.01)


def test_the_thumbnails_of_a_version_2_file_are_not_passed_on(street, tmp_path):
    frames = vision_uq.open_dataset(street / "relocalisation")[::8]
    images = torch.tensor(np.stack([sample.image for sample in frames])).permute(0, 3, 1, 2)
    net = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(12, 7))
    model = vision_uq.wrap_relocaliser(net, (72, 96))
    pixels = F.interpolate(model.description.preprocessing(images), (12, 16), mode="bilinear").flatten(1)
    thumbnails = F.normalize(pixels - pixels.mean(dim=1, keepdim=True), dim=1).half()
    tensors = {"references.descriptors": thumbnails, "references.poses": torch.tensor(frames.poses)}
    tensors |= net.state_dict(prefix="network.")
    header = {
        "format_version": 2, "task": "relocalisation", "units": "metres", "camera": None, "calibration": None,
        "crc32": zlib.crc32(b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))),
        "model": {"architecture": "wrapped", "members": 1, "output": None, "output_is_function": False},
        "preprocessing": {"size": [72, 96], "crop": None, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
        "trained_on": {
            "root": "", "format": "", "frames": 0, "held_out": [], "test_frames": [], "folds": [],
            "record": {"trained": [], "validated": [], "calibrated": [], "holdout": []},
        },
        "scene": {"origin": np.eye(4).tolist(), "radius": 1.0}, "tolerance": None,
    }  # fmt: skip
    safetensors.torch.save_file(tensors, tmp_path / "old.safetensors", {"vision_uq": json.dumps(header)})

    old = vision_uq.load(tmp_path / "old.safetensors", "cpu", module=net)
    assert old.predict(frames[3].image).novelty < 1e-4 < 0.01 < old.predict(PIXELS).novelty
    old.save(tmp_path / "new.safetensors")
    model.record_training(frames)
    stored = safetensors.torch.load_file(tmp_path / "new.safetensors")
    assert thumbnails[0].numpy().tobytes() not in (tmp_path / "new.safetensors").read_bytes()
    expected = model.estimator.references.descriptors
    torch.testing.assert_close(stored["references.descriptors"], expected, atol=1e-3, rtol=0)


def test_error_bars_that_followed_the_thumbnails_novelty_keep_their_size():
    thumbnails = F.normalize(torch.randn(5, 576), dim=1)
    errors = {"by_novelty": True, "slopes": [[0.3, 0.0, 1.0], [0.7, 0.0, 2.0]], "floors": [0.0, -3.0]}
    calibration = {"position": {}, "rotation": {}, "errors": errors, "trust": "as it was", "threshold": None}
    tensors = {"references.descriptors": thumbnails}

    def typical_log_gains():
        descriptors = tensors["references.descriptors"].float()
        novelty = (1 - F.cosine_similarity(descriptors[None], descriptors[:, None], dim=2)).sort().values[:, 1]
        return [intercept + slope * novelty.median().log().item() for intercept, _, slope in errors["slopes"]]

    before = typical_log_gains()
    migration.from_version_2({"model": {"architecture": "wrapped"}, "calibration": calibration}, tensors)
    assert tensors["references.descriptors"].shape == (5, 112)
    assert typical_log_gains() == pytest.approx(before, abs=0.02)
