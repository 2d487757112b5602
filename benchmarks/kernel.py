"""The fused kernel beside the same statistics in torch: the time for a batch, and the largest error of each."""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

from benchmarks.measuring import hardware, print_header, print_row, seconds
from vision_uq.sampling import fused, statistics

SAMPLES = 40
REPEATS = 15
COARSE = (90, 120)
FULL = (360, 480)
# Images, classes, and the size that the logits are scaled to.
CASES = ((8, 11, None), (8, 11, FULL), (8, 2, FULL), (1, 150, FULL))


def milliseconds(work: Callable[[], object]) -> float:
    work()
    return 1000 * median(seconds(work) for _ in range(REPEATS))


def largest_error(found: statistics.Statistics, logits: torch.Tensor, size: tuple[int, int] | None) -> str:
    """Of the first image's mean probabilities, against float64."""
    scaled = torch.nn.functional.interpolate(logits[:, 0].double(), size or COARSE, mode="bilinear")
    return f"{(found.mean[0] - scaled.softmax(dim=1).mean(dim=0)).abs().max():.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    print(f"{SAMPLES} samples of logits at {COARSE[1]}x{COARSE[0]}, {hardware(device)}\n")
    print_header("images", "classes", "statistics at", "fused ms", "torch ms", "fused error", "torch error")
    for images, classes, size in CASES:
        logits = 4 * torch.randn(SAMPLES, images, classes, *COARSE, device=device)
        ways = [partial(way.class_statistics, logits, "softmax", size) for way in (fused, statistics)]
        height, width = size or COARSE
        errors = [largest_error(way(), logits, size) for way in ways]
        print_row([images, classes, f"{width}x{height}", *map(milliseconds, ways), *errors])


if __name__ == "__main__":
    main()
