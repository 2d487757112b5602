"""Photos with any number of masks, in the layouts that users have."""

import json

import numpy as np
import pytest

from tests.data.making import save, write
from vision_uq import ConfigError, DataError, VisionUQWarning, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
NAMES = ("background", "dent", "rust")
BOTH = np.zeros((24, 32), np.uint8)
BOTH[2:7, 2:12] = 1
BOTH[13:21, 15:30] = 2
# The masks of three photos: with both classes, with the dent alone, and with the rust alone.
TRUTH = [BOTH, BOTH * (BOTH == 1), BOTH * (BOTH == 2)]
MARKED = [(mask > 0).astype(np.uint8) for mask in TRUTH]
PHOTO = np.random.default_rng(0).integers(256, size=(24, 32, 3))


def lay_out(root, photo, *masks, truth=TRUTH):
    """`{n}` in a path is the photo's number. A mask with `{name}` or `{label}` is saved for each class."""
    for n, mask in enumerate(truth):
        save(root / photo.format(n=n), PHOTO)
        for pattern in masks:
            if "{name}" in pattern or "{label}" in pattern:
                for label in np.unique(mask)[1:]:
                    save(root / pattern.format(n=n, name=NAMES[label], label=label), 255 * (mask == label))
            else:
                save(root / pattern.format(n=n), mask)
    return root


def assert_reads(root, classes, masks, /, **options):
    data = open_dataset(root, "all", **options)
    assert data.classes == classes
    np.testing.assert_array_equal([sample.mask for sample in data], masks)
    return data


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("images/part{n}.png", "masks/{name}/part{n}.png"),
        ("images/{n}.png", "masks/{name}_masks/{n}_mask.png"),
        ("images/part_{n}.png", "masks/part_{n}_{name}.png"),
        ("images/part_{n}.png", "masks/{name}-part_{n}.png"),
        ("images/{n}.png", "masks/{n}/{name}_{label}.png"),
        ("images/train/{n}.png", "masks/train/{name}/{n}.png"),
        ("images/train/{n}.png", "masks/{name}/train/{n}.png"),
        ("train/images/{n}.png", "train/masks/{name}/{n}.png"),
        ("a{n}.jpg", "a{n}_{name}_mask.png"),
    ],
)
def test_a_file_for_each_class(photo, mask, tmp_path):
    assert_reads(lay_out(tmp_path, photo, mask), NAMES, TRUTH)


def test_a_list_orders_the_classes_of_such_files(tmp_path):
    write(lay_out(tmp_path, "images/{n}.png", "masks/{name}/{n}.png") / "classes.txt", "Rust\nDent\ncrack\n")
    assert_reads(tmp_path, ("background", "Rust", "Dent", "crack"), np.array([0, 2, 1])[TRUTH])
    write(tmp_path / "classes.txt", "sound\ncorrosion\nbump\n")
    with pytest.raises(DataError, match="named for dent, rust, but the listed classes are sound, corrosion, bump"):
        open_dataset(tmp_path)
    assert_reads(tmp_path, ("sound", "dent", "rust"), TRUTH, classes=["sound", "dent", "rust"])
    assert_reads(tmp_path, ("background", "foreground"), MARKED, binary=True)


def test_a_folder_may_lack_some_of_the_listed_classes(tmp_path):
    assert_reads(
        lay_out(tmp_path, "images/{n}.png", "masks/{name}/{n}.png", truth=TRUTH[2:]), NAMES, TRUTH[2:], classes=NAMES
    )


def test_a_number_after_the_word_class_is_part_of_the_class(tmp_path):
    lay_out(tmp_path, "images/part{n}.png", "masks/part{n}_class_{label}.png")
    assert_reads(tmp_path, ("background", "class 1", "class 2"), TRUTH)


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        (["masks/{n}/{label}.png"], "could be a mask of 0.png or of 1.png"),
        (["masks/fov/{n}.png", "masks/vessels/{n}.png"], "seems to mark the field of view"),
    ],
)
def test_files_that_may_be_another_photo_s_or_no_label_are_refused(masks, cause, tmp_path):
    with pytest.raises(DataError, match=cause):
        open_dataset(lay_out(tmp_path, "images/{n}.png", *masks, truth=MARKED))


