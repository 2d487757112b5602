"""The interface of an extractor with weights. It stands apart since `keypoints` must not import torch."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from vision_uq.relocalisation.features.keypoints import Extractor


@runtime_checkable
class LearnedExtractor(Extractor, Protocol):
    """An extractor with weights. They move to the model's device, and its file holds them."""

    def download(self) -> None:
        """Take the published weights."""

    def to(self, device: torch.device) -> None:
        """Compute on this device from now on."""

    def tensors(self) -> dict[str, Tensor]:
        """The weights, by name."""

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """The reverse of `tensors`."""
