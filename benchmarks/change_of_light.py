"""A map of a walk by day, asked by night and from the other side of the path.

The data is Gardens Point Walking, as the folders day/, night/ and other-side/. It has no poses, but photos with the
same number show the same place, to about two frames. A pose counts as placed if the number of the mapped frame that is
nearest to it is within three of the photo's.
"""

import argparse
import os
import re
from pathlib import Path

import numpy as np

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.data.images import image_tree
from vision_uq.runtime.progress import track

MOST_FRAMES_OFF = 3


def frame_number(path: Path) -> int:
    return int(re.findall(r"\d+", path.stem)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--out", required=True, type=Path, help="for the map. A finished one is used as it is")
    parser.add_argument("--features", default="aliked")
    options = parser.parse_args()
    path = vision_uq.make_map(options.data / "day", options.out, overrides=[f"features={options.features}"])
    minutes = sum(os.times()[:4]) / 60  # with the process that runs structure from motion
    model, mapped = vision_uq.load(path), vision_uq.open_dataset(options.out)
    numbers = np.array([frame_number(frame.image_path) for frame in mapped.frames])
    print(f"{len(numbers)} frames are one map, after {minutes:.1f} CPU minutes.\n")
    print_header("photos", "count", "localised", "placed", "trusted", "trusted elsewhere", "told to use ALIKED")
    for name in ("night", "other-side"):
        rows = []
        for photo in track(image_tree(options.data / name), "Localising"):
            result = model.predict(photo)
            nearest = numbers[np.linalg.norm(mapped.poses[:, :3, 3] - result.position, axis=1).argmin()]
            placed = result.localised and abs(nearest - frame_number(photo)) <= MOST_FRAMES_OFF
            told = "features=aliked" in str(result.reason)
            rows.append([result.localised, placed, result.trusted, result.trusted and not placed, told])
        print_row([name, len(rows), *np.sum(rows, axis=0)])


if __name__ == "__main__":
    main()
