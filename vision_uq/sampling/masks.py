"""Dropout masks that depend on the seed, the sample index, the call site and the shape for one image, and no more."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.runtime.devices import to_device

# This share of a store holds masks as they are used, and the rest holds them packed.
_PLAIN_SHARE = 1 / 8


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
    """The masks of one seed, by samples, site and device. The `packed` ones take a bit for each element."""

    seed: int | None = None
    plain: dict[tuple[range, Site, torch.device], Tensor] = field(default_factory=dict)
    packed: dict[tuple[range, Site, torch.device], Tensor] = field(default_factory=dict)
    nbytes: int = 0


class MaskStore:
    """Stacks masks on the device, and keeps those of the latest seed for the next image, up to `capacity` bytes.

    With a `period`, a mask repeats itself after that many elements, so that one stored stretch serves any shape.
    """

    def __init__(self, capacity: int, period: int | None = None) -> None:
        self._capacity = capacity
        self._period = period
        self._kept = _Kept()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": _Kept()}

    def get(self, seed: int, samples: range, site: Site, device: torch.device) -> Tensor:
        """Masks (len(samples), *site.shape) as uint8."""
        # Read once, since a thread with another seed may replace it at any moment.
        if (kept := self._kept).seed != seed:
            kept = self._kept = _Kept(seed)
        key = (samples, site, device)
        if key in kept.plain:
            return kept.plain[key]
        # The masks' axes, from the slowest in memory to the fastest.
        axes = (0, 2, 3, 1) if site.channels_last and len(site.shape) == 3 else tuple(range(1 + len(site.shape)))
        if key in kept.packed:
            masks = _unpack(kept.packed[key], [(len(samples), *site.shape)[axis] for axis in axes])
            return masks.movedim(tuple(range(len(axes))), axes)
        drawn = torch.stack([self._draw(seed, sample, site) for sample in samples]).view(torch.uint8)
        in_memory = to_device(drawn.permute(axes).contiguous(), device)
        masks = in_memory.movedim(tuple(range(len(axes))), axes)
        if kept.nbytes + masks.nbytes <= self._capacity * _PLAIN_SHARE:
            kept.plain[key] = masks
            kept.nbytes += masks.nbytes
        elif kept.nbytes + masks.nbytes / 8 <= self._capacity:
            kept.packed[key] = _pack(in_memory)
            kept.nbytes += kept.packed[key].nbytes
        elif any(x.index == site.index and x.shape != site.shape for _, x, _ in [*kept.plain, *kept.packed]):
            self._kept = _Kept(seed)  # photos of another size have filled it
        return masks

    def _draw(self, seed: int, sample: int, site: Site) -> Tensor:
        count = math.prod(site.shape)
        if self._period is None or count <= self._period:
            return keep_mask(seed, sample, site.index, site.shape, site.p)
        stretch = keep_mask(seed, sample, site.index, (self._period,), site.p)
        return stretch.repeat(math.ceil(count / self._period))[:count].view(site.shape)


def _pack(masks: Tensor) -> Tensor:
    """Each eighth of the elements goes into one bit of every byte."""
    eighths = F.pad(masks.flatten(), (0, -masks.numel() % 8)).view(8, -1)
    return (eighths * _bits(masks.device)).sum(dim=0, dtype=torch.uint8)


def _unpack(packed: Tensor, shape: Sequence[int]) -> Tensor:
    return (packed & _bits(packed.device)).clamp_max_(1).flatten()[: math.prod(shape)].view(tuple(shape))


def _bits(device: torch.device) -> Tensor:
    return 2 ** torch.arange(8, dtype=torch.uint8, device=device)[:, None]
