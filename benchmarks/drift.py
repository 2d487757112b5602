"""Whether the drift monitor stays quiet on a model's own test frames, each held for a while, and fires on others."""

import argparse
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.runtime.progress import track

# The standard deviation of the sensor's noise, in grey levels.
NOISE = 3


def filmed(model: Any, root: str, split: str, held: int) -> Iterator[Any]:
    """Each photo `held` times, with new noise each time. One noisy copy gives the novelty of them all."""
    rng = np.random.default_rng(0)
    for sample in track(vision_uq.open_dataset(root, split), "Predicting"):
        noise = rng.normal(0, NOISE, sample.image.shape).round().astype(np.int16)
        copies = [(sample.image + np.roll(noise, 7 * n, axis=1)).clip(0, 255).astype(np.uint8) for n in range(held)]
        novelty = model.predict(copies[0], samples=1).novelty
        yield from (SimpleNamespace(novelty=novelty, image=copy) for copy in copies)


def first_alarms(model: Any, results: Iterable[Any], held: int) -> list[Any]:
    """The photo of the alarm, counted from 1: by default, and where repeats count. It stops at the default's."""
    monitors = [vision_uq.DriftMonitor(model), vision_uq.DriftMonitor(model, count_repeats=True)]
    alarms: dict[int, int] = {}
    for place, result in enumerate(results):
        for index, monitor in enumerate(monitors):
            if monitor.update(result):
                alarms.setdefault(index, place // held + 1)
        if 0 in alarms:
            break
    return [monitors[0].counted, *(alarms.get(index, "none") for index in range(2))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--own", required=True, help="the data set that the model was trained on")
    parser.add_argument("--other", required=True, help="a data set of another place")
    parser.add_argument("--held", type=int, default=30, help="frames for which each photo is held")
    options = parser.parse_args()
    model = vision_uq.load(options.checkpoint)
    print_header("photos", "views counted", "alarm at photo", "with count_repeats")
    for root, split in ((options.other, "all"), (options.own, "test")):
        print_row([root, *first_alarms(model, filmed(model, root, split, options.held), options.held)])


if __name__ == "__main__":
    main()
