"""A COLMAP model, as text or binary, with its photos in `images/`.

COLMAP keeps R and t from world to camera, at an arbitrary scale, and puts the first pixel's centre at (0.5, 0.5).
Where a model has rigs and frames, COLMAP takes the poses from those and ignores the ones in its list of images.
"""

from functools import partial
from pathlib import Path

import numpy as np

from vision_uq.data.dataset import RELOCALISATION, UNSPLIT, Dataset, Frame
from vision_uq.data.images import subfolders
from vision_uq.data.readers.colmap_files import records
from vision_uq.data.readers.paths import IMAGE_FOLDERS, ImageFinder, child, run_of
from vision_uq.data.readers.poses import UNSCALED, as_camera, as_pose, rotation_from_wxyz
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.text import Line
from vision_uq.geometry.cameras import FISHEYE, PINHOLE, Camera
from vision_uq.runtime.errors import DataError, warn

# Each camera model's parameters. Those past the principal point are in OpenCV's order.
_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
}
_MODEL_FOLDERS = ("colmap", "sparse", "reconstruction", "model", "text")
_POSE_COLUMNS = ("QW", "QX", "QY", "QZ", "TX", "TY", "TZ")
# A rig's number, a sensor's type and the sensor's number.
_Sensor = tuple[str, str, str]


def recognises(root: Path) -> bool:
    return bool(_models(root))


def read(reading: Reading) -> Dataset:
    root = reading.root
    problems = reading.problems
    models = _models(root)
    if not models:
        raise DataError(f"{root} holds no COLMAP model: cameras and images, as .txt or .bin, such as in sparse/0.")
    if len(models) > 1:
        sizes = {model: len(records(model, "images")) for model in models}
        models.sort(key=lambda model: -sizes[model])
        warn(
            f"{root} holds {len(models)} COLMAP models, each in a frame of its own. Only the largest is read: "
            f"{models[0]}, with {sizes[models[0]]} of their {sum(sizes.values())} photos. For another, give its folder."
        )
    model = models[0]
    cameras = dict(problems.each(_camera, records(model, "cameras")))
    sensors = {key: pose for rig in problems.each(_rig, records(model, "rigs")) for key, pose in rig.items()}
    framed = problems.each(partial(_rig_frame, sensors), records(model, "frames"))
    rig_poses = {image: pose for poses in framed for image, pose in poses.items()}
    # Users also name the model's own folder, which lies one or two below that of the photos.
    near = [root, *root.resolve().parents[:2]] if model == root else [root]
    find = ImageFinder(*(child(folder, *IMAGE_FOLDERS) for folder in near), root)

    def frame(line: Line) -> Frame:
        fields = line.text.split(maxsplit=9)
        if len(fields) != 10:
            raise DataError(f"{line}: expected 'ID QW QX QY QZ TX TY TZ CAMERA NAME' separated by spaces.")
        number, *_, camera, image = fields
        if camera not in cameras:
            raise DataError(f"{line}: cameras{line.path.suffix} has no camera {camera[:20]}.")
        if rig_poses and number not in rig_poses:
            raise DataError(
                f"{line}: frames{line.path.suffix} does not list this image, so the files are not of one model. Export "
                "it again, or remove the frames and rigs files if the images file is the right one."
            )
        matrix = rig_poses[number] if rig_poses else _transform(line, fields[1:8])
        rotation = matrix[:3, :3].T
        pose = as_pose(rotation, -rotation @ matrix[:3, 3].copy(), line)
        name = find.name(image)
        return Frame(name, UNSPLIT, find(image), (), pose, run_of(name), camera=cameras[camera], source=str(line))

    images = sorted(records(model, "images"), key=lambda line: line.text.split(maxsplit=9)[-1])
    frames = tuple(problems.each(frame, images))
    return Dataset(root, "colmap", RELOCALISATION, frames, units=UNSCALED, labels_on="stored")


def _models(folder: Path, depth: int = 3) -> list[Path]:
    if any(child(folder, f"images{suffix}") and child(folder, f"cameras{suffix}") for suffix in (".bin", ".txt")):
        return [folder]
    inner = [path for path in subfolders(folder) if path.name.lower().startswith(_MODEL_FOLDERS) or path.name.isdigit()]
    return [model for path in inner for model in _models(path, depth - 1)] if depth else []


def _camera(line: Line) -> tuple[str, Camera | None]:
    """The camera's number, and its intrinsics if its model is supported."""
    fields = line.fields
    if len(fields) < 5 or not fields[0].isdigit():
        raise DataError(f"{line}: expected 'ID MODEL WIDTH HEIGHT PARAMETERS' separated by spaces.")
    model = fields[1].upper()
    width, height, *values = line.numbers(fields[2:])
    if model not in _MODELS:
        warn(f"{line}: {model[:40]} cameras are not supported, so the intrinsics are unknown. Undistort the photos.")
        return fields[0], None
    if len(values) != len(_MODELS[model].split()):
        raise DataError(f"{line}: a {model} camera has a width, a height and then {_MODELS[model]}.")
    fx, fy, cx, cy, *distortion = [values[0], *values] if _MODELS[model].startswith("f ") else values
    distortion += [0.0] * (4 - len(distortion))
    kind = FISHEYE if model.endswith("FISHEYE") else PINHOLE
    return fields[0], as_camera(line, (width, height), (fx, fy, cx - 0.5, cy - 0.5), distortion, kind)


def _transform(line: Line, fields: list[str]) -> np.ndarray:
    """A matrix (4, 4), from a quaternion and a translation."""
    if len(fields) != 7:
        raise DataError(f"{line}: expected a pose, '{' '.join(_POSE_COLUMNS)}' separated by spaces.")
    numbers = line.numbers(fields, _POSE_COLUMNS)
    return np.r_[np.c_[rotation_from_wxyz(numbers[:4], line), numbers[4:]], [[0, 0, 0, 1]]]


def _rig(line: Line) -> dict[_Sensor, np.ndarray]:
    """Each sensor's rig-to-sensor matrix (4, 4), from `RIG COUNT TYPE ID` and then `TYPE ID HAS_POSE [POSE]` each."""
    rig, *fields = line.fields
    sensors = {(rig, fields[1], fields[2]): np.eye(4)} if len(fields) > 2 else {}
    fields = fields[3:]
    while len(fields) > 2:
        kind, number, has_pose, *fields = fields
        if has_pose == "1":
            sensors[rig, kind, number] = _transform(line, fields[:7])
            fields = fields[7:]
    return sensors


def _rig_frame(sensors: dict[_Sensor, np.ndarray], line: Line) -> dict[str, np.ndarray]:
    """Each image's world-to-camera matrix (4, 4), from `FRAME RIG POSE COUNT` and then `TYPE SENSOR IMAGE` each."""
    fields = line.fields
    world_to_rig = _transform(line, fields[2:9])
    poses = {}
    for kind, sensor, image in zip(fields[10::3], fields[11::3], fields[12::3], strict=False):
        if kind == "CAMERA":
            if (fields[1], kind, sensor) not in sensors:
                raise DataError(
                    f"{line}: rigs{line.path.suffix} has no pose for camera {sensor[:20]}. Export it again."
                )
            poses[image] = sensors[fields[1], kind, sensor] @ world_to_rig
    return poses