def test_a_small_class_lies_over_a_large_one_but_two_opinions_are_refused(tmp_path):
    save(tmp_path / "images/a.png", PHOTO)
    save(tmp_path / "masks/a_cup.png", 255 * (BOTH == 1))
    save(tmp_path / "masks/a_disc.png", 255 * (BOTH > 0))
    assert_reads(tmp_path, ("background", "cup", "disc"), [BOTH])
    save(tmp_path / "masks/a_cup.png", 255 * (BOTH == 2))
    with pytest.raises(DataError, match="mark mostly the same pixels"):
        open_dataset(tmp_path)


def test_a_pattern_chooses_a_folder_for_each_class(tmp_path):
    lay_out(tmp_path, "images/{n}.png", "{name}_masks/{n}.png")
    with pytest.raises(DataError, match=r"dent_masks.*seem to hold masks.*data.masks"):
        open_dataset(tmp_path)
    assert_reads(tmp_path, NAMES, TRUTH, masks="*_masks")


@pytest.mark.parametrize(
    ("photo", "first", "second"),
    [
        ("images/scan ({n}).png", "masks/scan ({n})_mask.png", "masks/scan ({n})_mask_1.png"),
        ("benign/scan ({n}).png", "benign/scan ({n})_mask.png", "benign/scan ({n})_mask_1.png"),
        ("images/{n}.png", "masks/{n}.png", "masks/{n}_mask2.png"),
    ],
)
def test_a_second_mask_is_merged(photo, first, second, tmp_path):
    lay_out(tmp_path, photo, first, truth=[255 * (mask == 1) for mask in TRUTH])
    for n in (0, 2):
        save(tmp_path / second.format(n=n), 255 * (BOTH == 2))
    assert_reads(tmp_path, ("background", "foreground"), MARKED)


@pytest.mark.parametrize(
    "mask", ["masks/part{n}_{label}.png", "masks/part{n}/{label}.png", "masks/{label}/part{n}.png"]
)
def test_numbered_files_are_objects_or_classes_as_the_user_says(mask, tmp_path):
    with pytest.raises(DataError, match=r"objects or classes.*data.binary=true.*data.binary=false"):
        open_dataset(lay_out(tmp_path, "images/part{n}.png", mask))
    assert_reads(tmp_path, ("background", "foreground"), MARKED, binary=True)
    assert_reads(tmp_path, ("background", "1", "2"), TRUTH, binary=False)


def test_the_mask_of_a_deleted_photo_goes_to_no_other(tmp_path):
    lay_out(tmp_path, "images/part_{n}.png", "masks/part_{n}.png")
    for orphan in ("part_1_2", "part_2_closer", "part_7"):
        save(tmp_path / f"masks/{orphan}.png", np.ones_like(BOTH))
    with pytest.warns(VisionUQWarning, match=r"3 frame\(s\) whose image is missing"):
        assert_reads(tmp_path, ("class 0", "class 1", "class 2"), TRUTH)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("tile_{n}.jpg", "tile_{n}.png"),
        ("train/{n}.JPG", "train/{n}.png"),
        ("blowhole/imgs/{n}.jpg", "blowhole/imgs/{n}.png"),
        ("{n}.tif", "{n}.png"),
        ("{n}_sat.jpg", "{n}_mask.png"),
        ("image_{n}.png", "mask_{n}.png"),
        ("images/cam1_img_{n}.png", "masks/cam1_mask_{n}.png"),
        ("train_images/{n}.png", "masks/{n}.png"),
        ("images/img{n}.png", "masks/mask{n}.png"),
        ("images/{n}_training.png", "masks/{n}_manual1.png"),
    ],
)
def test_one_mask_is_found_beside_its_photo_or_under_a_like_name(photo, mask, tmp_path):
    write(lay_out(tmp_path, photo, mask) / "classes.txt", "\n".join(NAMES))
    assert_reads(tmp_path, NAMES, TRUTH)


def test_a_copy_of_a_photo_is_no_mask(tmp_path):
    with pytest.raises(DataError, match="no masks or poses"):
        open_dataset(lay_out(tmp_path, "{n}.jpg", "{n}.png", truth=[PHOTO[..., 0]] * 3))


