"""Frames a second and peak memory of evaluation without overlays, and the share of its time that the model takes.

Without a checkpoint, it is an untrained model of the `camvid` architecture on rendered frames of 480x360, which costs
the same and needs no download.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import vision_uq
from benchmarks.measuring import hardware, in_new_process, peak_megabytes, print_header, print_row, seconds
from vision_uq.config import compose
from vision_uq.core.pipeline import batches
from vision_uq.data.dataset import Dataset
from vision_uq.data.images import write_image
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.street.writing import write_street
from vision_uq.drawing.colours import class_colours
from vision_uq.segmentation.segmenter import SegmenterDescription
from vision_uq.segmentation.settings import SegmentationCalibrationSettings
from vision_uq.splits.manifest import Entry, Manifest
from vision_uq.splits.provenance import Provenance

SIZE, CLASSES, ROUNDS = (360, 480), 11, 3


def untrained(folder: Path, device: str) -> tuple[Path, Dataset]:
    write_street(folder, size=SIZE, frames_a_drive=3)
    classes = tuple(f"class {index}" for index in range(CLASSES))
    train, test = (
        replace(vision_uq.open_dataset(folder / "segmentation", x), classes=classes) for x in ("train", "test")
    )
    provenance = Provenance(manifest=Manifest((Entry("a photo", None, ("trained",)),)))  # so that frames are recognised
    settings = compose("train", ["experiment=camvid"]).model
    description = SegmenterDescription(settings, Preprocessing(SIZE), provenance, classes, class_colours(classes))
    model = vision_uq.Segmenter(description).to(device)
    model.fit_novelty(train[:4])
    model.calibrate(train[4:], SegmentationCalibrationSettings(samples=4))
    model.save(folder / "model.safetensors")
    return folder / "model.safetensors", test


def model_and_frames(checkpoint: str | None, folder: Path, device: str) -> tuple[Path, Dataset]:
    if checkpoint is None:
        return untrained(folder, device)
    return Path(checkpoint), vision_uq.open_dataset(vision_uq.load(checkpoint, "cpu")._data_folder, "test")


def distinct_frames(frames: Dataset, count: int, folder: Path) -> Dataset:
    """As many as are asked for, as files. Each round through the given frames shifts them by another column."""
    for index in range(count):
        shift, place = divmod(index, len(frames))
        sample = frames[place]
        write_image(folder / f"distinct/images/{index}.png", np.roll(sample.image, shift, axis=1))
        write_image(folder / f"distinct/masks/{index}.png", np.roll(sample.mask, shift, axis=1))
    options = {"classes": list(frames.classes), "ignore_index": frames.ignore_index}
    return vision_uq.open_dataset(folder / "distinct", "all", **options)


def measure(path: Path, frames: Dataset, count: int, device: str, fast: bool) -> list[float]:
    """A frame's time is the difference between a long and a short run, which leaves out loading and the report."""
    model = vision_uq.load(path, device, fast=fast)
    short, long = frames[:-count], frames
    images = [batch.images for batch in batches(long[:count], model.device)]
    with tempfile.TemporaryDirectory() as out:
        evaluate = partial(vision_uq.evaluate, model, out, overrides=["overlays=false"])
        evaluate(data=short)
        whole = alone = 0.0
        for _ in range(ROUNDS):
            whole += seconds(partial(evaluate, data=long)) - seconds(partial(evaluate, data=short))
            alone += sum(seconds(partial(model.predict_batch, batch)) for batch in images)
    return [ROUNDS * count / whole, ROUNDS * count / alone, alone / whole, peak_megabytes(device)]


def answer_seconds(*arguments: str) -> float:
    program = "from vision_uq.cli.main import main; main()"
    return seconds(partial(subprocess.run, [sys.executable, "-c", program, *arguments], capture_output=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", help="a segmenter, which is timed on its own test frames")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--frames", type=int, help="8 on a CPU and 512 on a GPU")
    options = parser.parse_args()
    count = options.frames or (8 if options.device == "cpu" else 512)
    with tempfile.TemporaryDirectory() as folder:
        path, frames = model_and_frames(options.checkpoint, Path(folder), options.device)
        frames = distinct_frames(frames, count + count // 4, Path(folder))
        print(f"40 samples, {hardware(options.device)}\n")
        print_header("", "frames a second", "of the model alone", "the model's share", "peak MB")
        for name, fast in (("default", False), ("fast", True)):
            print_row([name, *in_new_process(measure, path, frames, count, options.device, fast)])
    print(
        f"\n--help takes {answer_seconds('--help'):.2f} s, and a mistyped key {answer_seconds('train', 'sed=1'):.2f} s."
    )


if __name__ == "__main__":
    main()
