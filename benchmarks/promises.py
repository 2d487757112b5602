"""Whether a segmenter's sets, abstention, areas and recall masks hold on photos unlike its calibration frames.

Each figure stands beside that of fixed thresholds: the calibration frames' own, used for every photo.
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import vision_uq
from benchmarks.measuring import print_header, print_row
from benchmarks.spoilings import SPOILINGS
from vision_uq.core.predictor import as_dataset
from vision_uq.data.dataset import Dataset, Sample
from vision_uq.data.images import image_tree
from vision_uq.runtime.progress import track
from vision_uq.segmentation.quality.scoring import foreground
from vision_uq.segmentation.results import Segmentation

SET_LEVEL, ERROR_RATE, CLASS_LEVEL = 0.95, 0.02, 0.9
COLUMNS = ["Coverage of 95% sets", "Classes a pixel, within", "Error after `abstain(0.02)`", "Pixels kept"]
BACKGROUND_COLUMNS = ["Foreground in the sets", "Coverage of 90% areas", "True pixels in the recall mask"]


def with_fixed_thresholds(result: Segmentation) -> Segmentation:
    """The same result, as if the photo were one like the calibration frames."""
    promises = result._batch.promises
    weights = promises.weights.new_zeros(promises.weights.shape)
    weights[:, 0] = 1
    fixed = replace(promises, within=promises.within | True, weights=weights)
    return replace(result, _batch=replace(result._batch, _promises=fixed, _known={}))


def observe(result: Segmentation, mask: np.ndarray, void: int) -> list[tuple[float, float]]:
    """For each column, one photo's part of the numerator and of the denominator."""
    known = mask != void
    sets = result.prediction_set(SET_LEVEL)
    covered = np.take_along_axis(sets, np.where(known, mask, 0)[None], axis=0)[0]
    kept = known & ~result.abstain(ERROR_RATE)
    parts = [
        (covered[known].mean(), 1),
        (sets.sum(axis=0)[known].mean(), 1) if result.within_calibration else (0, 0),
        ((result.labels != mask)[kept].sum(), kept.sum()),
        (kept.sum(), known.sum()),
    ]
    counted = foreground(result.classes)
    if len(counted) == len(result.classes):
        return parts
    objects = np.isin(mask, counted)
    present = [index for index in counted if (mask == index).any()]
    intervals = {index: result.area_interval(index, CLASS_LEVEL) for index in present}
    supported = [index for index in present if index in result.calibration.supported_classes(CLASS_LEVEL)]
    return [
        *parts,
        (covered[objects].mean(), 1) if present else (0, 0),
        (sum(low <= (mask == index).sum() <= high for index, (low, high) in intervals.items()), len(present)),
        (sum(result.recall_mask(index, CLASS_LEVEL)[mask == index].mean() for index in supported), len(supported)),
    ]


def score(model: vision_uq.Segmenter, name: str, samples: Iterable[Sample], void: int, draws: int) -> None:
    within, found = [], []
    for sample in track(samples, name):
        result = model.predict(sample.image, draws)
        within.append(result.within_calibration)
        found.append([observe(own, sample.mask, void) for own in (result, with_fixed_thresholds(result))])
    numerators, denominators = np.sum(found, axis=0).T
    with np.errstate(invalid="ignore"):
        cells = [f"{own:.4f} / {fixed:.4f}" for own, fixed in numerators / denominators]
    print_row([name, len(within), np.mean(within), *cells])


def spoilt(frames: Dataset, kind: str) -> Iterator[Sample]:
    for index, sample in enumerate(frames):
        yield replace(sample, image=SPOILINGS[kind](sample.image, np.random.default_rng(index)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--data", help="the data set that the model was trained on, whose test split is scored")
    parser.add_argument("--spoilt", type=int, default=0, help="how many of its test frames to spoil in each way")
    parser.add_argument("--other", nargs="*", default=[], help="labelled folders from other places")
    parser.add_argument("--foreign", nargs="*", default=[], type=Path, help="folder trees of photos of other things")
    parser.add_argument("--most", type=int, default=30, help="photos from each of those, evenly spaced")
    parser.add_argument("--samples", type=int, default=40)
    options = parser.parse_args()
    model = vision_uq.load(options.checkpoint)
    assert isinstance(model, vision_uq.Segmenter)
    has_background = len(foreground(model.classes)) < len(model.classes)
    print_header("Photos", "Count", "Within", *COLUMNS, *BACKGROUND_COLUMNS * has_background)
    if options.data:
        test = as_dataset(model, vision_uq.open_dataset(options.data, "test"))
        score(model, "The test split", test, test.ignore_index, options.samples)
        for kind in SPOILINGS if options.spoilt else ():
            score(model, kind, spoilt(test.evenly(options.spoilt), kind), test.ignore_index, options.samples)
    for folder in options.other:
        frames = as_dataset(model, vision_uq.open_dataset(folder, "all", classes=list(model.classes)))
        score(model, Path(folder).name, frames, frames.ignore_index, options.samples)
    for folder in options.foreign:
        paths = [path for path in image_tree(folder) if "depth" not in path.name and "masks" not in path.parts]
        chosen = paths[:: -(-len(paths) // options.most)]
        within = [model.predict(path, options.samples).within_calibration for path in track(chosen, folder.name)]
        print_row([folder.name, len(within), np.mean(within)])


if __name__ == "__main__":
    main()
