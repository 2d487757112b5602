"""The examples that training draws, in an order that depends on the seed alone."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from vision_uq.data.augmentation import Augmentation
from vision_uq.data.dataset import Dataset, Sample
from vision_uq.sampling.sampler import Features

# The network's input as {"pixels": uint8 (3, H, W)}, or its frozen features; and the target.
Example = tuple[Features, Tensor]


class Views:
    """Numbered views of each frame. View 0 is the frame as inference sees it, and the others are augmented."""

    def __init__(self, frames: Dataset, augmentation: Augmentation, target: Callable[[Sample], Tensor], seed: int):
        self.frames, self._augmentation, self._target, self._seed = frames, augmentation, target, seed

    def __len__(self) -> int:
        return len(self.frames)

    def example(self, frame: int, view: int) -> Example:
        sample = self.frames[frame]
        seen = self._augmentation(sample, (self._seed, view, frame)) if view else self._augmentation.plain(sample)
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
        self._examples, self._frames = examples, frames

    def __call__(self, frame: int, epoch: int) -> Example:
        view = (frame + epoch) % (len(self._examples) // self._frames)
        return self._examples[view * self._frames + frame]


class Schedule(torch.utils.data.Dataset):
    """All the examples of a training run as one list: epoch after epoch, each in an order of its own."""

    def __init__(self, source: Callable[[int, int], Example], frames: int, length: int, seed: int) -> None:
        self._source, self._frames, self._length, self._seed = source, frames, length, seed

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Example:
        epoch, place = divmod(index, self._frames)
        return self._source(int(_order(self._seed, epoch, self._frames)[place]), epoch)


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, frames: int) -> np.ndarray:
    return np.random.default_rng((seed, epoch)).permutation(frames)
