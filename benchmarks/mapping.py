"""Mapping a posed scene as if it had no poses.

python -m benchmarks.mapping film --scene DIR --out DIR     its training frames as walk.mp4, and three positions
python -m benchmarks.mapping score --scene DIR --out DIR    the map in that folder against the scene's poses
python -m benchmarks.mapping extend --scene DIR --out DIR   map half of its training frames, and add the rest unposed

--poses FILE.csv, with the columns image,x,y,z,qw,qx,qy,qz, takes the place of the scene's own poses.
--every N makes score use only every Nth test frame, and extend every Nth frame of the scene.
"""

import argparse
import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

import vision_uq
from benchmarks.anchoring import describe
from vision_uq.data.videos import writing_video
from vision_uq.geometry.rigid import rigid_motion
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.evaluation.metrics import PoseErrors
from vision_uq.relocalisation.mapping.records import PosedCamera
from vision_uq.relocalisation.mapping.tables import write_poses
from vision_uq.runtime.files import write_csv
from vision_uq.runtime.progress import track


def with_poses(scene, table):
    poses = {}
    with table.open() as file:
        for row in csv.DictReader(file):
            numbers = [float(row[key]) for key in ("x", "y", "z", "qx", "qy", "qz", "qw")]
            poses[scene.root / row["image"]] = rigid_motion(numbers[:3], numbers[3:])
    return scene.with_frames(replace(frame, camera_to_world=poses[frame.image_path]) for frame in scene.frames)


def film(frames, out):
    with writing_video(out / "walk.mp4", 30) as append:
        for sample in track(frames, "Filming"):
            append(sample.image)
    # As a user would: three places that are far apart.
    centres = frames.poses[:, :3, 3]
    chosen = [np.linalg.norm(centres - centres.mean(axis=0), axis=1).argmax()]
    chosen.append(np.linalg.norm(centres - centres[chosen[0]], axis=1).argmax())
    chosen.append(np.linalg.norm(np.cross(*(centres - centres[x] for x in chosen)), axis=1).argmax())
    write_csv(out / "positions.csv", ({"image": x, **dict(zip("xyz", centres[x], strict=True))} for x in chosen))


def score(scene, out, every):
    mapped, training = vision_uq.open_dataset(out), scene.split("train")
    by_name = {frame.image_path.name: frame for frame in scene.frames}
    names = [frame.image_path for frame in mapped.frames]
    truth = np.array([(by_name.get(x.name) or training.frames[int(x.stem)]).camera_to_world for x in names])
    similarity = Similarity.between(mapped.poses[:, :3, 3], truth[:, :3, 3])
    misses = PoseErrors.between(similarity.poses(mapped.poses), truth).position
    width = np.ptp(truth[:, :3, 3], axis=0).max()
    print(f"{len(truth)} cameras miss by a median of {np.median(misses):.3f} m and at most {misses.max():.3f} m.")
    print(f"That is {np.median(misses) / width:.2%} and {misses.max() / width:.2%} of the scene's width.")
    print(f"{(misses < 0.005 * width).sum()} are within 0.5% of it.")
    if names[0].name in by_name:  # the test photos are in the map
        return
    model, test = vision_uq.load(out / "model.safetensors"), scene.split("test")
    test = test.with_frames(test.frames[::every])
    results = [model.predict(sample.image) for sample in track(test, "Localising")]
    describe("Test frames, with no alignment", model, results, test.poses)


def extend(scene, out):
    training, middle = scene.split("train"), len(scene.frames) // 2
    first_half = set(sorted(frame.name for frame in scene.frames)[:middle])
    (out / "posed/images").mkdir(parents=True)
    (out / "unposed").mkdir()
    posed = {}
    for number, frame in enumerate(training.frames):
        name = f"{number:06d}{frame.image_path.suffix}"
        shutil.copyfile(frame.image_path, out / ("posed/images" if frame.name in first_half else "unposed") / name)
        if frame.name in first_half:
            posed[name] = PosedCamera(frame.camera_to_world, training[number].camera)
    write_poses(out / "posed/poses.csv", posed, scene.units)
    before = vision_uq.train("geometric", out / "posed", out / "half")
    after = vision_uq.extend_map(before, out / "unposed", out / "model.safetensors")
    test = scene.split("test")
    first = np.array([frame.name in first_half for frame in test.frames])
    model = vision_uq.load(after)
    results = np.array([model.predict(sample.image) for sample in track(test, "Localising")])
    for half, own in {"The posed half": first, "The added half": ~first}.items():
        describe(half, model, results[own], test.poses[own])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=("film", "score", "extend"))
    parser.add_argument("--scene", required=True)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--poses", type=Path)
    parser.add_argument("--every", type=int, default=1)
    arguments = parser.parse_args()
    scene = vision_uq.open_dataset(arguments.scene, None)
    if arguments.poses:
        scene = with_poses(scene, arguments.poses)
    if arguments.step == "film":
        film(scene.split("train"), arguments.out)
    elif arguments.step == "score":
        score(scene, arguments.out, arguments.every)
    else:
        extend(scene.with_frames(scene.frames[:: arguments.every]), arguments.out)


if __name__ == "__main__":
    main()
