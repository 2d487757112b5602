"""Whether a model's score tells photos of another place from its own test frames, and its pace."""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import stats

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.data.images import image_tree
from vision_uq.runtime.progress import track


def verdict(model: vision_uq.Segmenter | vision_uq.Relocaliser, photo: Path | np.ndarray) -> tuple[float, float]:
    """The score, and whether the photo is trusted, which a segmenter does not say."""
    result = model.predict(photo)
    return result.score, float(getattr(result, "trusted", np.nan))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--scene", required=True, help="the data set that the models were trained on")
    parser.add_argument("--foreign", required=True, type=Path, help="a folder tree of photos of another place")
    parser.add_argument("--every", type=int, default=3, help="use every nth photo")
    options = parser.parse_args()
    own = [frame.image_path for frame in vision_uq.open_dataset(options.scene, "test").frames][:: options.every]
    foreign = [path for path in image_tree(options.foreign) if "depth" not in path.name][:: options.every]
    print(f"{len(own)} frames of the scene, {len(foreign)} foreign photos\n")
    print_header("model", "s a frame", "AUROC", "own frames trusted", "foreign photos trusted", "black frame trusted")
    for path in options.checkpoints:
        model = vision_uq.load(path)
        start = time.perf_counter()
        groups = [[verdict(model, photo) for photo in track(own, "Predicting the scene's frames")]]
        pace = (time.perf_counter() - start) / len(own)
        groups.append([verdict(model, photo) for photo in track(foreign, "Predicting foreign photos")])
        inside, outside = (np.array(group).T for group in groups)
        auroc = stats.mannwhitneyu(outside[0], inside[0]).statistic / (len(own) * len(foreign))
        black = verdict(model, np.zeros((480, 640, 3), np.uint8))
        print_row([path, pace, auroc, inside[1].mean(), outside[1].mean(), black[1]])


if __name__ == "__main__":
    main()
