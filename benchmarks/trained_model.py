"""What sampling costs a trained model: 40 samples against one, and peak memory at 40 and 400."""

import argparse
from functools import partial
from statistics import median

import torch

import vision_uq
from benchmarks.measuring import hardware, in_new_process, peak_megabytes, print_header, print_row, seconds

REPEATS = 7


def _image(model: vision_uq.Segmenter | vision_uq.Relocaliser) -> torch.Tensor:
    return torch.rand(1, 3, *model.description.preprocessing.size, device=model.device)


@torch.no_grad()
def times(path: str, device: str) -> list[float]:
    """Whole calls in float32, with one sample and with 40; then 40 with `fast`. They take turns, so noise hits all."""
    model, fast = (vision_uq.load(path, device, fast=fast) for fast in (False, True))
    image = _image(model)
    calls = [partial(one.predict_batch, image, samples) for one, samples in ((model, 1), (model, 40), (fast, 40))]
    rounds = [[seconds(call) for call in calls] for _ in range(1 + REPEATS)]
    return [median(column) for column in zip(*rounds[1:], strict=True)]


def memory(path: str, device: str, samples: int) -> float:
    model = vision_uq.load(path, device, chunk_size=4)
    model.predict_batch(_image(model), samples)
    return peak_megabytes(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--memory", nargs="*", type=int, default=[40, 400], help="numbers of samples")
    options = parser.parse_args()
    print(hardware(options.device), end="\n\n")
    costs = ("1 sample (s)", "40 samples (s)", "ratio", "40 with fast (s)")
    print_header("model", *costs, *(f"peak MB at {samples}" for samples in options.memory))
    for path in options.checkpoints:
        one, sampled, fast = in_new_process(times, path, options.device)
        peaks = [in_new_process(memory, path, options.device, samples) for samples in options.memory]
        print_row([path, one, sampled, sampled / one, fast, *peaks])


if __name__ == "__main__":
    main()
