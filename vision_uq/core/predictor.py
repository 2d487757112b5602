"""What a Segmenter and a Relocaliser have in common."""

import copy
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, TypeVar, get_args

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from vision_uq.core.network import BorrowedTrunk, Network, spare_head
from vision_uq.core.novelty import NoveltyLimit
from vision_uq.core.sources import NetworkSource, SampleSource
from vision_uq.data.copies import with_copies_grouped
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
from vision_uq.splits.manifest import Manifest, digests_of, entries_of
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
    """What a `Segmenter` and a `Relocaliser` have in common: a device, a calibration and a file.

    The members with a leading underscore are what each task fills in for the rest of the package.
    """

    task: ClassVar[str]

    def __init__(self, source: SampleSource, description: Description, device: str | torch.device = "cpu") -> None:
        if (size := description.preprocessing.size) and (fault := input_size_fault(*size)):
            raise ConfigError(f"The model would have {fault}. Give a smaller size.")
        self.source = source
        self.description = description
        self.options = SamplingOptions()
        self.fast = False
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
        """Move the model to a device. Each option that is not given stays as it was.

        Args:
            device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
            precision: `float32`, `bf16`, `fp16` or `auto`.
            memory_budget: The bytes that a chunk of samples and the cached dropout masks may take.
            chunk_size: A fixed number of samples to run at once.
            fast: As for `vision_uq.load`.

        Returns:
            The model itself.

        Raises:
            ConfigError: There is no such device or precision.

        Example:
            ```python
            model.to("cuda", precision="bf16")
            ```
        """
        device = choose_device(device)
        fast = self.fast if fast is None else fast
        chosen = precision or self._chosen_precision
        options = SamplingOptions(
            chosen or ("auto" if fast else "float32"),
            self.options.memory_budget if memory_budget is None else memory_budget,
            self.options.chunk_size if chunk_size is None else chunk_size,
        )
        self.precision = choose_precision(options.precision, device)
        self.source = self.source.on(device, options)
        self.device = device
        self.options = options
        self.fast = fast
        self._chosen_precision = chosen
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model to one file, which `vision_uq.load` opens. It names no folder of yours.

        Of a wrapped network it holds the weights, and not the code.

        Args:
            path: The file. One that is there is replaced, once the new one is whole.

        Example:
            ```python
            model.save("calibrated.safetensors")
            ```
        """
        write_model_file(Path(path).expanduser(), ModelFile(self.task, asdict(self.description), self._tensors()))

    def calibrate(self, frames: Frames, settings: Any = None) -> None:
        """Fit the error bars on labelled frames, in place of any earlier calibration. The weights do not change.

        Args:
            frames: An opened data set, or (photo, label) pairs, where a label is a mask (H, W) or a camera-to-world
                pose (4, 4). Frames that trained the model are left out, with their copies and their groups.
            settings: The task's `calibration` settings, where the defaults do not suit.

        Raises:
            DataError: The frames do not suit the model, or all of them trained it.

        Example:
            ```python
            model.calibrate(vision_uq.open_dataset("data/new_site", split="val"))
            ```
        """
        frames = with_copies_grouped(as_dataset(self, frames))
        trained_on = self.description.trained_on
        model = model_to_score(self, frames)
        new = screen(frames, model.description.trained_on.manifest, ["trained"], "calibration").frames
        if frames and not new:
            raise DataError(
                f"The model was trained on all {len(frames)} frames, so a calibration on them would make it too sure. "
                "Give frames that it has not seen."
            )
        if used := model._fit_calibration(new, settings):
            self._take_calibration(model)
            self._set_manifest(trained_on.manifest.replacing("calibrated", entries_of(used)))
            self.set_window(frames.window, frames.bands)  # the calibration holds for photos that are read like these

    def set_window(self, window: Sequence[float] | None, bands: Sequence[int] | None = None) -> None:
        """Say how photos of more than 8 bits or 3 channels become RGB bytes. It is saved with the model.

        Training does this itself, so it is for a wrapped network or another camera.

        Args:
            window: The values (low, high) that become black and white. None keeps the present ones.
            bands: The one or three channels to use, counted from 0. None keeps the present ones.

        Raises:
            ConfigError: `window` is no rising pair, or `bands` has another length.

        Example:
            ```python
            model.set_window((0, 4095))
            ```
        """
        given = IntensityMapping.checked(window, bands)
        own = self.description.trained_on
        trained_on = replace(own, window=given.window or own.window, bands=given.bands or own.bands)
        self.description = replace(self.description, trained_on=trained_on)

    def read_photo(self, source: ImageSource) -> np.ndarray:
        """A photo as the model sees it: upright, and through its window and bands.

        Args:
            source: A path, a PIL image or an array.

        Returns:
            RGB uint8 (H, W, 3).

        Raises:
            DataError: The photo cannot be read.

        Example:
            ```python
            photo = model.read_photo("thermal.tif")
            ```
        """
        return as_photo(source, self.description.trained_on.intensity)

    def record_training(self, frames: Frames) -> None:
        """Note that these frames trained the network, so that calibration and tests leave them out.

        Training does this itself, so it is for a wrapped network, and for a file that does not know its frames.

        Args:
            frames: An opened data set, or (photo, label) pairs.

        Raises:
            DataError: The frames cannot be read, or do not suit the model.

        Example:
            ```python
            model.record_training(training_pairs)
            ```
        """
        self._set_manifest(self.description.trained_on.manifest.adding("trained", entries_of(as_dataset(self, frames))))

    def _novelty_limit(self) -> NoveltyLimit:
        """Up to where a result's `novelty` is usual. If the model does not know, the error names the cure."""
        raise NotImplementedError

    def _take_weights(self, other: "Predictor") -> None:
        """Start from those of a model of the same architecture."""
        self.network.load_state_dict(other.network.state_dict())

    def _take_calibration(self, other: "Predictor") -> None:
        """From the model itself, or from a copy of it without one fold, which has just been calibrated."""
        self.description = replace(other.description, trained_on=self.description.trained_on)

    def _tensors(self) -> dict[str, Tensor]:
        """Every tensor of the model file, by name."""
        spare = {f"holdout_head.{name}": x for name, x in self.holdout_head.items()}
        return self.network.state_dict(prefix="network.") | spare

    def _load_tensors(self, tensors: dict[str, Tensor]) -> None:
        """The reverse of `_tensors`."""
        self.network.load_state_dict(take_group(tensors, "network"))
        self.holdout_head = take_group(tensors, "holdout_head")

    def _without_fold(self, number: int, head: Network | None) -> Self:
        """A copy for cross-validation, with the `head` that was trained without that fold if there are weights."""
        fold_model = copy.copy(self)
        if head is not None:
            assert isinstance(self.network, Network)
            fold_model.source = NetworkSource(BorrowedTrunk(self.network, head), self.options, self.device)
        return fold_model

    def _adapted(self, data: Dataset) -> Dataset:
        """The data with its labels as the model numbers them. It is an error if they do not suit it."""
        return data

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


