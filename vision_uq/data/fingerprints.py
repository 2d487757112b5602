"""Knowing a photo again after it was resized, compressed, brightened, mirrored or turned by quarters.

A fingerprint is a few random sums of the sizes of a thumbnail's cosine coefficients. Mirroring changes only their
signs. The signs are also what says where things are, so no picture can be recovered without them.
"""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial.distance import pdist

# Model files hold fingerprints, so these four cannot change.
SIDE = 96
FREQUENCIES = 32
LENGTH = 120
# Light that is this many standard deviations above the mean is cut off, since a brighter copy has lost it.
HIGHLIGHTS = 0.3

# Distances run from 0 to about 1.4, which is that of unrelated photos. Copies lie within this one of each other.
COPY_DISTANCE = 0.3
# Or within this one, where detail may have been lost: they differ in size, or are so small that JPEG blurs them.
LOSSY_DISTANCE = 0.6
RESIZED_AREA_RATIO = 1.2
SMALL_AREA = 160 * 160
# Copies are also this many times further from any other photo. The frames of a video are not: they form a chain.
ISOLATION = 2.0
UNRELATED_DISTANCE = 0.9
# More look-alikes than this are different things before a fixed camera.
MOST_COPIES = 24
_ROWS_AT_ONCE = 1024


def fingerprint(photo: np.ndarray) -> str | None:
    """Of an RGB uint8 photo (H, W, 3), as the text `PIXELS:SUMS`. A blank photo has none."""
    grey = cv2.cvtColor(np.ascontiguousarray(photo), cv2.COLOR_RGB2GRAY).astype(np.float32)
    # Scaling by area would make blocks of a small photo's pixels.
    enlarged = cv2.resize(grey, np.maximum(grey.shape[::-1], SIDE), interpolation=cv2.INTER_CUBIC)
    thumbnail = cv2.resize(enlarged, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    thumbnail = np.minimum(thumbnail, thumbnail.mean() + HIGHLIGHTS * thumbnail.std())
    if np.ptp(thumbnail) < 0.01:
        return None
    detail = thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), 2)
    # Evening out the contrast undoes a change of gamma, and keeps one strong edge from standing for the whole photo.
    energy = cv2.blur(detail**2, (7, 7))
    sizes = np.abs(cv2.dct(detail / np.sqrt(energy + energy.mean()))[:FREQUENCIES, :FREQUENCIES])
    sizes = sizes + sizes.T  # a quarter turn swaps the axes
    # All photos share the smooth part of a spectrum.
    sums = _random_signs() @ (sizes - cv2.blur(sizes, (5, 5))).ravel()
    if not sums.any():
        return None
    rounded = np.round(127 * sums / np.abs(sums).max()).astype(np.int8)
    return f"{grey.size}:{base64.b64encode(rounded.tobytes()).decode()}"


def copies_among(fingerprints: Sequence[str | None]) -> list[list[int]]:
    """The sets of places whose photos are copies of one another."""
    places_of: dict[str, list[int]] = {}
    for place, text in enumerate(fingerprints):
        if text:
            places_of.setdefault(text, []).append(place)
    if not places_of:
        return []
    parts = [text.split(":") for text in places_of]
    areas = np.array([int(area) for area, _ in parts])
    vectors = np.array([np.frombuffer(base64.b64decode(sums), np.int8) for _, sums in parts], np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    # A later cluster takes in any earlier one that it meets.
    owner = np.arange(len(vectors))
    for rows in _isolated_clusters(vectors):
        is_lossy = areas[rows].min() < max(SMALL_AREA, areas[rows].max() / RESIZED_AREA_RATIO)
        if pdist(vectors[rows]).max() <= (LOSSY_DISTANCE if is_lossy else COPY_DISTANCE):
            owner[rows] = min(rows)
    copies: dict[int, list[int]] = {}
    for row, own in zip(owner.tolist(), places_of.values(), strict=True):
        copies.setdefault(row, []).extend(own)
    return [sorted(places) for places in copies.values() if len(places) > 1]


def _isolated_clusters(vectors: np.ndarray) -> Iterator[list[int]]:
    """The small clusters of single linkage among unit vectors (N, D) that lie well apart from all other rows."""
    most = min(MOST_COPIES, max(4, len(vectors) // 2))
    clusters = DisjointSet(range(len(vectors)))
    longest_link: dict[int, float] = {}
    for distance, first, second in sorted(_links(vectors)):
        if clusters.connected(first, second):
            continue
        for root in (clusters[first], clusters[second]):
            if ISOLATION * longest_link.pop(root, np.inf) <= distance and clusters.subset_size(root) <= most:
                yield list(clusters.subset(root))
        clusters.merge(first, second)
        longest_link[clusters[first]] = distance
    yield from (list(clusters.subset(root)) for root in longest_link if clusters.subset_size(root) <= most)


def _links(vectors: np.ndarray) -> Iterator[tuple[float, int, int]]:
    """(distance, row, row) from each unit vector to enough of its nearest to reach out of any set of copies."""
    count = min(len(vectors), MOST_COPIES + 1)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        distances = np.sqrt(np.maximum(0, 2 - 2 * vectors[start : start + _ROWS_AT_ONCE] @ vectors.T))
        for row, nearest in enumerate(np.argpartition(distances, count - 1, axis=1)[:, :count]):
            for other in nearest[distances[row, nearest] < UNRELATED_DISTANCE].tolist():
                yield float(distances[row, other]), start + row, other


@cache
def _random_signs() -> np.ndarray:
    """(LENGTH, FREQUENCIES ** 2) of 1 and -1. They come from a hash, which no release of NumPy can change."""
    stream = hashlib.shake_128(b"vision-uq fingerprint").digest(LENGTH * FREQUENCIES**2 // 8)
    return 2 * np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(LENGTH, -1).astype(np.float32) - 1
