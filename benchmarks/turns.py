"""The tracker on the video that a map was made from, against the map's own poses.

python -m benchmarks.turns MAP_DIR VIDEO [--every 1 2] [--model FILE]
"""

import argparse
from pathlib import Path

import numpy as np

import vision_uq
from vision_uq.data.videos import Video
from vision_uq.relocalisation.evaluation.metrics import PoseErrors

DEGREES = 5


def report(model, video, mapped, every):
    """Track every so-many-th frame. `mapped` has the map's poses by frame number."""
    tracker = vision_uq.Tracker(model)
    states = {n: tracker.update(image, time) for n, (time, image) in enumerate(Video(video)) if n % every == 0}
    scored = [n for n in states if n in mapped]
    truth = np.array([mapped[n] for n in scored])
    errors = PoseErrors.between(np.array([states[n].camera_to_world for n in scored]), truth, True).rotation
    by_photo = np.array([states[n].result.trusted for n in scored])
    by_track = np.array([states[n].trusted for n in scored])
    keyframes = sum(state.keyframe for state in states.values())
    print(f"Every {every}: {len(states)} frames, {keyframes} of them keyframes, and {len(scored)} in the map.")
    for name, trusted in (("photo", by_photo), ("track", by_track)):
        print(
            f"  The {name} is trusted in {trusted.sum()}. The track is within {DEGREES} degrees in "
            f"{(errors[trusted] < DEGREES).sum()} of those, and at most {errors[trusted].max(initial=0):.1f} off."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("map", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("--every", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--model", type=Path, help="instead of the model in MAP_DIR")
    arguments = parser.parse_args()
    model = vision_uq.load(arguments.model or arguments.map / "model.safetensors")
    mapped = {int(x.image_path.stem): x.camera_to_world for x in vision_uq.open_dataset(arguments.map).frames}
    for every in arguments.every:
        report(model, arguments.video, mapped, every)


if __name__ == "__main__":
    main()
