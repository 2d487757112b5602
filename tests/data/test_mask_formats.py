import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.data import making
from tests.data.making import LABELS, MASK_FORMATS, pairs, photo, save, with_palette, write
from vision_uq import DataError, VisionUQWarning, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
TWO = (LABELS == 1).astype(np.uint8)
RED_ON_BLACK = TWO[..., None] * np.array([255, 0, 0], np.uint8)
MODES = {
    "0/1": Image.fromarray(TWO),
    **{mode: Image.fromarray(255 * TWO).convert(mode) for mode in ("L", "1", "RGB", "RGBA", "LA", "P")},
    "16 bits": Image.fromarray(TWO.astype(np.uint16) * 65535),
    "palette": with_palette(TWO, [(0, 0, 0), (128, 0, 0)]),
    "palette with white first": with_palette(1 - TWO, [(255, 255, 255), (0, 0, 0)]),
    "web palette": Image.fromarray(255 * TWO).convert("RGB").convert("P"),
    "red on black": Image.fromarray(RED_ON_BLACK),
    "painted on a clear layer": Image.fromarray(np.dstack([np.full((6, 8, 3), 255, np.uint8), 255 * TWO])),
}


def masks(root, **options):
    return [sample.mask.tolist() for sample in open_dataset(root, None, **options)]


@pytest.mark.parametrize("classes", [None, ["skin", "mole"]])
@pytest.mark.parametrize("mode", MODES)
def test_a_two_class_mask_gives_the_same_labels_in_every_mode(mode, classes, tmp_path):
    data = open_dataset(pairs(tmp_path, [MODES[mode]]), classes=classes)
    assert (len(data.classes), data[0].mask.tolist()) == (2, TWO.tolist())


def test_modes_can_be_mixed_in_one_folder(tmp_path):
    pairs(tmp_path, [MODES[mode] for mode in ("0/1", "L", "1", "RGB", "RGBA", "palette")])
    with pytest.raises(DataError, match=r"data.binary=true.*data.ignore_index=255"):
        masks(tmp_path)
    assert masks(tmp_path, binary=True) == [TWO.tolist()] * 6


def test_one_bit_masks_mix_with_those_of_0_and_255(tmp_path):
    assert masks(pairs(tmp_path, [MODES["1"], MODES["L"]])) == [TWO.tolist()] * 2


def test_255_is_void_beside_1_or_on_request(tmp_path):
    with_void = np.array([0, 1, 255])[LABELS]
    assert masks(pairs(tmp_path / "a", [with_void, 255 * TWO])) == [with_void.tolist(), (255 * TWO).tolist()]
    assert masks(pairs(tmp_path / "b", [255 * TWO]), ignore_index=255) == [(255 * TWO).tolist()]
    assert masks(pairs(tmp_path / "c", [TWO, np.full((6, 8), 255)]))[1] == [[255] * 8] * 6


def test_a_black_and_white_jpeg_is_cut_at_half_brightness(tmp_path):
    disc = np.hypot(*np.mgrid[-32:32, -32:32]) < 20
    save(tmp_path / "images/a.png", np.zeros((64, 64)))
    save(tmp_path / "masks/a.jpg", 255 * disc)
    with pytest.warns(VisionUQWarning, match="blurred edges"):
        assert np.array_equal(open_dataset(tmp_path)[0].mask, disc)


@pytest.mark.parametrize("shades", [[0, 128, 255], [(0, 0, 0), (0, 200, 0), (200, 0, 0)]])
def test_without_a_table_each_shade_is_a_class(shades, tmp_path):
    with pytest.warns(VisionUQWarning, match="3 shades"):
        assert masks(pairs(tmp_path, [np.array(shades)[LABELS]])) == [LABELS.tolist()]


@pytest.mark.parametrize("make", MASK_FORMATS)
def test_classes_come_from_the_data(make, tmp_path):
    make(tmp_path)
    data = open_dataset(tmp_path)
    assert (data.classes, data[0].mask.tolist()) == (("sky", "open road", "car"), LABELS.tolist())


def test_a_table_s_colours_beside_index_masks_are_for_showing(tmp_path):
    making.colour_csv(tmp_path)
    data = open_dataset(pairs(tmp_path, [LABELS]))
    assert (data.colours[2], data[0].mask.tolist()) == ((255, 0, 0), LABELS.tolist())


def test_a_colour_that_the_table_lacks_is_named(tmp_path):
    table = making.colour_table(tmp_path)
    write(table, table.read_text().replace("255 0 0", "254 0 0"))
    with pytest.raises(DataError, match="#ff0000"):
        masks(tmp_path)


