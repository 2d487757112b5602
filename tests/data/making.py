"""Small inputs, written the way that each format's own tools write them."""

import json

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

ROTATION = Rotation.from_euler("xyz", [20, -50, 110], degrees=True)
CENTRE = np.array([1.5, -2.0, 0.25])
POSE = np.block([[ROTATION.as_matrix(), CENTRE[:, None]], [np.array([[0, 0, 0, 1]])]])
CAMBRIDGE_HEADER = "Visual Landmark Dataset V1\nImageFile, Camera Position [X Y Z W P Q R]\n\n"
LABELS = (np.arange(48).reshape(6, 8) % 3).astype(np.uint8)


def save(path, pixels, orientation=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.asarray(pixels, np.uint8))
    exif = Image.Exif()
    exif[0x0112] = orientation or 1
    image.save(path, **({"exif": exif} if orientation else {}))


def photo(path, orientation=None):
    save(path, np.full((6, 8, 3), (200, 100, 0)), orientation)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def pairs(root, masks, photos="images", labels="masks"):
    for index, mask in enumerate(masks):
        photo(root / photos / f"{index}.jpg")
        save(root / labels / f"{index}.png", mask)
    return root


def with_palette(indices, colours):
    image = Image.fromarray(np.asarray(indices, np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


def spaced(*groups, gap=" "):
    return gap.join(str(float(number)) for group in groups for number in group)


def wxyz(rotation):
    return np.roll(rotation.as_quat(), 1)


# Each of these writes one frame whose pose is POSE, and returns the text file that holds it.


def seven_scenes(root):
    photo(root / "seq-01/frame-000000.color.png")
    write(root / "TrainSplit.txt", "sequence1\n")
    return write(root / "seq-01/frame-000000.pose.txt", "".join(spaced(row) + "\n" for row in POSE))


def cambridge(root):
    photo(root / "seq1/a.png")
    return write(root / "dataset_train.txt", f"{CAMBRIDGE_HEADER}seq1/a.png {spaced(CENTRE, wxyz(ROTATION.inv()))}\n")


def posenet_list(root):
    photo(root / "seq-01/a.jpg")
    return write(root / "chess_train.txt", f"{CAMBRIDGE_HEADER}/seq-01/a.png {spaced(CENTRE, wxyz(ROTATION))}\n")


def colmap(root, orientation=None):
    photo(root / "images/a b.jpg", orientation)
    write(root / "sparse/0/cameras.txt", "# Cameras\n7 OPENCV 8 6 10 11 4.5 2.5 0.1 0.02 0.03 0.04\n")
    write(root / "sparse/0/points3D.txt", "")
    pose = spaced(wxyz(ROTATION.inv()), -ROTATION.inv().apply(CENTRE))
    return write(root / "sparse/0/images.txt", f"# Images\n3 {pose} 7 a b.jpg\n1.5 2.5 -1 3.5 4.5 -1\n")


def nerfstudio(root):
    photo(root / "images/a.png")
    matrix = POSE.copy()
    matrix[:3, 1:3] *= -1
    frames = [{"file_path": "./images/a", "transform_matrix": matrix.tolist(), "fl_y": 11}]
    intrinsics = {
        "w": 8,
        "h": 6,
        "fl_x": 10,
        "fl_y": 99,
        "cx": 4.5,
        "cy": 2.5,
        "k1": 0.1,
        "k2": 0.02,
        "p1": 0.03,
        "p2": 0.04,
    }
    return write(root / "transforms.json", json.dumps({**intrinsics, "frames": frames}, indent=1))


def tum(root):
    photo(root / "rgb/a.png")
    write(root / "rgb.txt", "# timestamp filename\n100.01 rgb/a.png\n")
    rows = f"99.99 0 0 0 0 0 0 1\n100.015 {spaced(CENTRE, ROTATION.as_quat())}\n100.03 0 0 0 0 0 0 1\n"
    return write(root / "groundtruth.txt", "# timestamp tx ty tz qx qy qz qw\n" + rows)


def csv(root):
    photo(root / "images/a.png")
    numbers = spaced(ROTATION.as_quat(), CENTRE, (10, 11, 4, 2), gap=",")
    return write(root / "poses.csv", f"image,qx,qy,qz,qw,x,y,z,fx,fy,cx,cy\na.png,{numbers}\n")


POSE_FORMATS = [seven_scenes, cambridge, posenet_list, colmap, nerfstudio, tum, csv]


# Each of these writes one frame whose mask is LABELS, and returns the text file that describes it.


def class_names(root):
    pairs(root, [LABELS])
    return write(root / "classes.txt", "sky\nopen road\ncar\n")


def class_values(root):
    pairs(root, [np.array([7, 26, 40])[LABELS]])
    return write(root / "classes.txt", "7 sky\n26 open road\n40 car\n")


def colour_table(root):
    pairs(root, [np.array([(0, 0, 255), (128, 128, 128), (255, 0, 0)])[LABELS]])
    return write(root / "label_colors.txt", "0 0 255 sky\n128 128 128 open road\n255 0 0 car\n0 0 0 Void\n")


def colour_csv(root):
    colour_table(root).unlink()
    return write(root / "class_dict.csv", "name,r,g,b\nsky,0,0,255\nopen road,128,128,128\ncar,255,0,0\n")


def segnet_list(root):
    class_names(root)
    return write(root / "train.txt", "/elsewhere/data/images/0.png /elsewhere/data/masks/0.png\n")


MASK_FORMATS = [class_names, class_values, colour_table, colour_csv, segnet_list]


def coco(root):
    """One frame with a polygon, a list of run lengths, and compressed ones."""
    photo(root / "train2017/a.jpg")
    shapes = [
        (90, {"size": [6, 8], "counts": [7, 1, 40]}),
        (3, [[0, 0, 4, 0, 4, 3, 0, 3]]),
        (90, {"size": [6, 8], "counts": "Z16"}),
    ]
    content = {
        "images": [{"id": 5, "file_name": "a.jpg", "width": 8, "height": 6}],
        "annotations": [{"image_id": 5, "category_id": kind, "segmentation": shape} for kind, shape in shapes],
        "categories": [{"id": 90, "name": "cat"}, {"id": 3, "name": "mat"}],
    }
    return write(root / "annotations/instances_train2017.json", json.dumps(content))
