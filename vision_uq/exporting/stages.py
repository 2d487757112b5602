"""A model's work on one photo, as three functions of tensors that `torch.export` can trace."""

from typing import Any

from torch import Tensor

from vision_uq.core.predictor import Predictor
from vision_uq.sampling.sampler import Features


class Stages:
    """`before` runs once, `fold` takes each sample's output in turn, and `after` gives the `OUTPUTS`.

    Tensors have a batch of one, except the photo (H, W, 3), which is RGB uint8. `facts` go into the file's metadata.
    """

    OUTPUTS: tuple[str, ...]
    model: Any
    facts: dict[str, Any]

    def __init__(self, model: Predictor, samples: int) -> None:
        self.model, self.samples = model, samples

    def before(self, photo: Tensor) -> Features:
        return self.model.network.trunk(self.model.description.preprocessing(photo_as_batch(photo)))

    def start(self, output: Tensor) -> list[Tensor]:
        """The statistics of no samples, for outputs like this one."""
        raise NotImplementedError

    def fold(self, statistics: list[Tensor], output: Tensor, count: Tensor) -> list[Tensor]:
        """The statistics with the output of sample `count`, which is a float and counts from 1."""
        raise NotImplementedError

    def after(self, photo: Tensor, features: Features, statistics: list[Tensor]) -> Any:
        """A result of `predict_batch`."""
        raise NotImplementedError


def photo_as_batch(photo: Tensor) -> Tensor:
    return photo.permute(2, 0, 1)[None]