@pytest.mark.parametrize(
    ("photos", "labels"),
    [
        ("images/{}", "labels/{}"),
        ("{}/Images", "{}/Masks"),
        ("{}_images", "{}_masks"),
        ("{}", "{}_labels"),
        ("img_dir/{}/city", "ann_dir/{}/city"),
    ],
)
def test_split_folders(photos, labels, tmp_path):
    for split, mask in (("train", LABELS), ("Validation", 2 - LABELS)):
        pairs(tmp_path, [mask], photos.format(split), labels.format(split))
    assert np.array_equal(open_dataset(tmp_path, "val")[0].mask, 2 - LABELS)
    assert len(open_dataset(tmp_path, "train").classes) == 3


def test_names_pair_across_case_suffix_and_stray_files(tmp_path):
    photo(tmp_path / "images/Café 1.JPG")
    save(tmp_path / "masks/café 1_mask.TIF", LABELS)
    for stray in (".DS_Store", "._x.png", "Thumbs.db", "__MACOSX/y.png"):
        write(tmp_path / "images" / stray, "no photo")
    assert masks(tmp_path) == [LABELS.tolist()]


def test_a_list_with_one_column_names_the_line(tmp_path):
    write(tmp_path / "train.txt", "a.png b.png\nc.png\n")
    with pytest.raises(DataError, match=r"train.txt, line 2: expected a photo and its mask"):
        open_dataset(tmp_path)


def test_voc_keeps_palette_indices_and_follows_its_lists(tmp_path):
    indices = np.array([0, 15, 255])[LABELS]
    mask = with_palette(indices, np.random.default_rng(0).integers(256, size=(256, 3)))
    pairs(tmp_path, [mask, mask], "JPEGImages", "SegmentationClass")
    photo(tmp_path / "JPEGImages/for detection only.jpg")
    for split, name in (("train", 0), ("val", 1)):
        write(tmp_path / f"ImageSets/Segmentation/{split}.txt", f"{name}\n")
    data = open_dataset(tmp_path, "val")
    assert (data.classes[15], [x.name for x in data], data[0].mask.tolist()) == ("person", ["1"], indices.tolist())


def test_cityscapes_ids_become_training_ids(tmp_path):
    photo(tmp_path / "leftImg8bit/val/ulm/ulm_0_leftImg8bit.png")
    save(tmp_path / "gtFine/val/ulm/ulm_0_gtFine_labelIds.png", np.array([7, 26, 4])[LABELS])
    data = open_dataset(tmp_path, "val")
    assert (len(data.classes), data.classes[13]) == (19, "car")
    assert np.array_equal(data[0].mask, np.array([0, 13, 255])[LABELS])
    save(tmp_path / "gtFine/val/ulm/ulm_0_gtFine_labelTrainIds.png", np.array([7, 18, 255])[LABELS])
    assert masks(tmp_path) == [np.array([7, 18, 255])[LABELS].tolist()]


def test_colour_camvid_is_grouped_unless_asked_otherwise(tmp_path):
    table = making.colour_table(tmp_path)
    write(table, "0 0 255 Wall\n128 128 128 LaneMkgsDriv\n255 0 0 Void\n")
    assert masks(tmp_path) == [np.array([1, 3, 255])[LABELS].tolist()]
    assert open_dataset(tmp_path, format="folders").classes == ("Wall", "LaneMkgsDriv")


def test_coco_polygons_and_both_run_length_codes(tmp_path):
    making.coco(tmp_path)
    data, expected = open_dataset(tmp_path), np.zeros((6, 8))
    expected[:3, :4], expected[1, 1], expected[:, 7] = 1, 2, 2
    assert (data.classes, data[0].mask.tolist()) == (("background", "mat", "cat"), expected.tolist())


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("mask_is", ["upright", "stored", "tagged"])
def test_a_mask_agrees_with_its_turned_photo(orientation, mask_is, tmp_path):
    stored = np.random.default_rng(0).integers(3, size=(6, 8), dtype=np.uint8)
    save(tmp_path / "images/a.png", stored, orientation)
    upright = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "images/a.png")))
    save(tmp_path / "masks/a.png", upright if mask_is == "upright" else stored, orientation * (mask_is == "tagged"))
    ambiguous = orientation <= 4 and mask_is != "tagged"
    (sample,) = open_dataset(tmp_path, labels_on=mask_is if ambiguous else None)
    assert sample.mask.tolist() == sample.image[..., 0].tolist() == upright.tolist()
    if ambiguous:
        with pytest.raises(DataError, match=r"data\.labels_on"):
            masks(tmp_path)


def test_too_many_classes_are_refused(tmp_path):
    pairs(tmp_path, [Image.fromarray(np.arange(48, dtype=np.uint16).reshape(6, 8) * 20)])
    with pytest.raises(DataError, match="limit of 255 classes"):
        open_dataset(tmp_path)
    with pytest.raises(DataError, match="2 to 255 classes"):
        open_dataset(tmp_path, classes=[str(n) for n in range(1000)])
