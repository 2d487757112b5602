"""The way of a photo through every command: read ahead, batched, sampled and scored on the device, written behind.

Only what a job's `compute` returns comes back to the host, while the next batch is already being queued.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from vision_uq.data.dataset import Sample
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.background import in_threads
from vision_uq.runtime.devices import fetch, to_device

Item = TypeVar("Item")
Result = TypeVar("Result")
Arrays = dict[str, np.ndarray]
# One photo fills a CPU, and a batch would only leave its cache.
GPU_BATCH = 8
MOST_BATCH_PIXELS = 2**22


@dataclass(frozen=True)
class Batch:
    """Consecutive samples of one size and one camera."""

    samples: list[Sample]
    device: torch.device

    @property
    def camera(self) -> Camera | None:
        return self.samples[0].camera

    @property
    def images(self) -> Tensor:
        """RGB uint8 (B, 3, H, W), on the device."""
        return self.stacked("image").permute(0, 3, 1, 2)

    def stacked(self, field: str) -> Tensor:
        """One array of every sample (B, ...), on the device."""
        return to_device(torch.from_numpy(np.stack([getattr(sample, field) for sample in self.samples])), self.device)


@dataclass(frozen=True)
class Job(Generic[Result]):
    """`compute` runs in order, and gives tensors (B, ...). `finish` gets each sample's rows of them, in any thread."""

    compute: Callable[[Batch], Mapping[str, Tensor]]
    finish: Callable[[Sample, Arrays], Result]
    # Where the job cannot take just any.
    batch_size: int | None = None


def read_samples(read: Callable[[Item], Sample | None], items: Iterable[Item]) -> Iterator[Sample]:
    """Decode ahead of the model. An item that `read` gives None for is passed over."""
    return filter(None, in_threads(read, items, pixels=lambda _, sample: _pixels(sample) if sample else 0))


def batches(samples: Iterable[Sample], device: torch.device, size: int | None = None) -> Iterator[Batch]:
    """Of at most `size` samples, and of fewer where they are large."""
    size = size or (1 if device.type == "cpu" else GPU_BATCH)
    waiting: list[Sample] = []
    for sample in samples:
        if waiting and (sample.image.shape, sample.camera) != (waiting[0].image.shape, waiting[0].camera):
            yield Batch(waiting, device)
            waiting = []
        waiting.append(sample)
        if len(waiting) == size or (len(waiting) + 1) * _pixels(sample) > MOST_BATCH_PIXELS:
            yield Batch(waiting, device)
            waiting = []
    if waiting:
        yield Batch(waiting, device)


def run(job: Job[Result], samples: Iterable[Sample], device: torch.device, size: int | None = None) -> Iterator[Result]:
    """Each sample's result, in order."""

    def finish(sample: Sample, arrived: Callable[[], dict[str, Tensor]], row: int) -> Result:
        return job.finish(sample, {name: x[row].numpy() for name, x in arrived().items()})

    def computed() -> Iterator[partial[Result]]:
        for batch in batches(samples, device, job.batch_size or size):
            arrived = fetch(job.compute(batch))
            yield from (partial(finish, sample, arrived, row) for row, sample in enumerate(batch.samples))

    return in_threads(partial.__call__, computed(), pixels=lambda call, _: _pixels(call.args[0]))


def _pixels(sample: Sample) -> int:
    return sample.image.shape[0] * sample.image.shape[1]