Model = TypeVar("Model", bound=Predictor)


def as_dataset(model: Predictor, frames: Frames) -> Dataset:
    """A data set, or (photo, label) pairs, as the model reads them. Those that do not suit it are an error."""
    data = frames if isinstance(frames, Dataset) else model._from_pairs(frames)
    if data.task != model.task:
        raise DataError(f"{data.root} is {data.task} data, but the model is for {model.task}.")
    trained_on = model.description.trained_on
    if data.group_pattern is None:
        data = replace(data, find_copies=data.find_copies and trained_on.find_copies)
        data = data.grouped_by(trained_on.groups or "")
    return model._adapted(with_model_intensity(model, data))


def with_model_intensity(model: Predictor, data: Dataset) -> Dataset:
    """The data through the model's window and bands, unless the user gave it others."""
    own = model.description.trained_on
    window = data.window if data.window_given else own.window
    return data.with_intensity(IntensityMapping(window, data.bands or own.bands))


def model_to_score(model: Model, frames: Dataset) -> Model:
    """The model itself or, if it was cross-validated and these frames are all of fold 0, the model without them."""
    manifest = model.description.trained_on.manifest
    first_fold = manifest.digests("trained", fold=0)
    if not (first_fold and first_fold.issuperset(digests_of(frames))):
        return model
    head = None
    if model.holdout_head:
        assert isinstance(model.network, Network)
        head = spare_head(model.network)
        head.load_state_dict(model.holdout_head)
    fold_model = model._without_fold(0, head)
    fold_model._set_manifest(manifest.without_fold(0))
    return fold_model


def take_group(tensors: dict[str, Tensor], group: str) -> dict[str, Tensor]:
    """The tensors named `GROUP.NAME`, by NAME."""
    return {name.removeprefix(f"{group}."): x for name, x in tensors.items() if name.startswith(f"{group}.")}
