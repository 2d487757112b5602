"""How a segmenter's prediction sets cover CamVid's test frames, by where its calibration frames come from.

Calibrating on test frames is a check of the method only. Such a calibration is never saved.
"""

import argparse
from collections.abc import Sequence

import numpy as np
import torch

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.data.preprocessing import as_batch
from vision_uq.runtime.progress import track
from vision_uq.segmentation.calibration.thresholds import ErrorCurves, SegmentationCalibration, temper
from vision_uq.segmentation.evaluation.decisions import SetCoverage
from vision_uq.segmentation.evaluation.metrics import PixelScores, Reliability, Truth
from vision_uq.segmentation.settings import SegmentationCalibrationSettings

HALVINGS, ERROR_RATE, VAL_FRAMES = 20, 0.02, 34


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--data", required=True)
    parser.add_argument("--level", type=float, default=0.95)
    parser.add_argument("--samples", type=int, default=40)
    options = parser.parse_args()
    model, test = vision_uq.load(options.checkpoint), vision_uq.open_dataset(options.data, "test")
    assert isinstance(model, vision_uq.Segmenter)
    void, results, curves = test.ignore_index, [], []
    for sample in track(test, "Sampling the test frames"):
        result = model.predict_batch(as_batch(sample.image), options.samples)
        raw = result.raw_probabilities.cpu()
        results.append((raw, result.labels.cpu(), Truth.of(torch.tensor(sample.mask)[None], void)))
        curves.append(ErrorCurves.of_image(raw[0], sample.mask, void))

    def score(calibration: SegmentationCalibration, frames: Sequence[int]) -> list[float]:
        kinds = [False, True] if calibration.supports(options.level, by_class=True) else [False]
        sets = [SetCoverage(calibration, model.classes, options.level, by_class) for by_class in kinds]
        reliability, least_kept, kept, wrong = Reliability(), calibration.keep_threshold(ERROR_RATE), 0, 0
        for raw, labels, truth in (results[index] for index in frames):
            for coverage in sets:
                coverage.add(coverage.count(raw, labels, truth), truth)
            reliability.add(PixelScores.of(temper(raw, calibration.temperature), truth, labels), truth)
            sure = truth.known & (raw.amax(dim=1) >= least_kept)
            kept += int(sure.sum())
            wrong += int((sure & (labels != truth.labels)).sum())
        cells = [calibration.temperature, reliability.ece, wrong / kept]
        for found in (kind.figures() for kind in sets):
            cells += [found["coverage"], found["classes_a_pixel"], np.nanmin(list(found["class_coverage"].values()))]
        return cells + [np.nan] * 3 * (2 - len(sets))

    def split(order: np.ndarray) -> list[float]:
        fitted, others = np.split(order, [len(order) // 2])
        return score(SegmentationCalibration.fit((curves[index] for index in fitted), options.samples), others)

    columns = ("coverage", "classes a pixel", "worst class")
    print_header(
        "calibrated on", "temperature", "ECE", f"error for {ERROR_RATE}", *columns, *(f"by class: {x}" for x in columns)
    )
    rng, everything = np.random.default_rng(0), np.arange(len(test))
    halvings = np.array([split(rng.permutation(everything)) for _ in track(range(HALVINGS), "Halving")])
    for name, summary in (("mean", np.mean), ("least", np.min), ("most", np.max)):
        print_row([f"a random half, {name} of {HALVINGS}", *summary(halvings, axis=0)])
    print_row(["the first half", *split(everything)])
    print_row(["the second half", *split(everything[::-1])])
    if model.description.calibration:
        print_row(["the model's own frames", *score(model.description.calibration, everything)])
    model.calibrate(
        vision_uq.open_dataset(options.data, "val"), SegmentationCalibrationSettings(options.samples, VAL_FRAMES)
    )
    print_row(["the val split", *score(model.description.calibration, everything)])


if __name__ == "__main__":
    main()
