"""Time and peak memory of `vision-uq predict` for 150 classes on a photo of 12 megapixels.

The network is tiny and untrained, so the memory is the library's own. It is calibrated, and has the unknown map.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
from torch import nn

import vision_uq
from benchmarks.measuring import hardware, in_new_process, peak_megabytes, print_header, print_row, seconds
from vision_uq.cli.main import main as run_command
from vision_uq.data.images import write_image
from vision_uq.segmentation.settings import SegmentationCalibrationSettings

CLASSES = 150
HEIGHT, WIDTH = 3000, 4000
# The size that the network is wrapped with, and the command's further settings.
CASES = {
    "scaled to 512x512": ((512, 512), []),
    "in tiles of 512x512": ((512, 512), ["tiled=true"]),
    "wrapped without a size": (None, []),
}


def network() -> nn.Module:
    layers = [nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Dropout(0.2), nn.Conv2d(16, CLASSES, 1)]
    return nn.Sequential(*layers, nn.Upsample(scale_factor=8, mode="bilinear"))


def prepare(folder: Path, size: tuple[int, int] | None, samples: int) -> None:
    photos = np.random.default_rng(0).integers(256, size=(3, 12, 16, 3), dtype=np.uint8)
    pairs = [(photo, photo[..., 0] % CLASSES) for photo in (cv2.resize(x, (64, 48)) for x in photos)]
    model = vision_uq.wrap_segmenter(network(), [f"class {index}" for index in range(CLASSES)], size)
    model.fit_novelty(pairs[:2])
    model.calibrate(pairs[2:], SegmentationCalibrationSettings(samples))
    model.save(folder / "model.safetensors")
    write_image(folder / "photo.jpg", cv2.resize(photos[0], (WIDTH, HEIGHT)))


def measure(arguments: list[str]) -> tuple[float, float]:
    def run() -> None:
        assert run_command(arguments) == 0

    return seconds(run), peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=4)
    options = parser.parse_args()
    rows = []
    for name, (size, settings) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(prepare, Path(folder), size, options.samples)
            files = [f"checkpoint={folder}/model.safetensors", f"input={folder}/photo.jpg", f"out={folder}/out"]
            command = ["predict", *files, "module=benchmarks.many_classes:network", f"samples={options.samples}"]
            rows.append([name, *in_new_process(measure, [*command, *settings])])
    print(f"\n{options.samples} samples, {hardware()}\n")
    print_header("the photo is", "seconds", "peak MB")
    for row in rows:
        print_row(row)


if __name__ == "__main__":
    main()
