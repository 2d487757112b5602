"""Running a network's frozen part once for each photo, where several steps read the same photos in turn."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from vision_uq.core.network import Network
from vision_uq.sampling.sampler import Features


class FrozenOutputs:
    """Keeps the outputs for the first batches that it sees on the CPU, until they fill `room` bytes."""

    def __init__(self, room: float) -> None:
        self._room = room
        self._known: dict[tuple[bytes, torch.Size, bool], Features] = {}

    def get(self, frozen: Callable[[Tensor], Features], images: Tensor) -> Features:
        """`frozen(images)`. It must always be the same function."""
        if not images.is_cpu:  # a GPU computes them sooner than it could send the images to be recognised
            return frozen(images)
        key = (hashlib.sha256(images.numpy().tobytes()).digest(), images.shape, torch.is_autocast_enabled("cpu"))
        if key in self._known:
            return dict(self._known[key])
        features = frozen(images)
        self._room -= sum(x.nbytes for x in features.values())
        if self._room >= 0:
            self._known[key] = dict(features)
        return features


@contextmanager
def remembering_frozen(network: Network, room: float) -> Iterator[None]:
    """Within this, the network's frozen part remembers up to `room` bytes of its outputs."""
    outputs = FrozenOutputs(room)
    frozen = network.frozen
    vars(network)["frozen"] = lambda images: outputs.get(frozen, images)
    try:
        yield
    finally:
        del vars(network)["frozen"]
