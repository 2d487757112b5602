"""Whether 90% radii hold where their assumption does: calibration and test frames are independent rendered views.

Every draw renders new frames, calibrates each model on some, and counts how many of the others its radii cover.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import vision_uq
from benchmarks.measuring import print_header, print_row
from benchmarks.rendered import random_views
from vision_uq.data.dataset import Dataset
from vision_uq.relocalisation.evaluation.record import PARTS, PoseRecord
from vision_uq.runtime.progress import track


def coverage(model: vision_uq.Relocaliser, data: Dataset) -> list[float]:
    """The shares inside the position radius, inside the rotation radius, and localised. Failures are not covered."""
    model.calibrate(data.split("train"))
    test = data.split("test")
    record = PoseRecord([model.predict(sample.image) for sample in test], test.poses, np.zeros(len(test)), model.units)
    return [*(record.covered(part, 0.9).mean() for part in PARTS), record.column("localised").mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+", help="relocalisers trained on the rendered street")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--frames", type=int, default=39, help="for calibration, and as many for the test")
    options = parser.parse_args()
    models, found = [vision_uq.load(path) for path in options.checkpoints], []
    for draw in track(range(options.draws), "Drawing"):
        with tempfile.TemporaryDirectory() as folder:
            data = random_views(Path(folder), options.frames, options.frames, seed=1000 + draw)
            found.append([coverage(model, data) for model in models])  # type: ignore[arg-type]
    print(f"Mean and standard error over {options.draws} draws of {options.frames} + {options.frames} frames\n")
    print_header("model", "position covered", "rotation covered", "localised")
    for path, means, errors in zip(options.checkpoints, np.mean(found, axis=0), stats.sem(found), strict=True):
        print_row([path, *(f"{mean:.3f} ± {error:.3f}" for mean, error in zip(means, errors, strict=True))])


if __name__ == "__main__":
    main()
