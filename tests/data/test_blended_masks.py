import cv2
import numpy as np
import pytest

from tests.data.making import save, write
from vision_uq import DataError, VisionUQWarning, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
TRUTH = np.zeros((96, 128), np.uint8)
TRUTH[10:40, 12:50] = 1
cv2.circle(TRUTH, (90, 60), 22, 2, -1)
COLOURS = np.array([(0, 0, 0), (250, 50, 83), (61, 245, 61)], np.uint8)
SMOOTHINGS = {
    "blurred": lambda mask: cv2.GaussianBlur(mask, (0, 0), 1.2),
    "blurred widely": lambda mask: cv2.GaussianBlur(mask, (0, 0), 2.5),
    "scaled": lambda mask: cv2.resize(cv2.resize(mask, (85, 64), interpolation=cv2.INTER_AREA), (128, 96)),
    "jpeg": lambda mask: mask,
}


def labels(root, mask, suffix=".png", **options):
    save(root / "images/a.png", np.zeros_like(TRUTH))
    save(root / f"masks/a{suffix}", mask)
    data = open_dataset(root, **options)
    return data.classes, data[0].mask


def assert_is(found, truth):
    """Apart from void, which lies only at edges, and the corners that smoothing rounds."""
    edges = cv2.morphologyEx(truth, cv2.MORPH_GRADIENT, np.ones((13, 13), np.uint8)) > 0
    assert ((found == 255) & ~edges).mean() < 0.002
    assert ((found != truth) & (found != 255)).mean() < 0.005
    assert all((found[truth == label] == label).mean() > 0.55 for label in np.unique(truth))


@pytest.mark.parametrize("how", SMOOTHINGS)
@pytest.mark.parametrize(
    ("shades", "order"),
    [([0, 200, 200], [0, 1, 1]), ([0, 100, 200], [0, 1, 2]), ([0, 128, 255], [0, 1, 2]), (COLOURS, [0, 2, 1])],
)
def test_without_a_table_the_shades_that_fill_areas_are_the_classes(shades, order, how, tmp_path):
    mask = SMOOTHINGS[how](np.array(shades, np.uint8)[TRUTH])
    with pytest.warns(VisionUQWarning, match="blended edges"):
        classes, found = labels(tmp_path, mask, ".jpg" if how == "jpeg" else ".png")
    assert len(classes) == max(order) + 1
    assert_is(found, np.array(order, np.uint8)[TRUTH])


@pytest.mark.parametrize("how", SMOOTHINGS)
@pytest.mark.parametrize(
    ("shades", "table"),
    [
        (COLOURS, "0 0 0 background\n250 50 83 dent\n61 245 61 rust\n"),
        ([0, 100, 200], "0 background\n100 dent\n200 rust\n"),
        ([0, 100, 200], "background\ndent\nrust\n"),
    ],
)
def test_with_a_table_blends_go_to_their_class_or_are_void(shades, table, how, tmp_path):
    write(tmp_path / "classes.txt", table)
    mask = SMOOTHINGS[how](np.array(shades, np.uint8)[TRUTH])
    with pytest.warns(VisionUQWarning, match="blended edges"):
        classes, found = labels(tmp_path, mask, ".jpg" if how == "jpeg" else ".png")
    assert classes == ("background", "dent", "rust")
    assert_is(found, TRUTH)


def test_a_class_that_the_table_lacks_is_no_blend(tmp_path):
    write(tmp_path / "classes.txt", "0 0 0 background\n250 50 83 dent\n")
    with pytest.raises(DataError, match="no class's"):
        labels(tmp_path, SMOOTHINGS["blurred"](COLOURS[TRUTH]))


def test_smoothed_indices_keep_their_void(tmp_path):
    truth = TRUTH.copy()
    truth[60:, :40] = 255
    with pytest.warns(VisionUQWarning, match="blended edges"):
        classes, found = labels(tmp_path, SMOOTHINGS["blurred"](truth))
    assert (len(classes), found[25, 30], found[60, 90], found[80, 20]) == (3, 1, 2, 255)


@pytest.mark.parametrize("is_dark", [False, True])
def test_a_smoothed_thin_line_is_a_class(is_dark, tmp_path):
    line = cv2.line(np.zeros_like(TRUTH), (5, 5), (120, 80), 1, 2) ^ np.uint8(is_dark)
    with pytest.warns(VisionUQWarning, match="blended edges"):
        classes, found = labels(tmp_path, SMOOTHINGS["blurred"](line * np.uint8(200)))
    assert len(classes) == 2 and (found != line).mean() < 0.01


@pytest.mark.filterwarnings("error:.*blended")
@pytest.mark.parametrize("side", [1, 3, 8])
def test_many_small_classes_are_no_blends(side, tmp_path):
    truth = np.zeros_like(TRUTH)
    truth[:side, : 16 * side] = np.arange(1, 17).repeat(side)
    truth[60:] = 255
    classes, found = labels(tmp_path, truth)
    assert len(classes) == 17 and np.array_equal(found, truth)


@pytest.mark.parametrize(
    ("values", "suffix", "doubt"), [([0, 1, 2], ".jpg", "is a JPEG"), ([0, 5, 90], ".png", "91 classes")]
)
def test_indices_that_may_be_none_are_refused(values, suffix, doubt, tmp_path):
    with pytest.raises(DataError, match=doubt):
        labels(tmp_path, np.array(values)[TRUTH], suffix)


@pytest.mark.filterwarnings("ignore:.*blended edges")
@pytest.mark.parametrize("how", ["jpeg", "blurred", "scaled"])
@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize("shades", [[0, 255, 128], [0, 200, 100], [0, 100, 255], COLOURS])
def test_a_thin_class_is_kept_or_refused_until_the_classes_are_listed(shades, width, how, tmp_path):
    truth = TRUTH * (TRUTH == 1)
    truth[61 : 61 + width, 10:120] = 2
    mask = SMOOTHINGS[how](np.array(shades, np.uint8)[truth])
    suffix = ".jpg" if how == "jpeg" else ".png"
    try:
        classes, found = labels(tmp_path, mask, suffix)
    except DataError as error:
        assert "List the classes" in str(error)
        lines = (f"{' '.join(map(str, np.ravel(shade)))} {name}\n" for shade, name in zip(shades, "abc", strict=True))
        write(tmp_path / "classes.txt", "".join(lines))
        classes, found = labels(tmp_path, mask, suffix)
    (thin,) = {0, 1, 2} - {found[0, 0], found[25, 30]}
    assert len(classes) == 3 and (found[truth == 2] == thin).mean() > 0.3
    assert np.isin(found[truth == 2], [thin, 255]).mean() > 0.95
