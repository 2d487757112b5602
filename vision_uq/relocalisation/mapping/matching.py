"""The keypoints of a capture's photos, and the matches between them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import dok_array
from scipy.sparse.csgraph import connected_components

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
# Photos that lie far apart need more keypoints to connect: few photos, and those that match their neighbours weakly.
MANY_KEYPOINTS = 5000
# Three photos are tied firmly if each two share so many matches.
FIRM_MATCHES = 100
LEAST_MATCHES = 20
# Where nothing tells the focal length, it starts from this share of the long side, which is a phone's.
USUAL_FOCAL = 0.85


@dataclass(frozen=True, eq=False)
class PhotoReader:
    """Finds the keypoints of the named `files`. `given` is their exact camera, and `likely` one to start from."""

    files: Mapping[str, Path]
    extractor: Extractor
    given: Camera | None
    likely: Camera | None = None
    intensity: IntensityMapping = AS_STORED

    def read_all(self, weak: Collection[str] = ()) -> list[UnposedPhoto]:
        """In order. Those that are known to be `weak` get many keypoints."""
        is_few = len(self.files) <= FEW
        return self.read({name: MANY_KEYPOINTS if is_few or name in weak else KEYPOINTS for name in self.files})

    def read(self, counts: Mapping[str, int]) -> list[UnposedPhoto]:
        """The named photos, each with about so many keypoints."""
        photos = in_threads(
            lambda name: self._read(name, counts[name]),
            counts,
            pixels=lambda _, photo: photo.camera.width * photo.camera.height,
        )
        return list(track(photos, "Finding keypoints", len(counts)))

    def _read(self, name: str, count: int) -> UnposedPhoto:
        image = read_image(self.files[name], self.intensity)
        exif = read_exif(self.files[name])
        height, width = image.shape[:2]
        intrinsics = choose_intrinsics(width, height, self.given, exif, self.likely)
        known = None if intrinsics.guessed else intrinsics.camera
        focal = exif.focal * math.hypot(width, height) if exif.focal else USUAL_FOCAL * max(width, height)
        camera = known.resized(width, height) if known else Camera.centred(width, height, focal * exif.digital_zoom)
        keypoints = Keypoints.find(self.extractor, image, camera, SHORT_SIDE, count)
        exact = bool(self.given) or camera.model == FISHEYE  # only a pinhole is estimated
        guessed = not (known or exif.focal)
        return UnposedPhoto(name, keypoints, camera, exact, guessed, keypoints_sought=count)


def link_photos(
    photos: Sequence[UnposedPhoto], reader: PhotoReader, matcher: Matcher
) -> tuple[list[UnposedPhoto], PairMatches]:
    """Match the pairs that are worth trying. Photos that match weakly are read again, with many keypoints.

    Returns:
        The photos as they were last read, and the unverified matches of the pairs that have enough.
    """
    pairs = choose_pairs([photo.keypoints.descriptors for photo in photos])
    matches = _match(photos, pairs, matcher)
    weak = [number for number in weakly_tied(matches, len(photos)) if _has_more_keypoints(photos[number])]
    photos = list(photos)
    if weak:
        richer = reader.read({photos[number].name: MANY_KEYPOINTS for number in weak})
        for number, photo in zip(weak, richer, strict=True):
            photos[number] = photo
        matches |= _match(photos, [pair for pair in pairs if not set(pair).isdisjoint(weak)], matcher)
    return photos, {pair: own for pair, own in matches.items() if len(own) >= LEAST_MATCHES}


def weakly_tied(matches: PairMatches, count: int) -> list[int]:
    """Firm triples tie the photos into groups. These photos are in none, or match a photo of another group."""
    shared = dok_array((count, count), dtype=int)
    for (first, second), own in matches.items():
        shared[first, second] = shared[second, first] = len(own)
    firm = (shared.tocsr() >= FIRM_MATCHES).astype(int)
    group_of = connected_components(firm * (firm @ firm))[1]
    is_weak = np.bincount(group_of)[group_of] == 1
    for pair, own in matches.items():
        if group_of[pair[0]] != group_of[pair[1]] and len(own) >= LEAST_MATCHES:
            is_weak[list(pair)] = True
    return np.flatnonzero(is_weak).tolist()


def _has_more_keypoints(photo: UnposedPhoto) -> bool:
    """Whether it had about as many as were sought, and those were not many."""
    return photo.keypoints_sought == KEYPOINTS and len(photo.keypoints.rays) > 0.9 * KEYPOINTS


def _match(photos: Sequence[UnposedPhoto], pairs: Sequence[tuple[int, int]], matcher: Matcher) -> PairMatches:
    def match(pair: tuple[int, int]) -> np.ndarray:
        first, second = (photos[number].keypoints.descriptors for number in pair)
        return np.stack(matcher.match(first, second), axis=1).astype(np.uint32)

    return dict(zip(pairs, track(in_threads(match, pairs, threads=2), "Matching", len(pairs)), strict=True))