@pytest.mark.parametrize(("photos", "splits"), [("test", ["test"] * 3 + ["train"]), ("images", None)])
def test_good_photos_need_no_mask_and_each_other_folder_is_a_class(photos, splits, tmp_path):
    for label in (1, 2):
        save(tmp_path / photos / NAMES[label] / "000.png", PHOTO)
        save(tmp_path / "ground_truth" / NAMES[label] / "000_mask.png", 255 * (label == BOTH))
    save(tmp_path / photos / "good/000.png", PHOTO)
    save(tmp_path / ("train/good/000.png" if splits else "images/good/001.png"), PHOTO)
    data = open_dataset(tmp_path, "all")
    assert data.classes == NAMES and (not splits or [frame.split for frame in data.frames] == splits)
    expected = {"dent": TRUTH[1], "rust": TRUTH[2], "good": 0 * BOTH}
    assert len(data) == 4 and all(np.array_equal(x.mask, expected[x.name.split("/")[-2]]) for x in data)
    save(tmp_path / photos / "dent/001.png", PHOTO)
    with pytest.raises(DataError, match=r"001.png has no mask"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("labels", ["1st_manual", "labels"])
@pytest.mark.parametrize("split", ["training/", ""])
def test_of_two_folders_of_masks_the_user_chooses(labels, split, tmp_path):
    lay_out(
        tmp_path, split + "images/{n}_training.tif", split + labels + "/{n}_manual1.gif", truth=255 * np.array(MARKED)
    )
    disc = np.hypot(*np.mgrid[-12:12, -16:16]) < 14
    for n in range(3):
        save(tmp_path / f"{split}mask/{n}_training_mask.gif", 255 * disc)
    with pytest.raises(DataError, match=f"data.masks={labels}") as refusal:
        open_dataset(tmp_path)
    assert "data.masks=mask" in str(refusal.value)
    assert_reads(tmp_path, ("background", "foreground"), MARKED, masks=labels)
    assert_reads(tmp_path, ("background", "foreground"), [disc] * 3, masks="mask")
    with pytest.raises(ConfigError, match="no folder of masks called manual"):
        open_dataset(tmp_path, masks="manual")


def test_the_choice_holds_for_every_split(tmp_path):
    for split in ("train", "val"):
        lay_out(tmp_path, split + "_images/{n}.png", split + "_masks/{n}.png", truth=[1 + 0 * BOTH])
        lay_out(tmp_path, split + "_images/{n}.png", split + "_manual/{n}.png", truth=MARKED[:1])
    assert_reads(tmp_path, ("background", "foreground"), MARKED[:1] * 2, masks="train_manual")


def test_overlays_beside_the_masks_are_no_second_choice(tmp_path):
    lay_out(tmp_path, "images/{n}.png", "masks/{n}.png")
    assert_reads(lay_out(tmp_path, "overlays/{n}.png"), ("class 0", "class 1", "class 2"), TRUTH)


def test_masks_of_another_kind_among_the_labels_are_refused(tmp_path):
    lay_out(tmp_path, "images/{n}.png", "masks/{n}.png", "masks/{n}_fov.png", truth=255 * np.array(MARKED))
    with pytest.raises(DataError, match=r"_fov.png names a class, but .*.png does not"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("labels", [{"background": 0, "rust": 2, "dent": 1}, dict(enumerate(NAMES))])
def test_nnunet(labels, tmp_path):
    lay_out(tmp_path, "imagesTr/part_00{n}_0000.png", "labelsTr/part_00{n}.png")
    write(tmp_path / "dataset.json", json.dumps({"labels": labels, "file_ending": ".png"}))
    assert assert_reads(tmp_path, NAMES, TRUTH).made_splits
    lay_out(tmp_path, "imagesTs/new_00{n}_0000.png", "labelsTs/new_00{n}.png")
    assert len(open_dataset(tmp_path, "train")) == len(open_dataset(tmp_path, "test")) == 3
    save(tmp_path / "imagesTr/part_000_0001.png", PHOTO)
    with pytest.raises(DataError, match=r"part_000_0001.png is one channel of a photo"):
        open_dataset(tmp_path)


def yolo(root, photo, label):
    polygons = {1: np.array([2, 2, 12, 2, 12, 7, 2, 7]), 2: np.array([15, 13, 30, 13, 30, 21, 15, 21])}
    for n, mask in enumerate([*TRUTH, 0 * BOTH]):
        place = {"n": n, "split": "val" if n > 1 else "train", "odd": "b" if n > 1 else "a"}
        save(root / photo.format(**place), PHOTO)
        lines = [f"{k - 1} {' '.join(map(str, polygons[k] / ([32, 24] * 4)))}\n" for k in np.unique(mask)[1:]]
        if lines:
            write(root / label.format(**place), "".join(lines))
    return root


@pytest.mark.parametrize(
    ("photo", "name", "text"),
    [
        ("images/{split}/{n}.jpg", "parts.yml", "train: images/train\nval: images/val\nnames:\n  0: dent\n  1: rust"),
        ("{split}/images/{n}.jpg", "data.yaml", "train: ../train/images\nval: ../val/images\nnames: [dent, rust]"),
        ("images/{odd}/{n}.jpg", "x.yaml", "train: /elsewhere/images/a\nval: [images/b]\nnames: [dent, rust]"),
        ("images/{split}/{n}.jpg", "classes.txt", "dent\nrust\n"),
        ("images/{split}/{n}.jpg", "labels/classes.txt", "dent\nrust\n"),
    ],
)
def test_yolo(photo, name, text, tmp_path):
    write(yolo(tmp_path, photo, photo.replace("images", "labels").replace("jpg", "txt")) / name, text)
    data = assert_reads(tmp_path, NAMES, [*TRUTH, 0 * BOTH])
    assert (data.format, [frame.split for frame in data.frames]) == ("yolo", ["train", "train", "val", "val"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [("2 0 0 1 0 1 1", "line 1: the list of classes has no number 2"), ("0 2 2 12 2 12 7", "coordinates from 0 to 1")],
)
def test_yolo_s_faults_are_named(line, cause, tmp_path):
    write(yolo(tmp_path, "images/{n}.jpg", "labels/{n}.txt") / "classes.txt", "dent\nrust\n")
    write(tmp_path / "labels/1.txt", line)
    with pytest.raises(DataError, match=cause):
        open_dataset(tmp_path)


def test_a_yolo_split_without_any_labels_is_not_all_background(tmp_path):
    write(yolo(tmp_path, "images/{split}/{n}.jpg", "labels/{split}/{n}.txt") / "classes.txt", "dent\nrust\n")
    save(tmp_path / "images/test/9.jpg", PHOTO)
    with pytest.warns(VisionUQWarning, match="1 frame.* of a split that has no labels"):
        assert len(open_dataset(tmp_path, "all")) == 4


def test_yolo_s_boxes_are_no_masks(tmp_path):
    save(tmp_path / "images/a.jpg", PHOTO)
    write(tmp_path / "labels/a.txt", "0 0.5 0.5 0.2 0.2\n")
    write(tmp_path / "classes.txt", "dent\n")
    with pytest.raises(DataError, match="a box but no polygon"):
        open_dataset(tmp_path)


def with_array(root, array, name="a.npy"):
    save(root / "images/a.png", PHOTO)
    (root / "masks").mkdir()
    with (root / "masks" / name).open("wb") as file:
        np.save(file, array)
    return root


@pytest.mark.parametrize("array", [BOTH, BOTH.astype(">i8")[None], BOTH.astype("f4", order="F")[..., None], BOTH > 0])
def test_a_mask_may_be_a_numpy_file(array, tmp_path):
    assert np.array_equal(open_dataset(with_array(tmp_path, array))[0].mask, array.squeeze())


@pytest.mark.parametrize(
    ("array", "name", "cause"),
    [
        (np.array([{"masks": BOTH}]), "a.npy", "holds Python objects"),
        (np.eye(3, dtype=np.uint8)[BOTH], "a.npy", "has 3 channels"),
        (BOTH / 4, "a.npy", "holds fractions"),
        (BOTH, "a.nii.gz", "a.nii.gz is a NIfTI file"),
        (BOTH, "a.nii", "a.nii is a NIfTI file"),
    ],
)
def test_other_arrays_are_refused(array, name, cause, tmp_path):
    with pytest.raises(DataError, match=cause):
        open_dataset(with_array(tmp_path, array, name))[0]


@pytest.mark.parametrize(
    ("other", "nearest"), [("notes/a.doc", "folders"), ("data.yaml", "yolo"), ("sparse/cameras.txt", "colmap")]
)
def test_a_folder_in_no_layout_is_described(other, nearest, tmp_path):
    write(lay_out(tmp_path, "shots/{n}.jpg") / other, "")
    with pytest.raises(DataError, match=f"3 .jpg in shots/.*The nearest layout is {nearest}, which needs"):
        open_dataset(tmp_path)
