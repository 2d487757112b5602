"""How a segmenter's expected Dice, area intervals and recall masks fare on a data set's test frames.

Every figure comes from the public calls, for the samples and for the single pass.
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy.stats import spearmanr

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.core.predictor import as_dataset
from vision_uq.runtime.progress import track
from vision_uq.segmentation.evaluation.quality import caught
from vision_uq.segmentation.quality.scoring import foreground
from vision_uq.segmentation.results import Segmentation

LEVEL = 0.9


def observe(result: Segmentation, mask: np.ndarray, known: np.ndarray) -> dict[str, float]:
    """For one frame. Areas, recall, sets and abstention are scored where one class stands against a background."""
    counted = foreground(result.classes)
    pairs = [(mask == index, (result.labels == index) & known) for index in counted]
    dice = [2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs if a.any() or b.any()]
    found = {"dice": np.mean(dice or [1.0]), "quality": result.expected_quality, "score": result.score}
    if len(counted) > 1:
        return found
    (index,), ((truth, labels),) = counted, pairs
    (low, high), recall, unsure = result.area_interval(index, LEVEL), result.recall_mask(index, LEVEL), result.abstain()
    covered = np.take_along_axis(result.prediction_set(0.95), np.where(known, mask, 0)[None], axis=0)[0]
    return found | {
        "expected": result.expected_dice[index],
        "inside": low <= truth.sum() <= high,
        "width": high - low,
        "miss": abs(int(truth.sum()) - int(labels.sum())),
        "area": truth.sum(),
        "recall": recall[truth].mean(),
        "own recall": labels[truth].mean(),
        "flagged": recall.mean(),
        "share": truth.mean(),
        "covered": covered[known].mean(),
        "unsure": unsure.mean(),
    }


def figures(found: dict[str, np.ndarray], usual_dice: float) -> dict[str, float]:
    dice, expected = found["dice"], found.get("expected", found["quality"])
    rows = {
        "Mean Dice by image": dice.mean(),
        "Spearman of expected with real Dice": spearmanr(expected, dice).statistic,
        "The same for `score`": spearmanr(-found["score"], dice).statistic,
        "Mean absolute error": abs(expected - dice).mean(),
        "The same for the calibration frames' mean": abs(usual_dice - dice).mean(),
        "Of the worst tenth, in the queue's first fifth": caught(found["quality"], dice),
        "The same for `score` ": caught(-found["score"], dice),
    }
    if "inside" not in found:
        return rows
    return rows | {
        "Coverage of 90% area intervals": found["inside"].mean(),
        "Their median width (pixels)": np.median(found["width"]),
        "One fixed width with that coverage": 2 * np.sort(found["miss"])[found["inside"].sum() - 1],
        "Median true area": np.median(found["area"]),
        "True pixels in `recall_mask` at 0.9": np.nanmean(found["recall"]),
        "True pixels in the labels": np.nanmean(found["own recall"]),
        "Share of the image in the recall mask": found["flagged"].mean(),
        "True share": found["share"].mean(),
        "Coverage of 95% sets": found["covered"].mean(),
        "Share that `abstain(0.02)` flags": found["unsure"].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--data", required=True)
    parser.add_argument("--samples", type=int, default=40)
    parser.add_argument("--precision", default="float32")
    options = parser.parse_args()
    model = vision_uq.load(options.checkpoint, precision=options.precision)
    assert isinstance(model, vision_uq.Segmenter)
    assert model.calibration
    test = as_dataset(model, vision_uq.open_dataset(options.data, "test"))
    ways: list[dict[str, list[float]]] = [defaultdict(list), defaultdict(list)]
    for sample in track(test, "Scoring the test frames"):
        assert sample.mask is not None
        for way, result in zip(ways, model.compare(sample.image, options.samples), strict=True):
            for name, value in observe(result, sample.mask, sample.mask != test.ignore_index).items():
                way[name].append(value)
    usual = model.calibration.for_samples(options.samples).quality.mean_dice
    sampled, single = (figures({name: np.array(x) for name, x in way.items()}, usual) for way in ways)
    print_header("", f"{options.samples} samples", "Single pass")
    for name, value in sampled.items():
        print_row([name, *(f"{x:,.0f}" if x > 1 else f"{x:.3f}" for x in (value, single[name]))])
    shape = test[0].image.shape
    blanks = [np.full(shape, grey, np.uint8) for grey in (0, 128, 255)]
    blanks.append(np.random.default_rng(0).normal(12, 4, shape).clip(0, 255).astype(np.uint8))
    best = np.max([[x.expected_quality for x in model.compare(blank, options.samples)] for blank in blanks], axis=0)
    print_row(["Highest expected quality of four blank frames", *(f"{x:.3f}" for x in best)])


if __name__ == "__main__":
    main()
