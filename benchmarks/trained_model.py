"""What sampling costs a trained model: 40 samples against one ordinary pass, and peak memory at 40 and 400."""

import argparse
import copy
from dataclasses import replace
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
    """The network alone in float32; then 40 samples with preprocessing and statistics, by default and with `fast`.

    Last, both of those for a segmenter that has no unknown map.
    """
    model, fast = (vision_uq.load(path, device, fast=fast) for fast in (False, True))
    image = _image(model)
    calls = [partial(model.network, model.description.preprocessing(image))]
    bare = [copy.copy(one) for one in (model, fast)]
    for one in (one for one in bare if isinstance(one, vision_uq.Segmenter)):
        one.description = replace(one.description, unknown=None)
    calls += [partial(one.predict_batch, image, 40) for one in (model, fast, *bare)]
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
    costs = ("one pass (s)", "40 samples (s)", "passes", "fast (s)", "passes", "passes without unknown", "and fast")
    print_header("model", *costs, *(f"peak MB at {samples}" for samples in options.memory))
    for path in options.checkpoints:
        plain, sampled, fast, *bare = in_new_process(times, path, options.device)
        peaks = [in_new_process(memory, path, options.device, samples) for samples in options.memory]
        print_row([path, plain, sampled, sampled / plain, fast, fast / plain, *(x / plain for x in bare), *peaks])


if __name__ == "__main__":
    main()
