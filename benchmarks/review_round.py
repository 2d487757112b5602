"""One round of the review loop: the first photos of the queue are corrected, or as many that are drawn at random.

A seed draws the parts that the first model learns from, and the rest of the training split is the pool. A corrected
photo gets its true mask. Every model is `inspection` at half size, with two folds and a short schedule, and all share
one feature cache.
"""

import argparse
import csv
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import stats

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.cli.main import main as run_command
from vision_uq.data.dataset import Dataset, Frame
from vision_uq.segmentation.models.remembering import FrozenOutputs
from vision_uq.segmentation.models.skip_decoder import SkipDecoderNet

SHORT = [
    "input.short_side=168", "input.tiled=false", "cache.views=2", "train.steps=120", "data.folds=2", "data.holdout=0.5",
    "calibration.samples=4",
]  # fmt: skip
SAMPLES = 4
ROOM = 1e9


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
    """The AUROC of `presence`, and the Dice of any defect, averaged over the defective photos."""
    model = vision_uq.load(path)
    presence: dict[bool, list[float]] = {True: [], False: []}
    dice = []
    for sample in test:
        result = model.predict(sample.image, SAMPLES)
        truth, marked = sample.mask > 0, result.labels > 0
        presence[bool(truth.any())].append(result.presence())
        if truth.any():
            dice.append(2 * (truth & marked).sum() / (truth.sum() + marked.sum()))
    wins = stats.mannwhitneyu(presence[True], presence[False]).statistic
    return [wins / len(presence[True]) / len(presence[False]), float(np.mean(dice))]


def one_round(options: argparse.Namespace, seed: int, folder: Path, cache: Path) -> list[float]:
    data = vision_uq.open_dataset(options.data, "all", groups=options.groups)
    training = data.split("train")
    rng = np.random.default_rng(seed)
    order = np.argsort(rng.permutation(training.group_count)[training.groups], kind="stable")
    start = training.where(np.isin(np.arange(len(training)), order[: options.start]))
    pool = training.where(~np.isin(training.groups, training.groups[order[: options.start]]))
    classes = data.root / "classes.txt"
    overrides = [*SHORT, f"data.groups='{options.groups}'", f"cache.folder={cache}"]

    old = linked(start.frames, classes, folder / "old")
    models = [vision_uq.train("inspection", old, folder / "first", overrides)]
    photos = linked(pool.frames, classes, folder / "pool") / "train/images"
    choices = {
        "random": [pool.frames[place] for place in rng.permutation(len(pool))],
        "queue": queue_of(models[0], pool, photos, folder / "predicted"),
    }
    for name, chosen in choices.items():
        corrected = linked(chosen[: options.add], classes, folder / name)
        models.append(vision_uq.train("inspection", [old, corrected], folder / f"with {name}", overrides))
    aurocs, dices = zip(*(scores(path, data.split("test")) for path in models), strict=True)
    defective = [sum(pool.read(x).mask.any() for x in chosen[: options.add]) for chosen in choices.values()]
    return [*aurocs, *dices, *map(int, defective)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with classes.txt, and images/ and masks/ in train/ and test/")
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
        for seed in range(options.seeds):
            rows.append(one_round(options, seed, Path(folder, str(seed)), Path(folder, "cache")))
            print_row([seed, *rows[-1]])
    print_row(["mean", *np.mean(rows, axis=0)])


if __name__ == "__main__":
    main()
