"""Time and peak memory of `vision-uq predict` on a short and a long video, and on a very large photo.

They are made from the photos of a folder: the videos by playing them round, and the large photo as a mosaic.
"""

import argparse
import shutil
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.measuring import hardware, in_new_process, peak_megabytes, print_header, print_row, seconds
from vision_uq.data.images import image_files, read_image, write_image
from vision_uq.data.videos import writing_video
from vision_uq.settings.commands import PredictSettings
from vision_uq.workflows.predict import predict

HEIGHT, WIDTH = 6000, 8000


def make(photos: Path, path: Path, frames: int | None) -> None:
    endless = map(read_image, cycle(image_files(photos)))
    if frames:
        with writing_video(path, 25) as append:
            for frame in islice(endless, frames):
                append(frame)
    else:
        height, width = next(endless).shape[:2]
        rows = [np.hstack(list(islice(endless, -(-WIDTH // width)))) for _ in range(-(-HEIGHT // height))]
        write_image(path, np.vstack(rows)[:HEIGHT, :WIDTH])


def measure(settings: PredictSettings) -> tuple[float, float]:
    return seconds(partial(predict, settings)), peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["video", "photo"])
    parser.add_argument("checkpoint")
    parser.add_argument("photos", type=Path, help="a folder of photos of one size")
    parser.add_argument("--samples", type=int, default=40)
    parser.add_argument("--keep", type=Path, help="a folder to copy the results to, to look at them")
    options = parser.parse_args()
    videos: dict[str, int | None] = {f"{frames} frames.mp4": frames for frames in (100, 1000)}
    print(f"{options.samples} samples, {hardware()}\n")
    print_header("input", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for name, frames in (videos if options.kind == "video" else {f"{WIDTH}x{HEIGHT}.jpg": None}).items():
            in_new_process(make, options.photos, Path(folder, name), frames)
            source, out = f"{folder}/{name}", f"{folder}/results of {name}"
            settings = PredictSettings(options.checkpoint, source, out, options.samples, tiled=not frames)
            print_row([name, *in_new_process(measure, settings)])
            if options.keep:
                shutil.copytree(out, options.keep / name)


if __name__ == "__main__":
    main()
