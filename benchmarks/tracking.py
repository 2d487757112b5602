"""The tracker on a scene's test runs, a third of whose frames are corrupted.

python -m benchmarks.tracking MODEL --scene DIR [--rate 30]
"""

import argparse
import time
from itertools import pairwise

import numpy as np
from scipy import stats
from scipy.spatial.transform import Rotation

import vision_uq
from vision_uq.geometry.rigid import offset

# The noise of the odometry at each step, on each axis: metres, then radians.
ODOMETRY_STD = np.repeat([0.003, np.radians(0.15)], 3)


def runs_of(frames):
    """The test frames in stretches that follow each other in the capture."""
    places = np.array([place for place, frame in enumerate(frames.frames) if frame.split == "test"])
    names = np.array([frames.frames[place].run for place in places])
    ends = np.flatnonzero((np.diff(places) > 1) | (names[1:] != names[:-1])) + 1
    return [[frames[int(place)] for place in run] for run in np.split(places, ends)]


def corrupted(run, rng):
    """The photos, with a third in stretches that are black, or hidden but for a strip."""
    photos, length = [sample.image.copy() for sample in run], min(8, round(len(run) / 3))
    stretches = round(len(run) / 3 / length)
    for part in np.array_split(np.arange(2, len(run)), stretches):
        start, hidden = rng.choice(part[: len(part) - length + 1]), rng.choice([1, 0.85])
        for photo in photos[start : start + length]:
            photo[:, : round(hidden * photo.shape[1])] = 0
    return photos


def noisy_steps(run, rng):
    steps = [None]
    for last, sample in pairwise(run):
        step, noise = np.linalg.inv(last.camera_to_world) @ sample.camera_to_world, rng.normal(size=6) * ODOMETRY_STD
        step[:3, 3] += noise[:3]
        step[:3, :3] = Rotation.from_rotvec(noise[3:]).as_matrix() @ step[:3, :3]
        steps.append(step)
    return steps


def held(results):
    """The last localised pose at each frame."""
    poses = []
    for result in results:
        poses.append(result.camera_to_world if result.localised or not poses else poses[-1])
    return poses


def describe(name, errors, covariances=None):
    errors = np.array(errors)
    position, rotation = np.sqrt(np.square(errors).reshape(-1, 2, 3).sum(axis=2).mean(axis=0))
    line = f"{name:28} RMSE {position:.4f} and {np.degrees(rotation):.2f} degrees"
    for label, part in {"position": slice(3), "rotation": slice(3, 6), "both": slice(6)}.items() if covariances else ():
        own = errors[:, part, None]
        distances = (own * np.linalg.solve(np.array(covariances)[:, part, part], own)).sum(axis=(1, 2))
        line += f", {label} inside 90%: {np.mean(distances < stats.chi2.ppf(0.9, own.shape[1])):.0%}"
    print(line)


def accuracy(model, runs, rate):
    rng, errors, covariances = np.random.default_rng(0), {}, {}
    for run in runs:
        photos, steps = corrupted(run, rng), noisy_steps(run, rng)
        poses = {"last localised pose": held(model.predict(photos))}
        for name, odometry in {"tracker": [None] * len(run), "tracker with odometry": steps}.items():
            tracker = vision_uq.Tracker(model)
            states = [
                tracker.update(photo, index / rate, step, None if step is None else np.diag(ODOMETRY_STD**2))
                for index, (photo, step) in enumerate(zip(photos, odometry, strict=True))
            ]
            poses[name] = [state.camera_to_world for state in states]
            covariances.setdefault(name, []).extend(state.covariance for state in states)
        for name, own in poses.items():
            errors.setdefault(name, []).extend(offset(x.camera_to_world, y) for x, y in zip(run, own, strict=True))
    for name, own in errors.items():
        describe(name, own, covariances.get(name))


def jumps(model, runs, rate):
    """The camera is carried from the end of each run to the start of the next."""
    needed = []
    for before, after in pairwise(runs):
        tracker = vision_uq.Tracker(model)
        states = [tracker.update(sample.image, index / rate) for index, sample in enumerate([*before[-5:], *after[:8]])]
        misses = [offset(x.camera_to_world, y.camera_to_world) for x, y in zip(after, states[5:], strict=False)]
        near = [np.linalg.norm(x[:3]) < 0.25 and np.linalg.norm(x[3:]) < np.radians(5) for x in misses]
        needed.append(near.index(True) + 1 if any(near) else None)
    print("Frames to recover from each jump:", needed)


def speed(model, run, rate):
    tracker = vision_uq.Tracker(model)
    calls = {"predict": lambda x, _: model.predict(x), "tracker": lambda x, index: tracker.update(x, index / rate)}
    for name, call in calls.items():
        call(run[0].image, 0)
        start = time.perf_counter()
        for index, sample in enumerate(run[1:], start=1):
            call(sample.image, index)
        print(f"{name}: {(time.perf_counter() - start) / (len(run) - 1):.3f} s a frame")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--scene", required=True)
    parser.add_argument("--rate", type=float, default=30, help="frames a second")
    parser.add_argument("--speed", action="store_true", help="only time it")
    arguments = parser.parse_args()
    model, runs = vision_uq.load(arguments.model), runs_of(vision_uq.open_dataset(arguments.scene, None))
    if arguments.speed:
        speed(model, runs[0], arguments.rate)
    else:
        accuracy(model, runs, arguments.rate)
        jumps(model, runs, arguments.rate)


if __name__ == "__main__":
    main()
