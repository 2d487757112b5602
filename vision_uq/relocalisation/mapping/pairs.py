"""Which photos to match: neighbours in time, and those that look alike, which close loops."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.vq import kmeans2, vq

# Up to this many photos, every pair is matched.
FEW = 40
STEPS = (1, 2, 3, 5, 8)
LOOKALIKES = 6
WORDS = 32


def choose_pairs(descriptors: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """Given each photo's SIFT descriptors (N, 128), in the order of capture."""
    count = len(descriptors)
    if count <= FEW:
        return [(first, second) for second in range(count) for first in range(second)]
    pairs = {(first, first + step) for step in STEPS for first in range(count - step)}
    summaries = summarise(descriptors)
    for first, summary in enumerate(summaries):
        similarity = summaries @ summary
        similarity[max(0, first - STEPS[-1]) : first + STEPS[-1] + 1] = -2
        pairs |= {(min(first, x), max(first, x)) for x in np.argsort(-similarity)[:LOOKALIKES].tolist()}
    return sorted(pairs)


def summarise(descriptors: Sequence[np.ndarray]) -> np.ndarray:
    """A unit vector for each photo, (P, WORDS x 128): VLAD (Jégou et al. 2010), on words learnt from these photos."""
    sample = np.concatenate([x[:: 1 + len(x) * len(descriptors) // 20_000] for x in descriptors]).astype(np.float32)
    summaries = np.zeros((len(descriptors), WORDS, 128), np.float32)
    if len(sample) < 10 * WORDS:
        return summaries.reshape(len(descriptors), -1)
    words = kmeans2(sample, sample[:: len(sample) // WORDS][:WORDS], minit="matrix")[0]
    for summary, own in zip(summaries, descriptors, strict=True):
        if len(own):
            nearest = vq(own := own.astype(np.float32), words)[0]
            summary[:] = np.eye(WORDS, dtype=np.float32)[nearest].T @ (own - words[nearest])
    flat = _unit(summaries).reshape(len(descriptors), -1)
    return _unit(flat - flat.mean(axis=0))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-9)
