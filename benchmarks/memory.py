"""Peak memory of the ResNet-18 segmenter at 2048x1024 with 19 classes, for few samples and for many."""

import argparse

import torch

from benchmarks.measuring import hardware, in_new_process, peak_megabytes, print_header, print_row, seconds
from benchmarks.models import Segmenter
from vision_uq import MCDropout


def measure(samples: int, device: str) -> tuple[float, float]:
    mc, image = MCDropout(Segmenter(classes=19).to(device)), torch.randn(1, 3, 1024, 2048, device=device)
    return seconds(lambda: mc.classify(image, samples)), peak_megabytes(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", nargs="+", type=int, default=[50, 500])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    print(hardware(options.device), end="\n\n")
    print_header("samples", "seconds, with tracing", "peak MB")
    for samples in options.samples:
        print_row([samples, *in_new_process(measure, samples, options.device)])


if __name__ == "__main__":
    main()
