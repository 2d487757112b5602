"""The tracker on a scene's test runs: as they are, with a third of the frames corrupted, across jumps, and live.

python -m benchmarks.tracking MODEL --scene DIR [--rate 30] [--only clean held corrupted jumps speed live]
"""

import argparse
import time
from itertools import pairwise

import cv2
import numpy as np
import torch
from scipy import stats

import vision_uq
from vision_uq.geometry.rigid import moved, offset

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


def noisy_steps(poses, rng):
    """The odometry that leads to each pose. The first has none."""
    steps = (np.linalg.inv(last) @ pose for last, pose in pairwise(poses))
    return [None, *(moved(step, rng.normal(size=6) * ODOMETRY_STD) for step in steps)]


def describe(name, errors, covariances=None):
    errors = np.array(errors)
    position, rotation = np.sqrt(np.square(errors).reshape(-1, 2, 3).sum(axis=2).mean(axis=0))
    line = f"{name:28} RMSE {position:.4f} and {np.degrees(rotation):.2f} degrees"
    for label, part in {"position": slice(3), "rotation": slice(3, 6), "both": slice(6)}.items() if covariances else ():
        own = errors[:, part, None]
        distances = (own * np.linalg.solve(np.array(covariances)[:, part, part], own)).sum(axis=(1, 2))
        line += f", {label} inside 90%: {np.mean(distances < stats.chi2.ppf(0.9, own.shape[1])):.0%}"
    print(line)


def clean(model, runs, rate):
    for name, flow in {"every frame localised": False, "with flow": True}.items():
        states, errors = [], []
        for run in runs:
            tracker = vision_uq.Tracker(model, flow=flow)
            for index, sample in enumerate(run):
                states.append(tracker.update(sample.image, index / rate))
                errors.append(offset(sample.camera_to_world, states[-1].camera_to_world))
        describe(name, errors, [state.covariance for state in states])
        misses = np.linalg.norm(np.reshape(errors, (-1, 2, 3)), axis=2)
        is_wrong = (misses > (model.tolerance[0], np.radians(model.tolerance[1]))).any(axis=1)
        trusted = np.array([state.trusted for state in states])
        keyframes = sum(state.keyframe for state in states)
        print(
            f"  Of {len(states)}: {keyframes} keyframes, {trusted.sum()} trusted, {(trusted & is_wrong).sum()} wrongly."
        )


def corrupted_runs(runs):
    """Each run, with its corrupted photos and its odometry. They are the same at every call."""
    rng = np.random.default_rng(0)
    return [(run, corrupted(run, rng), noisy_steps([x.camera_to_world for x in run], rng)) for run in runs]


def held(model, runs, _):
    """What the tracker is to beat on corrupted runs: the last localised pose at each frame."""
    errors = []
    for run, photos, _ in corrupted_runs(runs):
        pose = None
        for sample, result in zip(run, model.predict(photos), strict=True):
            pose = result.camera_to_world if result.localised or pose is None else pose
            errors.append(offset(sample.camera_to_world, pose))
    describe("last localised pose", errors)


def with_corrupted_frames(model, runs, rate):
    for name, has_odometry in {"tracker": False, "tracker with odometry": True}.items():
        errors, covariances = [], []
        for run, photos, steps in corrupted_runs(runs):
            tracker = vision_uq.Tracker(model)
            for index, (sample, photo, step) in enumerate(zip(run, photos, steps, strict=True)):
                odometry = (step, np.diag(ODOMETRY_STD**2)) if has_odometry and index else ()
                state = tracker.update(photo, index / rate, *odometry)
                errors.append(offset(sample.camera_to_world, state.camera_to_world))
                covariances.append(state.covariance)
        describe(name, errors, covariances)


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


def speed(model, runs, rate):
    """CPU time. Each run begins a new track, and every fifth of its frames is also given to `predict`."""
    model.predict(runs[0][0].image)
    predicting, tracking, following = [], [], []
    for run in runs:
        tracker = vision_uq.Tracker(model)
        for index, sample in enumerate(run):
            start = time.process_time()
            state = tracker.update(sample.image, index / rate)
            tracking.append(time.process_time() - start)
            if not state.keyframe:
                following.append(tracking[-1])
        for sample in run[::5]:
            start = time.process_time()
            model.predict(sample.image)
            predicting.append(time.process_time() - start)
    for name, seconds in {"predict": predicting, "tracker": tracking, "between keyframes": following}.items():
        print(f"{name}: {1000 * np.mean(seconds):.1f} ms a frame")
    print(f"The tracker takes 1/{np.mean(predicting) / np.mean(tracking):.1f} of predict's time.")


def live(model, runs, rate):
    """Frames come at the camera's rate by the wall clock. Hold the process to one core, as with `taskset -c 0`."""
    model.predict(runs[0][0].image)
    seconds, errors, covariances, waits = [], [], [], []
    for run in runs:
        tracker = vision_uq.Tracker(model, live=True)
        states = []
        begin = time.perf_counter()
        for index, sample in enumerate(run):
            time.sleep(max(0, begin + index / rate - time.perf_counter()))
            start = time.perf_counter()
            states.append(tracker.update(sample.image, index / rate))
            seconds.append(time.perf_counter() - start)
        waits.append(sum(not state.tracking for state in states))
        errors += [offset(x.camera_to_world, y.camera_to_world) for x, y in zip(run, states, strict=True) if y.trusted]
        covariances += [state.covariance for state in states if state.trusted]
        time.sleep(1)  # until its last keyframe is done
    median, slow, slowest = 1000 * np.quantile(seconds, [0.5, 0.99, 1])
    print(f"update: {median:.1f} ms, 99% under {slow:.1f}, at most {slowest:.1f}. Frames before a first pose: {waits}")
    describe(f"live, {len(errors)} of {len(seconds)} trusted", errors, covariances)


PARTS = {"clean": clean, "held": held, "corrupted": with_corrupted_frames, "jumps": jumps, "speed": speed, "live": live}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--scene", required=True)
    parser.add_argument("--rate", type=float, default=30, help="frames a second")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    model, runs = vision_uq.load(arguments.model, "cpu"), runs_of(vision_uq.open_dataset(arguments.scene, None))
    for name in arguments.only:
        PARTS[name](model, runs, arguments.rate)


if __name__ == "__main__":
    main()
