"""Captures that mix portraits and landscapes, and strips."""

import math

import numpy as np
import pytest

from tests.data import making
from tests.data.making import POSE, save, write
from vision_uq import Camera, VisionUQWarning, open_dataset
from vision_uq.data.shapes import input_size

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
LANDSCAPE, PORTRAIT = Camera(80, 60, 70, 71, 39.5, 29.5), Camera(60, 80, 71, 70, 29.5, 39.5)
# The pose of a photo that EXIF turns clockwise, if that of its stored pixels is the identity.
TURNED = [[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def capture(root, tagged, first=None):
    """A portrait and then two landscapes, all at the identity. `first` is the portrait's camera in the table."""
    save(root / "0.jpg", np.zeros((60, 80) if tagged else (80, 60)), 6 if tagged else None)
    save(root / "1.jpg", np.zeros((60, 80))), save(root / "2.jpg", np.zeros((60, 80)))
    cells = [f",{x.fx},{x.fy},{x.cx},{x.cy}" if first else "" for x in (first or LANDSCAPE, LANDSCAPE, LANDSCAPE)]
    rows = "".join(f"{n}.jpg,0,0,0,1,0,0,0{cells[n]}\n" for n in range(3))
    write(root / "poses.csv", f"image,x,y,z,qw,qx,qy,qz{',fx,fy,cx,cy' * bool(first)}\n{rows}")
    return root


@pytest.mark.parametrize("given", [LANDSCAPE, PORTRAIT])
@pytest.mark.parametrize("in_table", [False, True])
@pytest.mark.parametrize(("tagged", "labels_on"), [(False, None), (True, None), (True, "upright"), (True, "stored")])
def test_each_photo_keeps_its_shape_and_camera_and_the_commonest_is_typical(
    given, in_table, tagged, labels_on, tmp_path
):
    capture(tmp_path, tagged, given if in_table else None)
    data = open_dataset(tmp_path, None, camera=None if in_table else given, labels_on=labels_on)
    assert [sample.camera for sample in data] == [PORTRAIT, LANDSCAPE, LANDSCAPE]
    assert [sample.image.shape[:2] for sample in data] == [(80, 60), (60, 80), (60, 80)]
    on_stored = labels_on == "stored" or (tagged and not labels_on and given is LANDSCAPE)
    assert np.array_equal(data[0].camera_to_world, TURNED if on_stored else np.eye(4))
    assert (data.typical().name, data.typical().camera) == ("1", LANDSCAPE)


def test_a_given_camera_does_not_change_which_pixels_a_reconstruction_was_made_on(tmp_path):
    making.colmap(tmp_path, orientation=6)
    (sample,) = open_dataset(tmp_path, camera=Camera(6, 8, 9, 9, 2, 3))
    np.testing.assert_allclose(sample.camera_to_world, POSE @ TURNED, atol=1e-12)
    assert sample.camera == Camera(6, 8, 9, 9, 2, 3)


@pytest.mark.parametrize("shape", [(10, 4000), (4000, 10), (1, 10**6), (1000, 20_000)])
def test_a_strip_gets_no_more_pixels_than_a_panorama(shape):
    with pytest.warns(VisionUQWarning, match="strips"):
        size = input_size(shape, 360)
    assert min(size) >= 32 and math.prod(size) <= math.prod(input_size((100, 800), 360)) == 360 * 2880
    assert (size[0] < size[1]) == (shape[0] < shape[1])
