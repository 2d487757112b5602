"""Whether a relocaliser's score tells photos of another place from its own scene's test frames, and its pace."""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import stats

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.data.images import image_files
from vision_uq.progress import track


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--scene", required=True, help="the data set that the models were trained on")
    parser.add_argument("--foreign", required=True, type=Path, help="a folder of photos of another place")
    parser.add_argument("--every", type=int, default=3, help="use every nth photo")
    options = parser.parse_args()
    own = [frame.image_path for frame in vision_uq.open_dataset(options.scene, "test").frames][:: options.every]
    foreign = image_files(options.foreign)[:: options.every]
    print(f"{len(own)} frames of the scene, {len(foreign)} foreign photos\n")
    print_header("model", "s a frame", "AUROC", "own frames trusted", "foreign photos trusted", "black frame trusted")
    for path in options.checkpoints:
        model = vision_uq.load(path)
        assert isinstance(model, vision_uq.Relocaliser)
        start = time.perf_counter()
        groups = [[model.predict(photo) for photo in track(own, "Localising the scene's frames")]]
        pace = (time.perf_counter() - start) / len(own)
        groups.append([model.predict(photo) for photo in track(foreign, "Localising foreign photos")])
        inside, outside = ([result.score for result in results] for results in groups)
        auroc = stats.mannwhitneyu(outside, inside).statistic / (len(inside) * len(outside))
        trusted = [np.mean([result.trusted for result in results]) for results in groups]
        print_row([path, pace, auroc, *trusted, model.predict(np.zeros((480, 640, 3), np.uint8)).trusted])


if __name__ == "__main__":
    main()
