"""Masks whose values are not what they seem: palettes of their own, and numbers of objects."""

import cv2
import numpy as np
import pytest

from tests.data.making import LABELS, pairs, save, with_palette, write
from vision_uq import DataError, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits", "ignore:.*has no colour table")
COLOURS = np.array([(0, 0, 0), (0, 255, 0), (255, 0, 0)])


def masks(root, **options):
    return np.array([sample.mask for sample in open_dataset(root, None, **options)])


def with_own_palettes(root, colours=COLOURS):
    orders = [np.array(order) for order in ([0, 1, 2], [2, 0, 1], [0, 2, 1])]
    return pairs(root, [with_palette(np.argsort(order)[LABELS], colours[order]) for order in orders])


@pytest.mark.parametrize("table", ["", "0 0 0 sky\n0 255 0 tree\n255 0 0 car\n"])
def test_where_palettes_disagree_each_colour_is_a_class(table, tmp_path):
    if table:
        write(tmp_path / "classes.txt", table)
    np.testing.assert_array_equal(masks(with_own_palettes(tmp_path)), [LABELS] * 3)


@pytest.mark.parametrize(
    ("levels", "table"), [([0, 1, 2], "sky\ntree\ncar\n"), ([7, 26, 40], "7 sky\n26 tree\n40 car")]
)
def test_where_grey_palettes_disagree_the_greys_are_the_values(levels, table, tmp_path):
    write(with_own_palettes(tmp_path, np.c_[levels, levels, levels]) / "classes.txt", table)
    np.testing.assert_array_equal(masks(tmp_path), [LABELS] * 3)


def test_names_alone_cannot_say_which_colour_is_theirs(tmp_path):
    write(with_own_palettes(tmp_path) / "classes.txt", "sky\ntree\ncar\n")
    with pytest.raises(DataError, match="colour table"):
        masks(tmp_path)


def test_palettes_that_agree_where_they_are_used_give_indices(tmp_path):
    pairs(tmp_path, [with_palette(LABELS, COLOURS[::-1]), with_palette(LABELS % 2, [*COLOURS[:0:-1], (9, 9, 9)])])
    np.testing.assert_array_equal(masks(tmp_path), [LABELS, LABELS % 2])


def discs(root, counts, value_of, colour_of=lambda k: (200, 60, 50), shuffled=True):
    """Photo n has `counts[n]` discs. Its disc k, from 1, has the value `value_of(n, k)`."""
    rng = np.random.default_rng(0)
    truth = []
    for n, count in enumerate(counts):
        photo = rng.integers(90, 110, size=(48, 64, 3), dtype=np.uint8)
        numbered = np.zeros((48, 64), np.uint8)
        for k, cell in enumerate((rng.permutation(12) if shuffled else range(12))[:count], start=1):
            centre = (8 + 16 * int(cell % 4), 8 + 16 * int(cell // 4))
            cv2.circle(numbered, centre, 5, k, -1)
            cv2.circle(photo, centre, 5, colour_of(k), -1)
        save(root / f"images/{n}.png", photo)
        values = np.array([np.multiply(0, value_of(n, 1)), *(value_of(n, k + 1) for k in range(count))])
        (root / "masks").mkdir(exist_ok=True)
        cv2.imwrite(str(root / f"masks/{n}.png"), values.astype("u2" if values.max() > 255 else "u1")[numbered])
        truth.append(numbered)
    return np.array(truth)


@pytest.mark.parametrize(
    ("counts", "value_of", "shuffled"),
    [
        ([2, 3, 5, 4, 1, 6], lambda n, k: k, True),
        ([2, 3, 5, 4, 1, 6], lambda n, k: k, False),
        ([4] * 6, lambda n, k: k, True),
        ([3] * 6, lambda n, k: 3 * n + k, True),
        ([3] * 6, lambda n, k: 1000 + k, True),
        ([3, 4, 5, 5], lambda n, k: 50 * k, True),
        ([3] * 6, lambda n, k: (40 * n, 80 * k, 9), True),
    ],
)
def test_numbered_objects_are_refused_until_they_are_merged(counts, value_of, shuffled, tmp_path):
    truth = discs(tmp_path, counts, value_of, shuffled=shuffled)
    with pytest.raises(DataError, match=r"its own number.*data.binary=true"):
        open_dataset(tmp_path)
    np.testing.assert_array_equal(masks(tmp_path, binary=True), truth > 0)


def test_the_user_may_say_that_the_numbers_are_classes(tmp_path):
    truth = discs(tmp_path, [2, 3, 4], lambda n, k: k)
    np.testing.assert_array_equal(masks(tmp_path, binary=False), truth)
    np.testing.assert_array_equal(masks(tmp_path, classes=[*"abcde"]), truth)


@pytest.mark.parametrize("options", [{"colour_of": lambda k: (60 * k, 250 - 50 * k, 0)}, {"shuffled": False}])
def test_classes_of_one_region_each_are_told_by_their_looks_or_places(options, tmp_path):
    truth = discs(tmp_path, [4] * 6, lambda n, k: k, **options)
    np.testing.assert_array_equal(masks(tmp_path), truth)


@pytest.mark.parametrize(
    "table",
    [
        "name,value,pixels,note\nsky,0,16,\ntree,1,16,\ncar,2,16,\nTotal,,48,all masks\n",
        "value;name\n0;sky\n1;tree\n2;car\n3;TOTAL\n",
        "sky,0\ntree,1\ncar,2\nSum,3\n",
        "sky\ntree\ncar\nTotal: 3 classes\n",
    ],
)
def test_a_table_s_total_is_no_class(table, tmp_path):
    write(pairs(tmp_path, [LABELS]) / "classes.csv", table)
    assert open_dataset(tmp_path).classes == ("sky", "tree", "car")
