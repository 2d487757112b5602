"""What CVAT, Roboflow, Label Studio and LabelMe write."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from tests.data.making import LABELS, pairs, photo, save, with_palette, write
from vision_uq import DataError, VisionUQWarning, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*gives no splits")
NAMES = ("background", "dent", "rust")
COLOURS = np.array([(0, 0, 0), (250, 50, 83), (61, 245, 61)])


def names_of(data):
    return np.array(data.classes)[data[0].mask].tolist()


def cvat(root, masks, order=(0, 1, 2), names=NAMES):
    pairs(root, masks, "JPEGImages", "SegmentationClass")
    lines = "".join(f"{names[n]}:{','.join(map(str, COLOURS[n]))}::\n" for n in order)
    return write(root / "labelmap.txt", f"# label:color_rgb:parts:actions\n{lines}")


@pytest.mark.parametrize("mode", ["palette", "colour", "indices", "indices in three channels"])
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
@pytest.mark.parametrize("names", [NAMES, ("0", "1", "part 2:b")])
def test_cvat_s_pixels_are_under_their_own_names_though_the_last_class_never_occurs(mode, order, names, tmp_path):
    truth = LABELS % 2
    indices = np.argsort(order)[truth]
    masks = {"palette": with_palette(indices, COLOURS[order]), "colour": COLOURS[truth], "indices": indices}
    cvat(tmp_path, [masks.get(mode, np.dstack([indices] * 3))], order, names)
    data = open_dataset(tmp_path)
    assert (len(data.classes), names_of(data)) == (3, np.array(names)[truth].tolist())


def test_cvat_s_label_map_may_give_no_colours(tmp_path):
    write(cvat(tmp_path, [LABELS]), "background:::\ndent:::\nrust::head,tail:\n")
    assert open_dataset(tmp_path).classes == NAMES


@pytest.mark.parametrize(
    "lists",
    [("Train", "Validation", "Test"), ("default", "valid", "test"), ("train set", "val_2", "Testing")],
)
def test_cvat_s_splits_are_as_listed(lists, tmp_path):
    cvat(tmp_path, [COLOURS[LABELS]] * 4)
    for name, text in zip((*lists, "trainval"), ("3\n0\n", "1\n", "2\n", "0\n1\n3\n"), strict=True):
        write(tmp_path / f"ImageSets/Segmentation/{name}.txt", text)
    found = {frame.name: frame.split for frame in open_dataset(tmp_path, None).frames}
    assert found == {"0": "train", "3": "train", "1": "val", "2": "test"}


def test_cvat_s_default_list_alone_gives_the_frames_and_no_splits(tmp_path):
    cvat(tmp_path, [COLOURS[LABELS]] * 3), write(tmp_path / "ImageSets/Segmentation/default.txt", "0\n2\n")
    with pytest.warns(VisionUQWarning, match="1 frame.* that no split lists"):
        data = open_dataset(tmp_path, None)
    assert (data.made_splits, [frame.name for frame in data.frames]) == (True, ["0", "2"])


def test_roboflow_s_masks_lie_beside_their_photos(tmp_path):
    for index, split in enumerate(["train"] * 3 + ["valid"]):
        photo(tmp_path / split / f"a_mask_{index}_jpg.rf.0a1b.jpg")
        save(tmp_path / split / f"a_mask_{index}_jpg.rf.0a1b_mask.png", LABELS)
        write(tmp_path / split / "_classes.csv", "Pixel Value, Class\n0, background\n1, dent\n2, rust")
    data = open_dataset(tmp_path, None)
    assert ([frame.split for frame in data.frames], data.classes) == (["train"] * 3 + ["val"], NAMES)
    assert np.array_equal(data[3].mask, LABELS) and open_dataset(tmp_path / "valid").classes == NAMES
    write(tmp_path / "valid/_classes.csv", "Pixel Value, Class\n0, background\n1, rust\n")
    with pytest.raises(DataError, match=r"value 1 is 'dent' in .* and 'rust' in"):
        open_dataset(tmp_path)


def coco(path, listed, categories=({"id": 1, "name": "dent"},)):
    """Photo n has a box of n + 1 by 2 pixels."""
    boxes = [[0, 0, n + 1, 0, n + 1, 2, 0, 2] for n in range(len(listed))]
    content = {
        "images": [{"id": n, "file_name": name, "width": 8, "height": 6} for n, name in enumerate(listed)],
        "annotations": [{"image_id": n, "category_id": 1, "segmentation": [box]} for n, box in enumerate(boxes)],
        "categories": list(categories),
    }
    write(path, json.dumps(content))


def test_roboflow_s_project_is_no_class(tmp_path):
    photo(tmp_path / "train/a.jpg")
    categories = [
        {"id": 0, "name": "faults", "supercategory": "none"},
        {"id": 1, "name": "dent", "supercategory": "faults"},
    ]
    coco(tmp_path / "train/_annotations.coco.json", ["a.jpg"], categories)
    assert open_dataset(tmp_path).classes == ("background", "dent")
    assert open_dataset(tmp_path, classes=["background", "faults", "dent"])[0].mask.max() == 2


@pytest.mark.parametrize(
    "listed",
    [
        "..\\..\\studio\\media\\upload\\2\\a b.png",
        "/data/upload/2/5e1f0a2b-a b.png",
        "/data/local-files/?d=parts/a%20b.png",
        "https://example.org/bucket/a%20b.png?signature=x/y",
        "images\\2/A b.png",
    ],
)
def test_label_studio_s_photos_are_found_by_name(listed, tmp_path):
    photo(tmp_path / "images/a b.png"), coco(tmp_path / "result.json", [listed])
    (sample,) = open_dataset(tmp_path)
    assert (sample.name, sample.mask.sum()) == ("a b", 2)


def test_one_name_is_told_apart_by_its_folders_or_refused(tmp_path):
    photo(tmp_path / "images/mon/a.png"), photo(tmp_path / "images/tue/a.png")
    coco(tmp_path / "result.json", ["../up/tue/a.png", "../up/mon/a.png"])
    assert {sample.name: sample.mask.sum() for sample in open_dataset(tmp_path, None)} == {"tue/a": 2, "mon/a": 4}
    coco(tmp_path / "result.json", ["../up/1/a.png"])
    with pytest.raises(DataError, match=r"could be .*mon.* or .*tue"):
        open_dataset(tmp_path)
    (tmp_path / "images/tue/a.png").unlink(), coco(tmp_path / "result.json", ["../up/1/a.png", "../up/2/a.png"])
    with pytest.raises(DataError, match="could be either"):
        open_dataset(tmp_path)


def labelme(path, shapes, image="a.jpg"):
    listed = [dict(zip(("label", "shape_type", "points", "mask"), shape, strict=False)) for shape in shapes]
    write(
        path, json.dumps({"shapes": listed, "imagePath": image, "imageData": None, "imageWidth": 8, "imageHeight": 6})
    )


@pytest.mark.parametrize(
    ("photo_at", "shapes_at", "written"),
    [("a.png", "a.json", "C:\\old\\name.png"), ("train/images/b.jpg", "train/labels/a.json", "..\\images\\b.jpg")],
)
def test_labelme_s_shapes_become_a_mask_with_later_ones_on_top(photo_at, shapes_at, written, tmp_path):
    Image.fromarray(np.array([[0, 1]], np.uint8)).save(patch := io.BytesIO(), "png")
    shapes = [
        ("rust", "polygon", [[0, 0], [4, 0], [4, 2], [0, 2]]),
        ("dent", "rectangle", [[5, 3], [3, 2]]),
        ("_background_", "rectangle", [[0, 0], [0, 1]]),
        ("__ignore__", "rectangle", [[7, 0], [7, 5]]),
        ("dent", "mask", [[0, 5], [1, 5]], base64.b64encode(patch.getvalue()).decode()),
    ]
    photo(tmp_path / photo_at), labelme(tmp_path / shapes_at, shapes, written)
    expected = np.zeros((6, 8))
    expected[:3, :5], expected[2:4, 3:6], expected[:2, 0], expected[:, 7], expected[5, 1] = 2, 1, 0, 255, 1
    data = open_dataset(tmp_path)
    assert (data.format, data.classes, data[0].mask.tolist()) == ("labelme", NAMES, expected.tolist())


def test_labelme_s_classes_follow_a_list_and_photos_without_shapes_are_counted(tmp_path):
    photo(tmp_path / "a.jpg"), photo(tmp_path / "b.jpg")
    labelme(tmp_path / "a.json", [("dent", "circle", [[4, 3], [4, 1]])])
    write(tmp_path / "labels.txt", "__ignore__\n_background_\nrust\ndent\n")
    with pytest.warns(VisionUQWarning, match=r"1 frame\(s\) that have no JSON file.*b.jpg"):
        data = open_dataset(tmp_path)
    assert (data.classes, data[0].mask[3].tolist()) == (("background", "rust", "dent"), [0, 0, 2, 2, 2, 2, 2, 0])
    labelme(tmp_path / "b.json", [("Dent", "polygon", [[0, 0], [1, 1]])])
    with pytest.raises(DataError, match=r"b.json has the label 'Dent', which .*labels.txt lacks"):
        open_dataset(tmp_path)
    with pytest.raises(DataError, match=r"b.json, shapes\[0\].*polygon of 2 point"):
        list(open_dataset(tmp_path, None, classes=["sound", "dent", "Dent"]))


@pytest.mark.parametrize(
    ("name", "text", "cure"),
    [
        ("annotations.xml", "<annotations>\n<version>1.1</version>", "CVAT.*Segmentation mask"),
        ("project-1.json", '[{"annotations": [{"result": [{"type": "polygonlabels"}]}]}]', "Label Studio.*COCO"),
        ("task-1-annotation-1-by-1-tag-dent-0.png", "", "Label Studio.*COCO"),
    ],
)
def test_an_export_that_is_not_read_names_one_that_is(name, text, cure, tmp_path):
    photo(tmp_path / "images/a.jpg"), write(tmp_path / name, text)
    with pytest.raises(DataError, match=f"{name} .*{cure}"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("header", [",name,r,g,b\n", ""])
def test_a_colour_table_may_be_as_pandas_saves_it(header, tmp_path):
    rows = [f"{f'{n},' * bool(header)}{NAMES[n]},{','.join(map(str, 1.0 * COLOURS[n]))}\n" for n in range(3)]
    table = write(pairs(tmp_path, [COLOURS[LABELS]]) / "class_dict.csv", header + "".join(rows))
    assert names_of(open_dataset(tmp_path)) == np.array(NAMES)[LABELS].tolist()
    write(table, table.read_text().replace("50.0,83", "50.5,83"))
    with pytest.raises(DataError, match=r"class_dict.csv, line \d"):
        open_dataset(tmp_path)


def coco_shape(root, segmentation, box=None, name="dent"):
    """The classes and the mask of a photo of 64x48 with one annotation."""
    save(root / "a.png", np.zeros((48, 64)))
    content = {
        "images": [{"id": 0, "file_name": "a.png", "width": 64, "height": 48}],
        "annotations": [{"image_id": 0, "category_id": 1, "segmentation": segmentation, "bbox": box}],
        "categories": [{"id": 0, "name": name}, {"id": 1, "name": "dent"}],
    }
    write(root / "result.json", json.dumps(content))
    data = open_dataset(root)
    return data.classes, data[0].mask


@pytest.mark.parametrize(
    "segmentation",
    [
        [4, 4, 24, 4, 24, 14, 4, 14],
        [[4, 4], [24, 4], [24, 14], [4, 14]],
        [[[4, 4], [24, 4], [24, 14], [4, 14]]],
        [[4, 4, 24, 4, 24, 14, 4, 14], [40, 40, 41, 41]],
        [[4, 4, 24, 14]],
        [[24, 4, 4, 14]],
        [24, 14, 4, 4],
    ],
)
def test_coco_s_rectangle_is_drawn_however_a_converter_wrote_it(segmentation, tmp_path):
    expected = np.zeros((48, 64))
    expected[4:14, 4:24] = 1
    assert np.array_equal(coco_shape(tmp_path, segmentation, [4, 4, 20, 10])[1], expected)


@pytest.mark.parametrize(("x", "box"), [(30, [20, 10, 20, 20]), (5, [0, 10, 15, 20])])
def test_coco_s_two_points_are_a_circle_if_the_box_says_so(x, box, tmp_path):
    rows, columns = np.mgrid[:48, :64] + 0.5
    distance = np.hypot(columns - x, rows - 20)
    mask = coco_shape(tmp_path, [[x, 20, x + 6, 28]], box)[1]
    assert mask[distance < 9.7].all() and not mask[distance > 10.3].any()


@pytest.mark.parametrize(
    ("segmentation", "box"),
    [([[4, 4, 24, 14]], None), ([[4, 4, 20, 10]], [4, 4, 20, 10]), ([[4, 4, 24, 4]], [4, 4, 20, 0]), ([[4, 4]], None)],
)
def test_coco_s_two_points_are_otherwise_refused(segmentation, box, tmp_path):
    with pytest.raises(DataError, match=r"annotations\[0\]: its polygon has \d point.*Draw it as a polygon"):
        coco_shape(tmp_path, segmentation, box)


@pytest.mark.parametrize("name", ["_background_", "__background__", "Background", "__ignore__"])
def test_coco_s_background_is_no_second_class(name, tmp_path):
    classes, mask = coco_shape(tmp_path, [[4, 4, 24, 4, 24, 14]], name=name)
    assert (classes, np.unique(mask).tolist()) == (("background", "dent"), [0, 1])
