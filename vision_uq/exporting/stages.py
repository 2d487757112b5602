"""A model's work on one photo, as three functions of tensors that `torch.export` can trace."""

from typing import Any

import torch
from torch import Tensor

from vision_uq.core.predictor import Predictor
from vision_uq.runtime.errors import ConfigError
from vision_uq.sampling.sampler import Features
from vision_uq.settings.commands import DecisionSettings


class Stages:
    """`before` runs once, `fold` takes each sample's output in turn, and `after` gives the `outputs`.

    Tensors have a batch of one, except the photo (H, W, 3), which is RGB uint8. `facts` go into the file's metadata.
    A model that works in tiles has `tile_outputs`. Those three stages then run on each tile that `cut` gives, and
    `join` makes the result.
    """

    outputs: tuple[str, ...]
    tile_outputs: tuple[str, ...] = ()
    model: Any
    facts: dict[str, Any]

    def __init__(self, model: Predictor, samples: int, embed: bool = False) -> None:
        self.model, self._preprocessing = model, model.description.preprocessing
        example = self._preprocessing(torch.zeros(1, 3, *self._preprocessing.scaled_size))
        # Without dropout, there are only as many samples as members.
        self.samples, self.members = model.source.start(example).count(samples), model.source.members(example, embed)

    def before(self, photo: Tensor) -> list[Features]:
        """Each member's features."""
        return self.members.trunk(self._preprocessing(photo_as_batch(photo)))

    def start(self, output: Tensor) -> list[Tensor]:
        """The statistics of no samples, for outputs like this one."""
        raise NotImplementedError

    def fold(self, statistics: list[Tensor], output: Tensor, count: Tensor) -> list[Tensor]:
        """The statistics with the output of sample `count`, which is a float and counts from 1."""
        raise NotImplementedError

    def after(self, photo: Tensor, features: Features, statistics: list[Tensor]) -> Any:
        """A result of `predict_batch`."""
        raise NotImplementedError

    def cut(self, photo: Tensor) -> Tensor:
        """The tiles (N, h, w, 3)."""
        raise NotImplementedError

    def join(self, photo: Tensor, tiles: dict[str, Tensor]) -> Any:
        """A result of `predict_batch`, from the `tile_outputs` (N, ...)."""
        raise NotImplementedError

    def request(self, settings: DecisionSettings) -> None:
        """Add the outputs that the settings ask for."""
        if asked := settings.decisions():
            raise ConfigError(f"{next(iter(asked))} is for segmentation models only.")

    def read(self, result: Any) -> dict[str, Tensor]:
        """The `outputs` of a result of `predict_batch`."""
        return {name: getattr(result, name) for name in self.outputs}


def photo_as_batch(photo: Tensor) -> Tensor:
    return photo.permute(2, 0, 1)[None]
