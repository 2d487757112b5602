"""Time and peak memory of training a relocaliser, and of a query, as the rendered scene gets more frames."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import vision_uq
from benchmarks.measuring import hardware, in_new_process, peak_megabytes, print_header, print_row, seconds
from benchmarks.rendered import random_views

QUERIES = 20


def train(experiment: str, folder: Path) -> tuple[float, float, float]:
    training = partial(vision_uq.train, experiment, folder, folder, ["input.short_side=112", "device=cpu"])
    return seconds(training), peak_megabytes(), (folder / "model.safetensors").stat().st_size / 1e6


def query(folder: Path) -> tuple[float, float]:
    model, frames = vision_uq.load(folder / "model.safetensors", "cpu"), vision_uq.open_dataset(folder, "test")
    return median(seconds(partial(model.predict, sample.image)) for sample in frames), peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiment", default="geometric")
    parser.add_argument("--frames", nargs="+", type=int, default=[200, 2000])
    options = parser.parse_args()
    print(f"{options.experiment}, rendered frames of 192x144, {hardware()}\n")
    print_header("frames", "training (s)", "its peak MB", "model file MB", "query (s)", "its peak MB")
    for count in options.frames:
        with tempfile.TemporaryDirectory() as name:
            folder = random_views(Path(name), count, QUERIES, seed=0).root
            print_row([count, *in_new_process(train, options.experiment, folder), *in_new_process(query, folder)])


if __name__ == "__main__":
    main()
