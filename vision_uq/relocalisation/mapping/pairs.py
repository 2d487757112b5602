"""Which photos to match: neighbours in time, and those that look alike, which close loops."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.vq import kmeans2, vq

# Up to this many photos, every pair is matched.
FEW = 40
# Otherwise each photo is matched with those this many steps later, and with this many others that look like it.
STEPS = (1, 2, 3, 5, 8)
LOOKALIKES = 6
# The size of VLAD's vocabulary.
WORDS = 32


def choose_pairs(descriptors: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """Given each photo's descriptors (N, D), in the order of capture."""
    count = len(descriptors)
    if count <= FEW:
        return [(first, second) for second in range(count) for first in range(second)]
    pairs = {(first, first + step) for step in STEPS for first in range(count - step)}
    vectors = vlad(descriptors)
    for first, vector in enumerate(vectors):
        similarity = vectors @ vector
        similarity[max(0, first - STEPS[-1]) : first + STEPS[-1] + 1] = -2
        pairs |= {(min(first, x), max(first, x)) for x in np.argsort(-similarity)[:LOOKALIKES].tolist()}
    return sorted(pairs)


def vlad(descriptors: Sequence[np.ndarray]) -> np.ndarray:
    """A unit vector for each photo, (P, WORDS x D): VLAD (Jégou et al. 2010), on words learnt from these photos."""
    sample = np.concatenate([x[:: 1 + len(x) * len(descriptors) // 20_000] for x in descriptors]).astype(np.float32)
    vectors = np.zeros((len(descriptors), WORDS, sample.shape[1]), np.float32)
    if len(sample) < 10 * WORDS:
        return vectors.reshape(len(descriptors), -1)
    words = kmeans2(sample, sample[:: len(sample) // WORDS][:WORDS], minit="matrix")[0]
    for vector, own in zip(vectors, descriptors, strict=True):
        if len(own):
            own = own.astype(np.float32)
            nearest = vq(own, words)[0]
            vector[:] = np.eye(WORDS, dtype=np.float32)[nearest].T @ (own - words[nearest])
    flat = _unit(vectors).reshape(len(descriptors), -1)
    return _unit(flat - flat.mean(axis=0))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-9)
