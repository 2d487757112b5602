"""Checks the readers against files that real tools wrote, each against an answer from elsewhere.

SAMPLES holds a folder for each format. Those that come without photos are copied, and given blank ones.
"""

import argparse
import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pycolmap
from PIL import Image
from pycocotools import mask as run_lengths
from scipy.spatial.transform import Rotation

from benchmarks.measuring import print_header, print_row
from vision_uq import open_dataset
from vision_uq.data.images import write_image


def with_blank_photos(folder: Path, into: Path) -> Path:
    copy = shutil.copytree(folder, into / folder.name, copy_function=shutil.copyfile)
    copy.chmod(0o755)
    for listing in list(copy.glob("*.txt")):
        for name in re.findall(r"\S+\.png", listing.read_text()):
            write_image(copy / name.removeprefix("/SegNet/CamVid").lstrip("/"), np.zeros((6, 8), np.uint8))
    return copy


def masks(samples: Path, camvid: Path, scratch: Path) -> Iterator[tuple[str, str, object]]:
    data = open_dataset(samples / "cityscapes", None)
    answer = np.array(Image.open(next(data.root.rglob("*labelTrainIds.png"))))
    yield data.format, "share of pixels equal to labelTrainIds", float((data[0].mask == answer).mean())
    plain = shutil.copytree(data.root, scratch / "cityscapes", ignore=shutil.ignore_patterns("*TrainIds.png"))
    yield data.format, "the same from labelIds alone", float((open_dataset(plain, None)[0].mask == answer).mean())

    data = open_dataset(samples / "voc", None)
    same = [np.array_equal(data.read(frame).mask, Image.open(frame.mask_path)) for frame in data.frames]
    yield data.format, "masks equal to Pillow's indices", f"{sum(same)} of {len(same)}"

    data, same = open_dataset(samples / "coco", None), []
    file = json.loads(next(data.root.glob("*.json")).read_text())
    names, images = (
        {x["id"]: x[key] for x in file[kind]} for kind, key in (("categories", "name"), ("images", "file_name"))
    )
    ours = {frame.image_path.name: data.read(frame).mask for frame in data.frames}
    for x in file["annotations"]:
        inside = ours[images[x["image_id"]]][run_lengths.decode(x["segmentation"]) > 0]
        same.append((inside == data.classes.index(names[x["category_id"]])).all())
    yield data.format, "segments wholly of their class", f"{sum(same)} of {len(same)}"

    data, val = open_dataset(samples / "camvid-colour", None), open_dataset(camvid, "val")
    for sample in data:
        answer = val.read(next(frame for frame in val.frames if frame.name.endswith(sample.name))).mask
        labels = np.array(Image.fromarray(sample.mask).resize(answer.shape[::-1], Image.Resampling.NEAREST))
        yield (
            data.format,
            f"share of {sample.name} as in the SegNet split",
            float((labels.clip(0, 11) == answer).mean()),
        )

    data = open_dataset(with_blank_photos(samples / "segnet-list", scratch), None, "segnet_list")
    same = [a.mask_path.name == b.mask_path.name for a, b in zip(data.frames, val.frames, strict=True)]
    yield data.format, "frames as in CamVid's val", f"{sum(same)} of {len(same)}, {len(data.classes)} classes"


def poses(samples: Path, kitchen: Path, scratch: Path) -> Iterator[tuple[str, str, object]]:
    data = open_dataset(samples / "seven-scenes", None)
    gap = np.abs(data.poses - [np.loadtxt(frame.source) for frame in data.frames]).max()
    yield data.format, f"largest difference from NumPy's reading of {len(data)} matrices", f"{gap:.1e}"

    data = open_dataset(with_blank_photos(samples / "posenet-list", scratch), None)
    answer = open_dataset(kitchen, None)
    gap = np.abs(data.poses - answer.poses[np.argsort([frame.name for frame in answer.frames])]).max()
    yield data.format, f"largest difference from the kitchen's {len(data)} matrices", f"{gap:.1e}"

    data = open_dataset(with_blank_photos(samples / "tum", scratch), None)
    rows = np.loadtxt(data.root / "groundtruth.txt", skiprows=3)
    nearest = rows[[np.abs(rows[:, 0] - float(frame.image_path.stem)).argmin() for frame in data.frames]]
    answer = np.dstack([Rotation.from_quat(nearest[:, 4:]).as_matrix(), nearest[:, 1:4]])
    yield (
        data.format,
        f"largest difference from {len(data)} nearest rows",
        f"{np.abs(data.poses[:, :3] - answer).max():.1e}",
    )

    data, errors = open_dataset(samples / "colmap-text", None), []
    model = pycolmap.Reconstruction(data.root / "reconstruction")
    for frame in data.frames:
        seen = [x for x in model.find_image_with_name(frame.image_path.name).points2D if x.has_point3D()]
        world = np.array([[*model.points3D[x.point3D_id].xyz, 1] for x in seen])
        pixels = world @ np.linalg.inv(frame.camera_to_world)[:3].T @ frame.camera.matrix.T
        errors += np.linalg.norm(pixels[:, :2] / pixels[:, 2:] + 0.5 - [x.xy for x in seen], axis=1).tolist()
    yield data.format, f"mean reprojection error of {len(errors)} observations (pixels)", float(np.mean(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("samples", "camvid", "kitchen"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*gives no splits")
    print_header("format", "check", "found")
    with tempfile.TemporaryDirectory() as scratch:
        for row in (
            *masks(options.samples, options.camvid, Path(scratch)),
            *poses(options.samples, options.kitchen, Path(scratch)),
        ):
            print_row(row)


if __name__ == "__main__":
    main()
