"""What sampling costs a trained model: 40 samples against one ordinary pass, and peak memory at 40 and 400."""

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
def times(path: str, device: str) -> tuple[float, float]:
    """The ordinary pass is the network alone. The samples include preprocessing and statistics."""
    model = vision_uq.load(path, device)
    image = _image(model)
    calls = partial(model.network, model.description.preprocessing(image)), partial(model.predict_batch, image, 40)
    plain, sampled = zip(*([seconds(call) for call in calls] for _ in range(1 + REPEATS)), strict=True)
    return median(plain[1:]), median(sampled[1:])


def memory(path: str, device: str, samples: int) -> float:
    model = vision_uq.load(path, device, chunk_size=4)
    model.predict_batch(_image(model), samples)
    return peak_megabytes(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    print(hardware(options.device), end="\n\n")
    print_header("model", "one pass (s)", "40 samples (s)", "passes", "peak MB at 40", "peak MB at 400")
    for path in options.checkpoints:
        plain, sampled = in_new_process(times, path, options.device)
        peaks = [in_new_process(memory, path, options.device, samples) for samples in (40, 400)]
        print_row([path, plain, sampled, sampled / plain, *peaks])


if __name__ == "__main__":
    main()
