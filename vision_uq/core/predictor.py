"""What a Segmenter and a Relocaliser have in common."""

import copy
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, get_args

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from vision_uq.core.network import BorrowedTrunk, Network, spare_head
from vision_uq.core.novelty import NoveltyLimit
from vision_uq.core.sources import NetworkSource, SampleSource
from vision_uq.data.dataset import Dataset
from vision_uq.data.images import check_size
from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.photos import ImageSource, as_photo, describe
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.model_file.format import ModelFile, write_model_file
from vision_uq.runtime.devices import choose_device, choose_precision, to_device
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.limits import input_size_fault
from vision_uq.sampling.sampler import SamplingOptions
from vision_uq.sampling.samples import Samples
from vision_uq.splits.manifest import Manifest, digests_of
from vision_uq.splits.provenance import Provenance
from vision_uq.splits.screening import screen

logger = logging.getLogger(__name__)

# An opened data set, or any sequence of (photo, label) pairs.
Frames = Dataset | Sequence[Any]


class Description(Protocol):
    """All that a model file says about a model, apart from tensors. It is a dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def model(self) -> Any: ...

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
    """A source of samples, with what it takes to use it on photos."""

    task: ClassVar[str]

    def __init__(self, source: SampleSource, description: Description, device: str | torch.device = "cpu") -> None:
        if (size := description.preprocessing.size) and (fault := input_size_fault(*size)):
            raise ConfigError(f"The model would have {fault}. Give a smaller size.")
        self.source, self.description = source, description
        self.options, self.fast = SamplingOptions(), False
        self._chosen_precision: str | None = None
        self._told_of_one_pass = False
        # After cross-validation, the weights of the head that was trained without the `holdout` frames.
        self.holdout_head: dict[str, Tensor] = {}
        # Where the training data lies, if `load` could tell. It is never saved.
        self._data_folder: Path | None = None
        self.to(device)

    @property
    def network(self) -> nn.Module:
        """The module that holds the weights."""
        return self.source.module

    def to(
        self,
        device: str | torch.device,
        *,
        precision: str | None = None,
        memory_budget: int | None = None,
        chunk_size: int | None = None,
        fast: bool | None = None,
    ) -> Self:
        """Move to a device. The options are those of `vision_uq.load`, and each that is not given stays as it was."""
        device, fast = choose_device(device), self.fast if fast is None else fast
        chosen = precision or self._chosen_precision
        options = SamplingOptions(
            chosen or ("auto" if fast else "float32"),
            self.options.memory_budget if memory_budget is None else memory_budget,
            self.options.chunk_size if chunk_size is None else chunk_size,
        )
        self.precision = choose_precision(options.precision, device)
        self.source = self.source.on(device, options)
        self.device, self.options, self.fast, self._chosen_precision = device, options, fast, chosen
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model to one file. Of a wrapped network that is the weights, and not the code."""
        write_model_file(Path(path).expanduser(), ModelFile(self.task, asdict(self.description), self.tensors()))

    def calibrate(self, frames: Frames, settings: Any = None) -> None:
        """Fit the calibration on an opened data set or on (photo, label) pairs. Those that trained it are left out."""
        frames = self.as_dataset(frames)
        trained_on = self.description.trained_on
        model = self.scorer_of(frames)
        new = screen(frames, model.description.trained_on.manifest, ["trained"], "calibration").frames
        if frames and not new:
            raise DataError(
                f"The model was trained on all {len(frames)} frames, so a calibration on them would make it too sure. "
                "Give frames that it has not seen."
            )
        if used := model._fit_calibration(new, settings):
            self.description = replace(model.description, trained_on=trained_on)
            self._set_manifest(trained_on.manifest.replacing("calibrated", digests_of(used)))
            self.set_window(frames.window, frames.bands)  # the calibration holds for photos that are read like these

    def scorer_of(self, frames: Dataset) -> Self:
        """The model itself or, if it was cross-validated and these frames are all of fold 0, that fold's model."""
        manifest = self.description.trained_on.manifest
        first_fold = manifest.digests("trained", fold=0)
        if not (first_fold and first_fold.issuperset(digests_of(frames))):
            return self
        head = None
        if self.holdout_head:
            assert isinstance(self.network, Network)
            head = spare_head(self.network)
            head.load_state_dict(self.holdout_head)
        fold_model = self.without_fold(0, head)
        fold_model._set_manifest(manifest.without_fold(0))
        return fold_model

    def without_fold(self, number: int, head: Network | None) -> Self:
        """A copy for cross-validation, with the `head` that was trained without that fold if there are weights."""
        fold_model = copy.copy(self)
        if head is not None:
            assert isinstance(self.network, Network)
            fold_model.source = NetworkSource(BorrowedTrunk(self.network, head), self.options, self.device)
        return fold_model

    @property
    def intensity(self) -> IntensityMapping:
        """How the model reads photos of more than 8 bits or 3 channels."""
        return IntensityMapping(self.description.trained_on.window, self.description.trained_on.bands)

    def set_window(self, window: Sequence[float] | None, bands: Sequence[int] | None = None) -> None:
        """Say which values (low, high) of 16-bit and float photos become black and white, and which `bands` to use.

        Training does this itself. It is for a wrapped network, an older file, or another camera. What is None stays.
        """
        given, own = IntensityMapping.checked(window, bands), self.description.trained_on
        trained_on = replace(own, window=given.window or own.window, bands=given.bands or own.bands)
        self.description = replace(self.description, trained_on=trained_on)

    def with_own_tones(self, data: Dataset) -> Dataset:
        """The data through the model's window and bands, unless the user gave it others."""
        window = data.window if data.window_given else self.intensity.window
        return data.with_intensity(IntensityMapping(window, data.bands or self.intensity.bands))

    def read_photo(self, source: ImageSource) -> np.ndarray:
        """RGB uint8 (H, W, 3), as the model sees a path, a PIL image or an array."""
        return as_photo(source, self.intensity)

    def record_training(self, frames: Frames) -> None:
        """Note that these frames trained the network, so that calibration and tests leave them out.

        Training does this itself. It is for a wrapped network, and for a model file that has no manifest of its frames.
        """
        self._set_manifest(self.description.trained_on.manifest.adding("trained", digests_of(self.as_dataset(frames))))

    def novelty_limit(self) -> NoveltyLimit:
        """Up to where a result's `novelty` is usual. If the model does not know, the error names the cure."""
        raise NotImplementedError

    def as_dataset(self, frames: Frames) -> Dataset:
        """A data set, or (photo, label) pairs, as this model reads them. Those that do not suit it are an error."""
        data = frames if isinstance(frames, Dataset) else self._from_pairs(frames)
        if data.task != self.task:
            raise DataError(f"{data.root} is {data.task} data, but the model is for {self.task}.")
        return self.with_own_tones(data)

    def take_weights(self, other: "Predictor") -> None:
        """Start from those of a model of the same architecture."""
        self.network.load_state_dict(other.network.state_dict())

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor of the model file, by name."""
        spare = {f"holdout_head.{name}": x for name, x in self.holdout_head.items()}
        return self.network.state_dict(prefix="network.") | spare

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        """The reverse of `tensors`."""
        self.network.load_state_dict(take_group(tensors, "network"))
        self.holdout_head = take_group(tensors, "holdout_head")

    def _from_pairs(self, pairs: Frames) -> Dataset:
        raise NotImplementedError

    def _fit_calibration(self, frames: Dataset, settings: Any) -> Dataset | None:
        """Return the frames that were used, or None if the calibration is as it was."""
        raise NotImplementedError

    def _set_manifest(self, manifest: Manifest) -> None:
        trained_on = replace(self.description.trained_on, manifest=manifest)
        self.description = replace(self.description, trained_on=trained_on)

    def _count(self, samples: Samples, wanted: int) -> int:
        """How many samples there will be. Without dropout it says so once, or zeros would pass for certainty."""
        if samples.most == 1 < wanted and not self._told_of_one_pass:
            self._told_of_one_pass = True
            logger.warning("No dropout feeds the model's output, so it makes one pass, and its samples have no spread.")
        return samples.count(wanted)

    def _on_device(self, images: Tensor) -> Tensor:
        if not (isinstance(images, Tensor) and images.ndim == 4 and images.shape[1] == 3 and images.numel()):
            raise DataError(f"Expected a tensor of RGB images (B, 3, H, W), not {describe(images)}.")
        if not (images.dtype == torch.uint8 or images.is_floating_point()):
            raise DataError(f"Expected images as uint8, or as floats in [0, 1], not {images.dtype}.")
        check_size(images.shape[3], images.shape[2], "The image")
        # On a GPU this check would make the host wait.
        if images.is_cpu and images.is_floating_point() and not -0.01 <= images.min() <= images.max() <= 1.01:
            raise DataError("Float images must lie in [0, 1]. The model scales and normalises them itself.")
        return to_device(images.float() if images.dtype == torch.float64 else images, self.device)


def take_group(tensors: dict[str, Tensor], group: str) -> dict[str, Tensor]:
    """The tensors named `GROUP.NAME`, by NAME."""
    return {name.removeprefix(f"{group}."): x for name, x in tensors.items() if name.startswith(f"{group}.")}
