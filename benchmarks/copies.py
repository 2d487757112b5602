"""How many changed photos are found to be copies, among all of a data set, and how many others are taken for copies."""

import argparse
from collections.abc import Callable

import cv2
import numpy as np

import vision_uq
from benchmarks.measuring import print_header, print_row
from vision_uq.data.fingerprints import copies_among, fingerprint


def compressed(photo: np.ndarray, quality: int) -> np.ndarray:
    content = cv2.imencode(".jpg", photo[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(content, cv2.IMREAD_COLOR)[..., ::-1]


def scaled(photo: np.ndarray, factor: float) -> np.ndarray:
    size = (round(photo.shape[1] * factor), round(photo.shape[0] * factor))
    return cv2.resize(photo, size, interpolation=cv2.INTER_AREA)


CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "JPEG 75": lambda photo: compressed(photo, 75),
    "JPEG 40": lambda photo: compressed(photo, 40),
    "half size": lambda photo: scaled(photo, 0.5),
    "30% brighter": lambda photo: cv2.convertScaleAbs(photo, alpha=1.3),
    "mirrored": np.fliplr,
    "all at once": lambda photo: compressed(cv2.convertScaleAbs(scaled(photo, 0.6), alpha=1.15)[:, ::-1], 60),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--copies", type=int, default=40, help="photos to change in each data set")
    options = parser.parse_args()
    print_header("data", "photos", "others joined", "of those, across splits", *CHANGES)
    for root in options.data:
        data = vision_uq.open_dataset(root, "all")
        own = [fingerprint(data.photo(frame)) for frame in data.frames]
        # Some data sets hold the very same photo twice, which is no mistake.
        joined = [places for places in copies_among(own) if len({own[place] for place in places}) > 1]
        across = [places for places in joined if len({data.frames[place].split for place in places}) > 1]
        chosen = np.linspace(0, len(data) - 1, options.copies).round().astype(int).tolist()
        photos = [data.photo(data.frames[place]) for place in chosen]
        found = []
        for change in CHANGES.values():
            sets = copies_among([*own, *(fingerprint(change(photo)) for photo in photos)])
            pairs = ({place, len(own) + number} for number, place in enumerate(chosen))
            found.append(np.mean([any(pair <= {*places} for places in sets) for pair in pairs]))
        print_row([data.root.name, len(data), sum(map(len, joined)), sum(map(len, across)), *found])


if __name__ == "__main__":
    main()
