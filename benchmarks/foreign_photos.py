"""Whether a model tells photos of other places from its own test frames, and when the drift monitor fires."""

import argparse
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import stats

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.data.images import image_tree
from vision_uq.runtime.progress import track

SHUFFLES = 200


def verdicts(model: Any, photos: list[Any], samples: int) -> np.ndarray:
    """Three rows: the score, the novelty, and whether a pose is trusted or a segmenter's photo familiar."""
    results = (model.predict(photo, samples) for photo in track(photos, "Predicting"))
    return np.array([[x.score, x.novelty, x.trusted if hasattr(x, "trusted") else x.familiar] for x in results]).T


def first_alarm(model: Any, novelty: np.ndarray) -> float:
    """Counted from 1, and infinite where there is none."""
    monitor = vision_uq.DriftMonitor(model)
    return next((n for n, x in enumerate(novelty.tolist(), 1) if monitor.update(SimpleNamespace(novelty=x))), np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--scene", required=True, help="the data set that the model was trained on")
    parser.add_argument("--foreign", required=True, nargs="+", type=Path, help="folder trees of photos of other places")
    parser.add_argument("--most", type=int, default=100, help="photos from each of those, evenly spaced")
    parser.add_argument("--samples", type=int, default=40, help="novelty does not depend on them, but the score does")
    options = parser.parse_args()
    model, rng = vision_uq.load(options.checkpoint), np.random.default_rng(0)
    own = [frame.image_path for frame in vision_uq.open_dataset(options.scene, "test").frames]
    start = time.perf_counter()
    inside = verdicts(model, own, options.samples)
    pace = (time.perf_counter() - start) / len(own)
    alarms = sum(first_alarm(model, rng.permutation(inside[1])) < np.inf for _ in range(SHUFFLES))
    black = verdicts(model, [np.zeros((480, 640, 3), np.uint8)], options.samples)[2, 0]
    print(
        f"{len(own)} test frames at {pace:.2f} s each. Trusted or familiar: {inside[2].mean():.1%}, black {black:.0%}."
    )
    print(
        f"Alarms: in {alarms} of {SHUFFLES} shuffles of them; in their own order, at {first_alarm(model, inside[1])}.\n"
    )
    print_header("photos", "count", "AUROC, score", "AUROC, novelty", "trusted or familiar", "frames to the alarm")
    for folder in options.foreign:
        paths = [path for path in image_tree(folder) if "depth" not in path.name]
        outside = verdicts(model, paths[:: -(-len(paths) // options.most)], options.samples)
        aurocs = stats.mannwhitneyu(outside[:2], inside[:2], axis=1).statistic / (len(own) * outside.shape[1])
        delay = first_alarm(model, np.r_[rng.permutation(inside[1]), outside[1]]) - len(own)
        print_row([str(folder), outside.shape[1], *aurocs, outside[2].mean(), delay])


if __name__ == "__main__":
    main()
