"""Accuracy, calibration, unknown-object detection and cost on CamVid, by where the dropout stands.

Each row is `camvid_unknown` at half size and on a short schedule, so that the table takes minutes.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import vision_uq
from benchmarks.measuring import hardware, print_header, print_row, seconds
from vision_uq.data.preprocessing import as_batch
from vision_uq.segmentation.inference.engine import SINGLE_PASS
from vision_uq.segmentation.segmenter import segment

SHORT = ["input.short_side=180", "train.steps=600", "train.validations=1", "loss.pixels=8192", "calibration.frames=20"]
RATE, TIMED_FRAMES = 0.2, 7
# The encoder's blocks that dropout follows, and the decoder's rate.
PLACEMENTS = {
    "decoder": ("[]", RATE),
    "after the encoder": ("[block12]", 0.0),
    "after the encoder, and decoder": ("[block12]", RATE),
    "before the encoder's last block too": ("[block11,block12]", RATE),
}


def measure(path: Path, data: str, every: int) -> list[str]:
    """Each cell is sampled / single pass."""
    sampled = vision_uq.evaluate(path, data=vision_uq.open_dataset(data, "test")[::every], overrides=["overlays=false"])
    found = [sampled, sampled["single_pass"]]
    for figures in found:
        figures["raw_ece"] = figures["uncalibrated"]["ece"]
        figures |= {f"unknown_{name}": ranks["auroc"] for name, ranks in figures["unknown"].items()}
    keys = ("miou", "raw_ece", "ece", "error_auroc", "unknown_entropy")
    cells = [" / ".join(f"{figures[key]:.3f}" for figures in found) for key in keys]
    return [*cells, f"{found[0]['unknown_mutual_information']:.3f}"]


def cost(path: Path, photos: list[np.ndarray]) -> str:
    model = vision_uq.load(path)
    assert isinstance(model, vision_uq.Segmenter)
    calls = (model.predict, lambda photo: next(segment(model, as_batch(photo), [SINGLE_PASS], seed=0)))
    return " / ".join(f"{median(seconds(partial(call, photo)) for photo in photos):.2f}" for call in calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--every", type=int, default=3, help="use every nth test frame")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = {}
        for name, (blocks, decoder) in PLACEMENTS.items():
            placed = [
                f"model.encoder.dropout_after={blocks}",
                f"model.encoder.dropout={0 if blocks == '[]' else RATE}",
                f"model.decoder_dropout={decoder}",
                "model.dropout_levels=null",
                "model.coarse_statistics=false",
            ]
            overrides = [*SHORT, *placed, f"cache.folder={folder}/features"]
            path = vision_uq.train("camvid_unknown", options.data, Path(folder, name), overrides)
            rows[path] = [name, *measure(path, options.data, options.every)]
        print(f"Sampled / single pass, {hardware()}\n")
        unknown = ("unknown AUROC: entropy", "mutual information")
        print_header("dropout", "mIoU", "raw ECE", "ECE", "error AUROC", *unknown, "s a frame")
        photos = [sample.image for sample in vision_uq.open_dataset(options.data, "test")[:TIMED_FRAMES]]
        for path, row in rows.items():
            print_row([*row, cost(path, photos)])


if __name__ == "__main__":
    main()
