"""How a relocaliser's file and a query's time grow with the frames that were filmed, and with the size of the place."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import vision_uq
from benchmarks.measuring import hardware, in_new_process, peak_megabytes, print_header, print_row
from benchmarks.rendered import filmed_streets

QUERIES = 20


def measure(experiment: str, folder: Path) -> list[object]:
    """Times are the processor's, summed over its cores."""
    start = time.process_time()
    path = vision_uq.train(experiment, folder, folder / "run", ["input.short_side=112", "device=cpu"])
    training = time.process_time() - start
    model = vision_uq.load(path, "cpu")
    times, errors = [], []
    for sample in vision_uq.open_dataset(folder, "test"):
        start = time.process_time()
        result = model.predict(sample.image)
        times.append(time.process_time() - start)
        errors.append(np.linalg.norm(result.position - sample.camera_to_world[:3, 3]))
    views = len(model.estimator.references.kept)
    return [training, peak_megabytes(), views, path.stat().st_size / 1e6, np.median(times), 100 * np.median(errors)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiment", default="geometric_light")
    parser.add_argument("--frames", type=int, default=40, help="of one street, in the smallest capture")
    parser.add_argument("--factor", type=int, default=10, help="by which the frames, and then the streets, grow")
    options = parser.parse_args()
    print(f"{options.experiment}, rendered frames of 192x144, {hardware()}\n")
    print_header("streets", "frames", "training (s)", "peak MB", "views kept", "file (MB)", "query (s)", "error (cm)")
    for streets, frames in (
        (1, options.frames),
        (1, options.factor * options.frames),
        (options.factor, options.frames),
    ):
        with tempfile.TemporaryDirectory() as name:
            folder = filmed_streets(Path(name), streets, frames, QUERIES).root
            print_row([streets, streets * frames, *in_new_process(measure, options.experiment, folder)])


if __name__ == "__main__":
    main()
