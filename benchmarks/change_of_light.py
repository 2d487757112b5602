"""A map of a walk by day, asked by night and from the other side of the path.

The data is Gardens Point Walking, as the folders day/, night/ and other-side/. It has no poses, but photos with the
same number show the same place, to about two frames. A pose is in its place if the number of the mapped frame that is
nearest to it is within three of the photo's.

If the walk falls into pieces, each piece gets a model of its own, and every photo is given to every model.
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


class MappedPiece:
    """A model, and the posed frames that it was made of."""

    def __init__(self, model_file: Path, folder: Path) -> None:
        frames = vision_uq.open_dataset(folder)
        self.model = vision_uq.load(model_file)
        self.numbers = np.array([frame_number(frame.image_path) for frame in frames.frames])
        self.positions = frames.poses[:, :3, 3]

    def score(self, photo: Path) -> dict[str, bool]:
        result = self.model.predict(photo)
        nearest = self.numbers[np.linalg.norm(self.positions - result.position, axis=1).argmin()]
        is_in_place = result.localised and abs(nearest - frame_number(photo)) <= MOST_FRAMES_OFF
        return {
            "of this piece": self.numbers.min() <= frame_number(photo) <= self.numbers.max(),
            "in their place": is_in_place,
            "trusted there": result.trusted and is_in_place,
            "trusted elsewhere": result.trusted and not is_in_place,
            "told to use ALIKED": "features=aliked" in str(result.reason),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--out", required=True, type=Path, help="for the map and the models. Finished ones are kept")
    parser.add_argument("--features", default="aliked")
    options = parser.parse_args()
    overrides = [f"features={options.features}"]
    folder = options.out / "map"
    pieces = [MappedPiece(vision_uq.make_map(options.data / "day", folder, overrides=overrides), folder)]
    minutes = sum(os.times()[:4]) / 60  # with the process that runs structure from motion
    print(f"{len(pieces[0].numbers)} frames are one map, after {minutes:.1f} CPU minutes.\n")
    for other in sorted(folder.glob("pieces/*")):
        model_file = options.out / other.name / "model.safetensors"
        if not model_file.exists():
            vision_uq.train("geometric", other, model_file.parent, overrides)
        pieces.append(MappedPiece(model_file, other))

    rows = []
    for name in ("night", "other-side"):
        photos = list(image_tree(options.data / name))
        scores = [[piece.score(photo) for piece in pieces] for photo in track(photos, "Localising")]
        for column, piece in enumerate(pieces):
            counts = {key: sum(own[column][key] for own in scores) for key in scores[0][column]}
            frames = f"{len(piece.numbers)}, from {piece.numbers.min()} to {piece.numbers.max()}"
            rows.append({"photos": f"{len(photos)}, {name}", "the piece's frames": frames, **counts})
    print_header(*rows[0])
    for row in rows:
        print_row(list(row.values()))


if __name__ == "__main__":
    main()
