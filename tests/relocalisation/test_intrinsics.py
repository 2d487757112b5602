import math

import numpy as np
import pytest
from PIL import ExifTags, Image

from vision_uq import Camera
from vision_uq.data.exif import Exif, read_exif
from vision_uq.relocalisation.intrinsics import choose_intrinsics

KNOWN = Camera(600, 400, 500, 500, 310, 195)
DIAGONAL = math.hypot(600, 400)


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        ({"FocalLengthIn35mmFilm": 36}, 600),
        ({"FocalLength": 18.0, "FocalPlaneXResolution": 1000.0, "FocalPlaneResolutionUnit": 3}, 1800),
        ({"FocalLength": 25.4, "FocalPlaneXResolution": 5000.0, "ExifImageWidth": 6000, "ExifImageHeight": 4000}, 500),
        ({"FocalLength": 4.2, "FocalLengthIn35mmFilm": 0}, None),
    ],
)
def test_exif_gives_the_focal_length_in_pixels(tags, focal, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    Image.new("RGB", (600, 400)).save(path := tmp_path / "photo.jpg", exif=exif)
    with Image.open(path) as image:
        assert read_exif(path) == read_exif(image) == Exif(focal and pytest.approx(focal / DIAGONAL))
    assert read_exif(np.zeros((4, 4, 3))) == Exif()


def test_the_argument_wins_over_exif_and_exif_over_the_model():
    given, zoomed = Camera.centred(600, 400, 900), Exif(700 / DIAGONAL)
    assert choose_intrinsics(600, 400, given, zoomed, KNOWN).camera == given
    assert choose_intrinsics(600, 400, None, zoomed, KNOWN).camera.fx == pytest.approx(700)
    assert choose_intrinsics(300, 200, None, Exif(), KNOWN).camera == KNOWN
    # The same lens, which the model knows more exactly than EXIF does.
    assert choose_intrinsics(600, 400, None, Exif(510 / DIAGONAL), KNOWN).camera == KNOWN


def test_a_portrait_is_the_same_camera_turned_and_another_shape_a_guess():
    turned, untold = (choose_intrinsics(400, 600, None, Exif(orientation=x), KNOWN) for x in (6, 1))
    assert (turned.camera, turned.axis_std) == (Camera(400, 600, 500, 500, 204, 310), 0)
    assert (untold.guessed, untold.axis_std) == (False, pytest.approx(math.hypot(10.5, 4.5) / 500))
    assert choose_intrinsics(400, 400, None, Exif(), KNOWN).guessed
    assert not choose_intrinsics(400, 400, None, Exif(1.0), KNOWN).guessed


@pytest.mark.parametrize("focal", [None, 500 / DIAGONAL])
def test_a_digital_zoom_gives_both_cameras_that_it_may_mean(focal):
    found = choose_intrinsics(600, 400, None, Exif(focal, digital_zoom=2), KNOWN)
    assert [camera.fx for camera in found.cameras] == [1000, 500]
    assert found.focal_std == pytest.approx(math.log(2))
