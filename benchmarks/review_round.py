"""One round of the review loop: the first photos of the queue are corrected, or as many that are drawn at random.

A seed draws the parts that the first model learns from, and the rest of the training split is the pool. A corrected
photo gets its true mask. To keep fifteen training runs cheap, every photo is scaled to a small square, the schedule is
short, and all runs share one feature cache. The second round is hardly calibrated, so raw probabilities judge it.
"""

import argparse
import csv
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
from scipy import stats

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.cli.main import main as run_command
from vision_uq.data.dataset import Dataset, Frame
from vision_uq.data.images import write_image
from vision_uq.segmentation.models.remembering import FrozenOutputs
from vision_uq.segmentation.models.skip_decoder import SkipDecoderNet

SIDE = 140
SAMPLES = 2
SHORT = [f"input.short_side={SIDE}", "input.by_area=false", "input.tiled=false", "cache.views=1", "train.steps=120"]
FIRST_ROUND = ["data.folds=2", "data.holdout=0.5", f"calibration.samples={SAMPLES}"]
SECOND_ROUND = ["data.folds=0", "data.holdout=0.05", f"calibration.samples={SAMPLES}"]
# A photo's score is the mean of this many of its highest probabilities of a defect.
TOP_PIXELS = 20
ROOM = 1e9


def scaled_copy(data: Dataset, folder: Path) -> Path:
    for frame, sample in zip(data.frames, data, strict=True):
        name = f"{frame.image_path.stem}.png"
        photo = cv2.resize(sample.image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        mask = cv2.resize(sample.mask, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST_EXACT)
        write_image(folder / frame.split / "images" / name, photo)
        write_image(folder / frame.split / "masks" / name, mask)
    (folder / "classes.txt").write_text("\n".join(data.classes))
    return folder


def linked(frames: Iterable[Frame], classes: Path, folder: Path) -> Path:
    """A data set whose training split is these frames."""
    for frame in frames:
        for kind, path in (("images", frame.image_path), ("masks", frame.masks[0].path)):
            (folder / "train" / kind).mkdir(parents=True, exist_ok=True)
            (folder / "train" / kind / path.name).symlink_to(path.resolve())
    shutil.copy(classes, folder)
    return folder


def queue_of(model: Path, pool: Dataset, photos: Path, out: Path) -> list[Frame]:
    words = [f"checkpoint={model}", f"input={photos}", f"out={out}", f"samples={SAMPLES}", "overlays=false"]
    if run_command(["predict", *words]):
        raise SystemExit("predict failed.")
    by_name = {frame.image_path.name: frame for frame in pool.frames}
    return [by_name[row["name"]] for row in csv.DictReader((out / "review.csv").read_text().splitlines())]


def scores(path: Path, test: Dataset) -> list[float]:
    """The AUROC of a photo's score, and the Dice of any defect, averaged over the defective photos."""
    model = vision_uq.load(path)
    photo_scores: dict[bool, list[float]] = {True: [], False: []}
    dice = []
    for sample in test:
        result = model.predict(sample.image, SAMPLES)
        truth, marked = sample.mask > 0, result.labels > 0
        photo_scores[bool(truth.any())].append(np.sort(1 - result.raw_probabilities[0], axis=None)[-TOP_PIXELS:].mean())
        if truth.any():
            dice.append(2 * (truth & marked).sum() / (truth.sum() + marked.sum()))
    wins = stats.mannwhitneyu(photo_scores[True], photo_scores[False]).statistic
    return [float(wins) / len(photo_scores[True]) / len(photo_scores[False]), float(np.mean(dice))]


def one_round(data: Dataset, options: argparse.Namespace, seed: int, folder: Path, cache: Path) -> list[float]:
    training = data.split("train")
    rng = np.random.default_rng(seed)
    order = np.argsort(rng.permutation(training.group_count)[training.groups], kind="stable")
    start = training.where(np.isin(np.arange(len(training)), order[: options.start]))
    pool = training.where(~np.isin(training.groups, training.groups[order[: options.start]]))
    classes = data.root / "classes.txt"
    overrides = [*SHORT, f"data.groups='{options.groups}'", f"cache.folder={cache}"]

    old = linked(start.frames, classes, folder / "old")
    models = [vision_uq.train("inspection", old, folder / "first", [*overrides, *FIRST_ROUND])]
    photos = linked(pool.frames, classes, folder / "pool") / "train/images"
    choices = {
        "random": [pool.frames[place] for place in rng.permutation(len(pool))],
        "queue": queue_of(models[0], pool, photos, folder / "predicted"),
    }
    for name, chosen in choices.items():
        corrected = linked(chosen[: options.add], classes, folder / name)
        out = folder / f"with {name}"
        models.append(vision_uq.train("inspection", [old, corrected], out, [*overrides, *SECOND_ROUND]))
    aurocs, dices = zip(*(scores(path, data.split("test")) for path in models), strict=True)
    defective = [sum(pool.read(x).mask.any() for x in chosen[: options.add]) for chosen in choices.values()]
    return [*aurocs, *dices, *map(int, defective)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data set with train and test splits, whose first class is the background")
    parser.add_argument("--groups", default="(part[0-9]+)")
    parser.add_argument("--start", type=int, default=60)
    parser.add_argument("--add", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    columns = [f"{figure}, {model}" for figure in ("AUROC", "Dice") for model in ("first", "random", "queue")]
    print_header("seed", *columns, "defective, random", "defective, queue")
    rows = []
    # All the models have one frozen trunk, so a photo need not pass it again for each of them.
    outputs = FrozenOutputs(ROOM)
    frozen = SkipDecoderNet.frozen
    remembering = patch.object(SkipDecoderNet, "frozen", lambda net, images: outputs.get(frozen.__get__(net), images))
    with tempfile.TemporaryDirectory() as folder, remembering:
        small = scaled_copy(vision_uq.open_dataset(options.data, "all"), Path(folder, "data"))
        data = vision_uq.open_dataset(small, "all", groups=options.groups)
        for seed in range(options.seeds):
            rows.append(one_round(data, options, seed, Path(folder, str(seed)), Path(folder, "cache")))
            print_row([seed, *rows[-1]])
    print_row(["mean", *np.mean(rows, axis=0)])


if __name__ == "__main__":
    main()
