"""Dropout masks that depend on the seed, the sample index, the call site and the shape for one image, and no more."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from vision_uq.runtime.devices import to_device


def keep_mask(seed: int, sample: int, site: int, shape: Sequence[int], p: float) -> Tensor:
    """Which elements survive dropout at rate `p`: a boolean CPU tensor of `shape`.

    `site` counts the dropout calls of one forward pass from 0, leaving out those with p = 0. The mask is made on the
    CPU, by a generator of its own, so it is the same for every device and leaves the global random state alone.
    """
    digest = hashlib.blake2b(f"{seed} {sample} {site}".encode(), digest_size=8).digest()
    return random_keep_mask(shape, p, torch.Generator().manual_seed(int.from_bytes(digest, "little")))


def random_keep_mask(shape: Sequence[int], p: float, generator: torch.Generator | None = None) -> Tensor:
    """A Bernoulli(1 - p) mask cut from random 64-bit words, 16 bits an element: many times cheaper than `bernoulli_`.

    The rate is p rounded to a multiple of 1/65536.
    """
    count, threshold = math.prod(shape), round(p * 2**16) - 2**15
    if threshold >= 2**15:
        return torch.zeros(tuple(shape), dtype=torch.bool, device="cpu")
    words = torch.empty((count + 3) // 4, dtype=torch.int64, device="cpu")
    words.random_(-(2**63), None, generator=generator)
    return (words.view(torch.int16)[:count] >= threshold).view(tuple(shape))


@dataclass(frozen=True)
class Site:
    """A dropout call: its place in the pass, its rate, and the shape and memory layout of one image's mask."""

    index: int
    p: float
    shape: tuple[int, ...]
    channels_last: bool


@dataclass
class _Kept:
    seed: int | None = None
    masks: dict[tuple[object, ...], Tensor] = field(default_factory=dict)
    nbytes: int = 0


class MaskStore:
    """Stacks masks on the device, and keeps those of the latest seed for the next image, up to `capacity` bytes."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._kept = capacity, _Kept()

    def get(self, seed: int, samples: range, site: Site, device: torch.device) -> Tensor:
        """Masks (len(samples), *site.shape) as uint8."""
        # Read once, since a thread with another seed may replace it at any moment.
        if (kept := self._kept).seed != seed:
            kept = self._kept = _Kept(seed)
        key = (samples, site, device)
        masks = kept.masks.get(key)
        if masks is None:
            masks = torch.stack([keep_mask(seed, sample, site.index, site.shape, site.p) for sample in samples])
            masks = masks.view(torch.uint8)
            if site.channels_last and masks.ndim == 4:
                masks = masks.contiguous(memory_format=torch.channels_last)
            masks = to_device(masks, device)
            if kept.nbytes + masks.nbytes <= self._capacity:
                kept.masks[key] = masks
                kept.nbytes += masks.nbytes
        return masks
