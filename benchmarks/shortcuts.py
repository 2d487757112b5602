"""What two shortcuts gain a trained segmenter, and what they do to its metrics.

One computes in bf16. The other takes the statistics at the decoder's stride and then scales them up, which is a
slightly different estimator: it interpolates probabilities, not logits.
"""

import argparse
import time

import numpy as np

import vision_uq
from benchmarks.measuring import hardware, print_header, print_row
from vision_uq.data.dataset import Dataset
from vision_uq.segmentation.metrics import SegmentationMetrics

FIGURES = ("miou", "nll", "ece", "error_auroc", "error_auroc_mutual_information")


def measure(model: vision_uq.Segmenter, frames: Dataset) -> list[float]:
    metrics, times = SegmentationMetrics(len(model.classes), frames.ignore_index), []
    for sample in frames:
        assert sample.mask is not None
        start = time.perf_counter()
        result = model.predict(sample.image)
        times.append(time.perf_counter() - start)
        metrics.add(result.probabilities, sample.mask, {"mutual_information": result.mutual_information})
    figures = metrics.figures()
    return [float(np.median(times)), *(figures[name] for name in FIGURES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a model with the skip_decoder architecture")
    parser.add_argument("data")
    parser.add_argument("--every", type=int, default=10, help="use every nth test frame")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    frames = vision_uq.open_dataset(options.data, "test")[:: options.every]
    print(f"{len(frames)} frames, 40 samples, {hardware(options.device)}\n")
    print_header("precision", "statistics at", "seconds a frame", *FIGURES)
    for precision in ("float32", "bf16"):
        for coarse in (False, True):
            model = vision_uq.load(options.checkpoint, options.device, precision=precision)
            assert isinstance(model, vision_uq.Segmenter)
            if coarse:
                model.network.head = model.network.coarse_logits  # type: ignore[assignment]
            seconds, *figures = measure(model, frames)
            print_row([precision, "stride 4" if coarse else "full size", seconds, *(f"{x:.4f}" for x in figures)])


if __name__ == "__main__":
    main()
