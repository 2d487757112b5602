"""Whether a tracker is trusted and wrong when something happens to the picture that is no move of the camera.

python -m benchmarks.disturbances MODEL --scene DIR --other PHOTO [--rate 30]
"""

import argparse

import cv2
import numpy as np

import vision_uq
from benchmarks.measuring import print_header, print_row
from benchmarks.tracking import runs_of
from vision_uq.geometry.rigid import offset

UNDISTURBED_FRAMES = 3
DISTURBED_FRAMES = 12


def warped(photo, matrix=((1, 0), (0, 1)), shift=0.0):
    """About the middle of the picture. The `shift` is a share of its width."""
    size = np.array(photo.shape[1::-1])
    centre = (size - 1) / 2
    return cv2.warpAffine(
        photo, np.c_[matrix, centre - np.array(matrix) @ centre + (shift * size[0], 0)], size.tolist()
    )


def covered(photo, thing, share):
    """By a thing that slides in from the left, and goes on sliding once it fills the view."""
    edge = round(share * photo.shape[1])
    return np.concatenate([np.roll(thing, edge, axis=1)[:, :edge], photo[:, edge:]], axis=1)


# From a photo, one of another place, and how far the disturbance has come, from 0 to 1.
DISTURBANCES = {
    "A thing slides across the view": lambda photo, other, done: covered(photo, other, 1.5 * done),
    "A fade to another place": lambda photo, other, done: cv2.addWeighted(photo, 1 - done, other, done, 0),
    "The light fades": lambda photo, _, done: (photo * (1 - done)).astype(np.uint8),
    "A slow zoom, to 24%": lambda photo, _, done: warped(photo, (1 + 0.24 * done) * np.eye(2)),
    "A sudden zoom of 15%": lambda photo, _, done: warped(photo, 1.15 * np.eye(2)),
    "A slow shear, to 12%": lambda photo, _, done: warped(photo, [[1, 0.12 * done], [0, 1]]),
    "The whole picture slides, by 20%": lambda photo, _, done: warped(photo, shift=0.2 * done),
    "The picture is mirrored": lambda photo, _, done: cv2.flip(photo, 1),
}


def report(model, runs, other, rate):
    limits = (model.tolerance[0], np.radians(model.tolerance[1]))
    print_header("Disturbance", "Frames", "Trusted", "Trusted and wrong", "Worst trusted")
    for name, disturb in DISTURBANCES.items():
        misses = []
        for run in runs:
            tracker = vision_uq.Tracker(model)
            thing = cv2.resize(other, run[0].image.shape[1::-1])
            for index, sample in enumerate(run[: UNDISTURBED_FRAMES + DISTURBED_FRAMES]):
                done = (index + 1 - UNDISTURBED_FRAMES) / DISTURBED_FRAMES
                state = tracker.update(disturb(sample.image, thing, done) if done > 0 else sample.image, index / rate)
                if done > 0 and state.trusted:
                    misses.append(
                        np.linalg.norm(offset(sample.camera_to_world, state.camera_to_world).reshape(2, 3), axis=1)
                    )
        misses = np.reshape(misses, (-1, 2))
        length, angle = misses.max(axis=0, initial=0)
        wrong = int((misses > limits).any(axis=1).sum())
        print_row([name, DISTURBED_FRAMES * len(runs), len(misses), wrong, f"{length:.2f}, {np.degrees(angle):.1f}°"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--scene", required=True)
    parser.add_argument("--other", required=True, help="a photo of another place")
    parser.add_argument("--rate", type=float, default=30, help="frames a second")
    parser.add_argument("--runs", type=int, help="only the first so many test runs")
    arguments = parser.parse_args()
    model, runs = vision_uq.load(arguments.model), runs_of(vision_uq.open_dataset(arguments.scene, None))
    report(model, runs[: arguments.runs], model.read_photo(arguments.other), arguments.rate)


if __name__ == "__main__":
    main()
