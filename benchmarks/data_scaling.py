"""Time and peak memory of opening, checking and evaluating a rendered data set, as it gets more frames."""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

import vision_uq
from benchmarks.measuring import hardware, in_new_process, peak_megabytes, print_header, print_row, seconds
from vision_uq.data.checks import check_frames
from vision_uq.data.readers.reading import Problems
from vision_uq.data.street.writing import write_street

EXPERIMENTS = {"segmentation": "street", "relocalisation": "street_pose"}


def copies(source: Path, count: int, folder: Path) -> Path:
    """`count` frames, in image and mask folders or as 7-Scenes, with no splits and no list of classes."""
    frames = vision_uq.open_dataset(source).frames
    for index in range(count):
        frame, stem = frames[index % len(frames)], f"seq-{index // 50:03d}/frame-{index:06d}"
        names = (
            (f"images/{stem}.png", f"masks/{stem}.png")
            if frame.mask_path
            else (f"{stem}.color.png", f"{stem}.pose.txt")
        )
        for original, name in zip((frame.image_path, frame.source), names, strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, folder / name)
    return folder


def measure(model: Path, root: Path) -> list[float]:
    opening, evaluate = partial(vision_uq.open_dataset, root, None), vision_uq.evaluate
    data = opening()
    times = [seconds(opening), seconds(partial(check_frames, data, Problems()))]
    return [*times, seconds(partial(evaluate, model, root / "out", root, "all", 10)), peak_megabytes()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", nargs="+", type=int, default=[200, 2000])
    options = parser.parse_args()
    print(f"Rendered frames of 96x72, 10 samples, {hardware()}\n")
    print_header("task", "frames", "opening (s)", "checking (s)", "evaluating (s)", "peak MB")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_street(folder, size=(72, 96), frames_a_drive=12)
        for task, experiment in EXPERIMENTS.items():
            overrides = ["train.steps=30", "input.short_side=72", "calibration.samples=10"]
            roots = [copies(folder / task, count, folder / f"{task}{count}") for count in options.frames]
            model = in_new_process(vision_uq.train, experiment, roots[0], folder / experiment, overrides)
            for count, root in zip(options.frames, roots, strict=True):
                print_row([task, count, *in_new_process(measure, model, root)])


if __name__ == "__main__":
    main()
