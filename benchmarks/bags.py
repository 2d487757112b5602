"""A scene's test runs as a robot would film them, with a mount and noisy odometry: through bags, and with late photos.

python -m benchmarks.bags MODEL --scene DIR --out DIR [--rate 30] [--delay 0.2]
"""

import argparse
from itertools import accumulate
from pathlib import Path

import numpy as np

import vision_uq
from benchmarks.tracking import ODOMETRY_STD, describe, noisy_steps, runs_of
from tests.data.recording import MOUNT, START, pose_of, record_drive
from vision_uq.cli.main import main as command
from vision_uq.data.bags.messages import opened, stamp_of
from vision_uq.geometry.rigid import offset


def through_a_bag(checkpoint, run, bodies, steps, rate, out):
    """The errors and the covariances of the body's poses in the bag that `predict` writes, in the scene's frame."""
    stamps = [START + round(index * 1e9 / rate) for index in range(len(run))]
    in_odom = list(accumulate(steps[1:], np.matmul, initial=np.eye(4)))
    camera = run[0].camera or vision_uq.load(checkpoint).description.camera
    bag = record_drive(out / "drive", stamps, [sample.image for sample in run], camera, in_odom)
    assert command(["predict", f"checkpoint={checkpoint}", f"input={bag}", f"out={out / 'run'}", "track=true"]) == 0
    with opened(out / "run" / "bag") as written:
        messages = list(written.messages("/body/pose"))
        turn = np.eye(4)
        if "/tf_static" in written.topics("tf2_msgs/msg/TFMessage"):
            (static,) = written.messages("/tf_static")
            turn = pose_of(static.transforms[0].transform.translation, static.transforms[0].transform.rotation)
    assert [stamp_of(message) for message in messages] == stamps
    poses = [pose_of(message.pose.pose.position, message.pose.pose.orientation) for message in messages]
    errors = [offset(turn @ body, pose) for body, pose in zip(bodies, poses, strict=True)]
    return errors, [message.pose.covariance.reshape(6, 6) for message in messages]


def with_delay(model, run, bodies, steps, rate, frames_late):
    """The errors and the covariances of the present pose, when each photo comes so many steps after its odometry."""
    tracker = vision_uq.Tracker(model, mount=MOUNT)
    errors, covariances = [], []
    for index, step in enumerate(steps):
        tracker.update(None, index / rate, step, None if step is None else np.diag(ODOMETRY_STD**2))
        if (taken := index - frames_late) >= 0:
            state = tracker.update(run[taken].image, taken / rate)
            errors.append(offset(bodies[index], state.body_to_world))
            covariances.append(state.covariance)
    return errors, covariances


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--scene", required=True)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--rate", type=float, default=30, help="frames a second")
    parser.add_argument("--delay", type=float, default=0.2, help="seconds")
    arguments = parser.parse_args()
    model, runs = vision_uq.load(arguments.model, "cpu"), runs_of(vision_uq.open_dataset(arguments.scene, None))
    frames_late = round(arguments.delay * arguments.rate)
    rng = np.random.default_rng(0)
    scores = {"through a bag": [], "photos on time": [], f"photos {arguments.delay:g} s late": []}
    for number, run in enumerate(runs):
        bodies = [sample.camera_to_world @ np.linalg.inv(MOUNT) for sample in run]
        drive = (run, bodies, noisy_steps(bodies, rng), arguments.rate)
        (out := arguments.out / str(number)).mkdir(parents=True)
        by_bag = through_a_bag(arguments.model, *drive, out)
        # Both are scored on the frames after the first late photo has come.
        on_time = [part[frames_late:] for part in with_delay(model, *drive, 0)]
        for own, found in zip(scores.values(), (by_bag, on_time, with_delay(model, *drive, frames_late)), strict=True):
            own.extend(zip(*found, strict=True))
    for name, own in scores.items():
        describe(name, *zip(*own, strict=True))


if __name__ == "__main__":
    main()
