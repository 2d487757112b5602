"""Whether a kind of defect that was never labelled is caught: train without each kind's photos in turn.

All runs share one cache of features, and each photo passes through the frozen encoders once.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.data.dataset import Dataset
from vision_uq.data.images import write_image
from vision_uq.segmentation.models.remembering import FrozenOutputs
from vision_uq.segmentation.models.skip_decoder import SkipDecoderNet
from vision_uq.segmentation.quality.scoring import foreground

RATE = 0.1
SAMPLES = 12
ROOM = 4e9


def holding(frames: Dataset, label: int) -> np.ndarray:
    return np.array([label in sample.mask for sample in frames])


def write_training_data(frames: Dataset, root: Path) -> Path:
    for sample in frames:
        name = sample.name.removeprefix("train/") + ".png"
        write_image(root / "train" / "images" / name, sample.image)
        write_image(root / "train" / "masks" / name, sample.mask)
    (root / "classes.txt").write_text("\n".join(frames.classes), "utf-8")
    return root


def stopped(model: vision_uq.Segmenter, frames: Dataset) -> str:
    """How many of the photos do not pass."""
    count = sum(model.predict(sample.image, SAMPLES).decision(RATE, RATE) != "pass" for sample in frames)
    return f"{count} of {len(frames)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with a training and a test split")
    parser.add_argument("out", type=Path)
    parser.add_argument("overrides", nargs="*", help="for training, such as data.groups=...")
    parser.add_argument("--kinds", nargs="+", help="the classes to leave out in turn; by default, all")
    options = parser.parse_args()
    training, test = (vision_uq.open_dataset(options.data, split) for split in ("train", "test"))
    kinds = foreground(training.classes)
    good = test.where(~np.any([holding(test, kind) for kind in kinds], axis=0))
    overrides = [f"cache.folder={options.out / 'features'}", "resume=true", *options.overrides]

    outputs = FrozenOutputs(ROOM)
    frozen = SkipDecoderNet.frozen
    print(f"Photos that do not pass, at escapes={RATE} and false_rejects={RATE}.\n")
    print_header("kind left out", "its test photos", "its training photos", "good test photos")
    with patch.object(SkipDecoderNet, "frozen", lambda net, images: outputs.get(frozen.__get__(net), images)):
        for kind in map(training.classes.index, options.kinds) if options.kinds else kinds:
            folder = options.out / f"without_{kind}"
            left_out = holding(training, kind)
            root = write_training_data(training.where(~left_out), folder / "data")
            model = vision_uq.load(vision_uq.train("inspection", root, folder / "run", overrides))
            photos = (test.where(holding(test, kind)), training.where(left_out), good)
            print_row([training.classes[kind], *(stopped(model, frames) for frames in photos)])


if __name__ == "__main__":
    main()
