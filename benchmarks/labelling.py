"""CamVid's test mIoU after adding frames to a first few, by `choose_to_label` and at random.

Every model is `camvid` at half size, trained afresh for the same number of steps, and scored with one pass.
"""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.data.dataset import Frame

SHORT = ["input.short_side=180", "train.steps=400", "train.validations=1", "loss.pixels=8192", "calibration.samples=4"]
RANKING_SAMPLES, VAL_EVERY = 16, 25


def trained_on(frames: Iterable[Frame], root: str, seed: int, folder: Path) -> vision_uq.Segmenter:
    for frame in (*frames, *vision_uq.open_dataset(root, "val").frames[::VAL_EVERY]):
        for path in (frame.image_path, frame.mask_path):
            link = folder / "data" / path.parent.name / path.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
    model = vision_uq.load(
        vision_uq.train("camvid", folder / "data", folder, [*SHORT, f"seed={seed}", "data.format=camvid"])
    )
    assert isinstance(model, vision_uq.Segmenter)
    return model


def miou(model: vision_uq.Segmenter, root: str, every: int) -> float:
    frames = vision_uq.open_dataset(root, "test")[::every]
    with tempfile.TemporaryDirectory() as out:
        return vision_uq.evaluate(model, out, frames, samples=1, overrides=["overlays=false"])["single_pass"]["miou"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--start", type=int, default=30)
    parser.add_argument("--add", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--every", type=int, default=2, help="use every nth test frame")
    options = parser.parse_args()
    frames, rows = vision_uq.open_dataset(options.data, "train").frames, []
    print_header("seed", f"{options.start} frames", f"+{options.add} at random", f"+{options.add} by rank")
    for seed in range(options.seeds):
        shuffled = [frames[index] for index in np.random.default_rng(seed).permutation(len(frames))]
        start, pool = shuffled[: options.start], shuffled[options.start :]
        with tempfile.TemporaryDirectory() as folder:
            models = [trained_on(start, options.data, seed, Path(folder, "start"))]
            photos = [frame.image_path for frame in pool]
            chosen = vision_uq.choose_to_label(models[0], photos, options.add, RANKING_SAMPLES)
            for name, added in (("random", pool[: options.add]), ("rank", [pool[index] for index in chosen])):
                models.append(trained_on(start + added, options.data, seed, Path(folder, name)))
        rows.append([miou(model, options.data, options.every) for model in models])
        print_row([seed, *rows[-1]])
    print_row(["mean", *np.mean(rows, axis=0)])


if __name__ == "__main__":
    main()
