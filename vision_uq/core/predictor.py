"""What a Segmenter and a Relocaliser have in common."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, get_args

import numpy as np
import pydantic
import torch
from torch import Tensor

from vision_uq.core.model_file import ModelFile, write_model_file
from vision_uq.core.network import Network
from vision_uq.data.dataset import Dataset
from vision_uq.data.images import check_size, read_image
from vision_uq.data.preprocessing import Preprocessing, as_batch
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.devices import choose_device, choose_precision
from vision_uq.runtime.errors import DataError
from vision_uq.sampling.sampler import Sampler

ImageSource = str | os.PathLike[str] | np.ndarray


@dataclass(frozen=True)
class Provenance:
    """The data that a model was trained on, and the `data.*` settings that it was read with.

    `held_out` names the training frames that were kept for validation. Where the data gave no splits, `test_frames`
    names those set aside for testing, so that they stay the same when the folder grows.
    """

    root: str
    format: str
    frames: int
    held_out: tuple[str, ...] = ()
    ignore_index: int | None = None
    camera: Camera | None = None
    hidden_classes: tuple[str, ...] = ()
    classes: tuple[str, ...] | None = None
    labels_on: str | None = None
    test_frames: tuple[str, ...] = ()


class Description(Protocol):
    """All that a model file says about a model, apart from tensors. It is a dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def preprocessing(self) -> Preprocessing: ...

    @property
    def trained_on(self) -> Provenance: ...


def by_architecture(union: Any) -> pydantic.PlainValidator:
    """Read model settings as that member of `union` whose default `architecture` they name."""

    def read(settings: dict[str, Any]) -> object:
        for member in get_args(union):
            if member.architecture == settings.get("architecture"):
                return pydantic.TypeAdapter(member).validate_python(settings)
        raise ValueError(f"unknown architecture {settings.get('architecture')!r}")

    return pydantic.PlainValidator(read)


class Predictor:
    """A network with what it takes to use it on photos."""

    task: ClassVar[str]

    def __init__(self, network: Network, description: Description) -> None:
        self.network, self.description = network, description
        self.to("cpu")

    def to(
        self,
        device: str | torch.device,
        *,
        precision: str = "float32",
        memory_budget: int | None = None,
        chunk_size: int | None = None,
    ) -> Self:
        """Move to a device, and set how to sample there. The options are those of `vision_uq.load`."""
        self.device = choose_device(device)
        self.network.to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        dtype = choose_precision(precision, self.device)
        self.sampler = Sampler(self.network, memory_budget=memory_budget, chunk_size=chunk_size, precision=dtype)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model to one file."""
        write_model_file(Path(path), ModelFile(self.task, asdict(self.description), self.tensors()))

    def calibrate(self, frames: Dataset, settings: Any = None) -> None:
        """Fit the calibration on labelled frames that the model was not trained on."""
        raise NotImplementedError

    def take_weights(self, other: "Predictor") -> None:
        """Start from those of a model of the same architecture."""
        self.network.load_state_dict(other.network.state_dict())

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor of the model file, by name."""
        return self.network.state_dict(prefix="network.")

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        """The reverse of `tensors`."""
        self.network.load_state_dict(take_group(tensors, "network"))

    def _on_device(self, images: Tensor) -> Tensor:
        if not (isinstance(images, Tensor) and images.ndim == 4 and images.shape[1] == 3 and images.numel()):
            raise DataError(f"Expected a tensor of RGB images (B, 3, H, W), not {_describe(images)}.")
        if not (images.dtype == torch.uint8 or images.is_floating_point()):
            raise DataError(f"Expected images as uint8, or as floats in [0, 1], not {images.dtype}.")
        check_size(images.shape[3], images.shape[2], "The image")
        # On a GPU this check would make the host wait.
        if images.is_cpu and images.is_floating_point() and not -0.01 <= images.min() <= images.max() <= 1.01:
            raise DataError("Float images must lie in [0, 1]. The model scales and normalises them itself.")
        if self.device.type == "cuda" and images.is_cpu:
            images = images.contiguous().pin_memory()
        return images.to(self.device, non_blocking=self.device.type == "cuda")


def take_group(tensors: dict[str, Tensor], group: str) -> dict[str, Tensor]:
    """The tensors named `GROUP.NAME`, by NAME."""
    return {name.removeprefix(f"{group}."): x for name, x in tensors.items() if name.startswith(f"{group}.")}


def load_photo(source: ImageSource) -> tuple[np.ndarray, Tensor]:
    """A path or an array as RGB uint8 (H, W, 3), and as a batch of one (1, 3, H, W)."""
    image = read_image(Path(source)) if isinstance(source, str | os.PathLike) else source
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size):
        raise DataError(f"Expected a path or an RGB uint8 array (H, W, 3), not {_describe(image)}.")
    check_size(image.shape[1], image.shape[0], "The image")
    return image, as_batch(image)


def _describe(value: object) -> str:
    if isinstance(value, np.ndarray | Tensor):
        return f"{type(value).__name__} {tuple(value.shape)} of {value.dtype}"
    return type(value).__name__
