"""The keypoints of a capture's photos, and the matches between them."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vision_uq.data.exif import read_exif
from vision_uq.data.images import AS_STORED, read_image
from vision_uq.data.intensity import IntensityMapping
from vision_uq.geometry.cameras import FISHEYE, Camera
from vision_uq.relocalisation.features.keypoints import Extractor, Keypoints, Matcher
from vision_uq.relocalisation.intrinsics import choose_intrinsics
from vision_uq.relocalisation.mapping.pairs import FEW, choose_pairs
from vision_uq.relocalisation.mapping.records import PairMatches, UnposedPhoto
from vision_uq.runtime.background import in_threads
from vision_uq.runtime.progress import track

SHORT_SIDE = 720
KEYPOINTS = 1500
# Few photos lie far apart, and need more keypoints to connect.
KEYPOINTS_OF_FEW = 5000
LEAST_MATCHES = 20
# Where nothing tells the focal length, it starts from this share of the long side, which is a phone's.
USUAL_FOCAL = 0.85


def read_photos(
    paths: Mapping[str, Path],
    extractor: Extractor,
    given: Camera | None,
    likely: Camera | None = None,
    intensity: IntensityMapping = AS_STORED,
) -> list[UnposedPhoto]:
    """The named photos' keypoints. `given` is their exact camera, and `likely` one to start from."""
    count = KEYPOINTS_OF_FEW if len(paths) <= FEW else KEYPOINTS

    def read(name: str) -> UnposedPhoto:
        image = read_image(paths[name], intensity)
        exif = read_exif(paths[name])
        height, width = image.shape[:2]
        intrinsics = choose_intrinsics(width, height, given, exif, likely)
        known = None if intrinsics.guessed else intrinsics.camera
        focal = exif.focal * math.hypot(width, height) if exif.focal else USUAL_FOCAL * max(width, height)
        camera = known.resized(width, height) if known else Camera.centred(width, height, focal * exif.digital_zoom)
        keypoints = Keypoints.find(extractor, image, camera, SHORT_SIDE, count)
        exact = bool(given) or camera.model == FISHEYE  # only a pinhole is estimated
        return UnposedPhoto(name, keypoints, camera, exact=exact, guessed=not (known or exif.focal))

    photos = in_threads(read, paths, pixels=lambda _, photo: photo.camera.width * photo.camera.height)
    return list(track(photos, "Finding keypoints", len(paths)))


def match_photos(photos: Sequence[UnposedPhoto], matcher: Matcher) -> PairMatches:
    """The matches of those pairs that are worth trying, and have enough. They are not yet verified by geometry."""
    descriptors = [photo.keypoints.descriptors for photo in photos]

    def match(pair: tuple[int, int]) -> np.ndarray:
        return np.stack(matcher.match(descriptors[pair[0]], descriptors[pair[1]]), axis=1).astype(np.uint32)

    pairs = choose_pairs(descriptors)
    found = track(in_threads(match, pairs, threads=2), "Matching", len(pairs))
    return {pair: matches for pair, matches in zip(pairs, found, strict=True) if len(matches) >= LEAST_MATCHES}
