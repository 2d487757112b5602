"""The examples that training draws, in an order that depends on the seed alone."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
import torch

from vision_uq.data.augmentation import Augmentation
from vision_uq.data.dataset import Dataset, Sample
from vision_uq.runtime.background import Indexed, in_threads
from vision_uq.sampling.sampler import Features

# The network's input as {"pixels": uint8 (3, H, W)}, or its frozen features; and the target.
Example = tuple[Features, np.ndarray]


class Views:
    """Numbered views of each frame. View 0 is the frame as inference sees it, and the others are augmented.

    `by_content`, a view follows from the photo and not from its place, so its cached features serve any set with it.
    """

    def __init__(
        self,
        frames: Dataset,
        augmentation: Augmentation,
        target: Callable[[Sample], np.ndarray],
        seed: int,
        by_content: bool = True,
    ) -> None:
        self._by_content = by_content
        self.frames = frames
        self._augmentation = augmentation
        self._target = target
        self._seed = seed
        # A photo that is listed again gets other views.
        counters: dict[Path, Iterator[int]] = defaultdict(count)
        self._repeats = [next(counters[frame.image_path]) for frame in frames.frames]

    def __len__(self) -> int:
        return len(self.frames)

    def example(self, frame: int, view: int) -> Example:
        sample = self.frames[frame]
        key: tuple[int, ...] = (self._seed, view, frame)
        if self._by_content:
            key = (self._seed, view, zlib.crc32(np.ascontiguousarray(sample.image).data), self._repeats[frame])
        seen = self._augmentation(sample, key) if view else self._augmentation.plain(sample)
        return {"pixels": torch.tensor(np.ascontiguousarray(seen.image)).permute(2, 0, 1)}, self._target(seen)

    def __getitem__(self, frame: int) -> Example:
        return self.example(frame, 0)


class LiveViews:
    """A new augmented view in every epoch."""

    def __init__(self, views: Views) -> None:
        self._views = views

    def __call__(self, frame: int, epoch: int) -> Example:
        return self._views.example(frame, epoch + 1)


class CachedViews:
    """Takes turns among each frame's cached examples, which are listed by view and then by frame."""

    def __init__(self, examples: Sequence[Example], frames: int) -> None:
        self._examples = examples
        self._frames = frames

    def __call__(self, frame: int, epoch: int) -> Example:
        view = (frame + epoch) % (len(self._examples) // self._frames)
        return self._examples[view * self._frames + frame]


class Schedule:
    """All the examples of a training run as one list: epoch after epoch, each in an order of its own."""

    def __init__(self, source: Callable[[int, int], Example], frames: int, length: int, seed: int) -> None:
        self._source = source
        self._frames = frames
        self._length = length
        self._seed = seed

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Example:
        epoch, place = divmod(index, self._frames)
        return self._source(int(_order(self._seed, epoch, self._frames)[place]), epoch)


class FoldSchedule:
    """For an ensemble whose members each take `batch` examples of a step in turn, from `frames` of their own."""

    def __init__(
        self, source: Callable[[int, int], Example], frames: Sequence[np.ndarray], batch: int, steps: int, seed: int
    ) -> None:
        def among(own: np.ndarray) -> Callable[[int, int], Example]:
            return lambda place, epoch: source(int(own[place]), epoch)

        self._batch = batch
        self._members = [Schedule(among(x), len(x), steps * batch, seed + 1000 * n) for n, x in enumerate(frames)]

    def __len__(self) -> int:
        return sum(map(len, self._members))

    def __getitem__(self, index: int) -> Example:
        step, member = divmod(index // self._batch, len(self._members))
        return self._members[member][step * self._batch + index % self._batch]


class Excerpts:
    """What `excerpt` takes of each of the `examples`. That depends on the seed and the example's place alone."""

    def __init__(
        self,
        examples: Indexed[Example],
        excerpt: Callable[[Features, np.ndarray, np.random.Generator], Example],
        seed: int,
    ) -> None:
        self._examples = examples
        self._excerpt = excerpt
        self._seed = seed

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Example:
        return self._excerpt(*self._examples[index], np.random.default_rng((self._seed, index)))


@lru_cache(maxsize=64)
def _order(seed: int, epoch: int, frames: int) -> np.ndarray:
    return np.random.default_rng((seed, epoch)).permutation(frames)


def load_batches(examples: Indexed[Example], size: int, threads: int, first: int = 0) -> Iterator[Example]:
    """The batches from number `first` on, which `threads` prepare ahead.

    Decoding, augmenting and stacking release Python's lock. Unlike processes, threads need no copy of the feature
    cache, start alike on every system, and cannot outlive a failure.
    """

    def load(start: int) -> Example:
        chosen = [examples[index] for index in range(start, min(start + size, len(examples)))]
        # In the channels-last layout that the examples have already.
        inputs = {
            name: torch.stack([features[name].permute(1, 2, 0) for features, _ in chosen]).permute(0, 3, 1, 2)
            for name in chosen[0][0]
        }
        return inputs, np.stack([target for _, target in chosen])

    return in_threads(load, range(first * size, len(examples), size), threads)
