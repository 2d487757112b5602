"""A trained relocalisation model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.network import Network
from vision_uq.core.novelty import NoveltyLimit
from vision_uq.core.predictor import Frames, Predictor, as_dataset
from vision_uq.core.sources import SampleSource
from vision_uq.core.wrapped import device_of
from vision_uq.data.dataset import RELOCALISATION, Dataset
from vision_uq.data.pairs import posed_frames
from vision_uq.data.photos import ImageSource
from vision_uq.data.preprocessing import as_batch
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation import fitting
from vision_uq.relocalisation.description import RelocaliserDescription
from vision_uq.relocalisation.estimator import PoseEstimator
from vision_uq.relocalisation.finalising import Appearance, as_localisation, finalise
from vision_uq.relocalisation.inference import has_contrast, localise, photo_intrinsics
from vision_uq.relocalisation.results import Localisation, LocalisationBatch
from vision_uq.relocalisation.settings import PoseCalibrationSettings
from vision_uq.relocalisation.uncertainty.trust import checked_tolerance
from vision_uq.runtime.devices import has_float64, to_device
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.limits import check_samples


class Relocaliser(Predictor):
    """Finds the pose of a photo in the scene that the model was trained on, with its covariance.

    `vision_uq.load` and `vision_uq.wrap_relocaliser` return one. Learned, wrapped and geometric models differ only in
    the `PoseEstimator` that it holds. Threads may share a model.

    Example:
        ```python
        model = vision_uq.load("runs/kitchen/model.safetensors")
        result = model.predict("photo.jpg")
        print(result.position if result.trusted else result.reason)
        ```
    """

    task = RELOCALISATION
    description: RelocaliserDescription

    def __init__(self, description: RelocaliserDescription, source: SampleSource, estimator: PoseEstimator) -> None:
        self.estimator = estimator
        super().__init__(source, description, device_of(source.module))

    @property
    def units(self) -> str:
        """The unit of every length: `metres`, or `scene units` where the scale is unknown."""
        return self.description.units

    @property
    def tolerance(self) -> tuple[float, float] | None:
        """The length, in the model's units, and the degrees within which a `trusted` pose probably lies.

        Calibration gives it a default. It can be set at any time, and is saved with the model.
        """
        return self.description.tolerance

    @tolerance.setter
    def tolerance(self, tolerance: tuple[float, float]) -> None:
        self.description = replace(self.description, tolerance=checked_tolerance(tolerance))

    def to(self, device: str | torch.device, **options: Any) -> Self:
        """Move the model to a device, with its keypoint extractor if that is a network.

        Args:
            device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
            **options: `precision`, `memory_budget`, `chunk_size` and `fast`, as for `vision_uq.load`. Each that is not
                given stays as it was.

        Returns:
            The model itself.

        Raises:
            ConfigError: There is no such device or precision.

        Example:
            ```python
            model.to("cuda", precision="bf16")
            ```
        """
        super().to(device, **options)
        self.estimator.to(self.device)
        return self

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, image: ImageSource, samples: int = 40, seed: int = 0, camera: Camera | None = None
    ) -> Localisation: ...

    @overload
    def predict(
        self, image: Sequence[ImageSource], samples: int = 40, seed: int = 0, camera: Camera | None = None
    ) -> list[Localisation]: ...

    def predict(
        self, image: ImageSource | Sequence[ImageSource], samples: int = 40, seed: int = 0, camera: Camera | None = None
    ) -> Localisation | list[Localisation]:
        """Localise a photo, or each of a list of photos.

        Args:
            image: A path, a PIL image, or a uint8 array that is RGB (H, W, 3) or grey (H, W).
            samples: How many samples the spread is taken from. Far fewer than in calibration widen the error bars.
            seed: The same photo and seed give the same result.
            camera: The photo's intrinsics. By default they come from its EXIF tags, or else from the model.

        Returns:
            The pose in the model's world frame and units, with its error bars. A list of photos gives a list.

        Raises:
            DataError: The photo cannot be read.
            ConfigError: `camera` is not a `Camera`, or the model was trained without intrinsics and cannot use it.

        Example:
            ```python
            result = model.predict("photo.jpg")
            result.camera_to_world, result.position_radius(0.9)
            ```
        """
        if isinstance(image, list | tuple):
            return [self.predict(item, samples, seed, camera) for item in image]
        photo = self.read_photo(image)  # type: ignore[arg-type]
        intrinsics = photo_intrinsics(self, photo.shape, camera, image)
        return self._as_result(localise(self, self._on_device(as_batch(photo)), intrinsics, samples, seed), photo)

    def predict_near(
        self, image: ImageSource, pose: np.ndarray, samples: int = 40, seed: int = 0, camera: Camera | None = None
    ) -> Localisation:
        """Localise a photo that was probably taken near a known pose.

        A geometric model then matches only the views near that pose and skips its network, so the result's `novelty`
        is NaN. If those views do not match, and with any other model, this is `predict`.

        Args:
            image: The photo, as for `predict`.
            pose: The expected camera-to-world pose (4, 4), in OpenCV axes and the model's units.
            samples: As for `predict`.
            seed: As for `predict`.
            camera: As for `predict`.

        Returns:
            The photo's own pose. `pose` only says where to look first.

        Raises:
            DataError: The photo cannot be read.
            ConfigError: `pose` is not a finite 4x4 matrix.

        Example:
            ```python
            second = model.predict_near("frame2.jpg", first.camera_to_world)
            ```
        """
        check_samples(samples)
        if np.shape(pose) != (4, 4) or not np.isfinite(pose).all():
            raise ConfigError("pose is a finite 4x4 camera-to-world matrix, such as a result's camera_to_world.")
        photo = self.read_photo(image)
        intrinsics = photo_intrinsics(self, photo.shape, camera, image)
        estimate = self.estimator.estimate_near(photo, np.asarray(pose), intrinsics, samples, seed)
        if estimate is None:
            return self.predict(image, samples, seed, camera)
        appearance = Appearance(has_contrast(as_batch(photo)), similarity=torch.tensor([math.nan]))
        return self._as_result(finalise(estimate, appearance, self.description), photo)

    def predict_batch(
        self, images: Tensor, samples: int = 40, seed: int = 0, camera: Camera | None = None
    ) -> LocalisationBatch:
        """Localise a batch of images that are already tensors.

        Args:
            images: RGB (B, 3, H, W), as uint8 or as floats in [0, 1], on any device.
            samples: As for `predict`.
            seed: As for `predict`. An image's result does not depend on the rest of its batch.
            camera: The intrinsics of all the images. By default they are the model's.

        Returns:
            The fields of `Localisation` as tensors (B, ...). They are on the model's device, except on MPS, which has
            no float64.

        Raises:
            DataError: `images` has another shape, type or range.

        Example:
            ```python
            batch = model.predict_batch(images)
            positions = batch.position[batch.trusted]
            ```
        """
        images = self._on_device(images)
        found = localise(self, images, photo_intrinsics(self, images.shape[2:], camera, None), samples, seed)
        if not has_float64(self.device):
            return found
        moved: dict[str, Any] = {k: to_device(x, self.device) for k, x in vars(found).items() if isinstance(x, Tensor)}
        return replace(found, **moved)

    def record_training(self, frames: Frames) -> None:
        """Note that these frames trained the network, so that calibration and tests leave them out.

        Training does this itself. A wrapped network also keeps their poses and descriptors, which `novelty` and the
        report's baselines need. A descriptor is a set of histograms, from which no picture can be made.

        Args:
            frames: An opened data set, or (photo, pose) pairs.

        Raises:
            DataError: A photo or a pose cannot be read.

        Example:
            ```python
            model = vision_uq.wrap_relocaliser(net)
            model.record_training(training_pairs)
            ```
        """
        super().record_training(frames)
        if not self.estimator.references:
            fitting.add_views(self, as_dataset(self, frames))

    def _without_fold(self, number: int, head: Network | None) -> Self:
        fold_model = super()._without_fold(number, head)
        removed = fitting.views_in_fold(self, number, len(self.estimator.references))
        fold_model.estimator = self.estimator.without_views(removed)
        return fold_model

    def _novelty_limit(self) -> NoveltyLimit:
        if len(self.estimator.references.kept) < 2:
            raise ConfigError("The model does not know its training photos. Call its record_training(frames) first.")
        return NoveltyLimit.fit(self.estimator.references.left_out_novelty().numpy())

    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors() | self.estimator.tensors()

    def _load_tensors(self, tensors: dict[str, Tensor]) -> None:
        self.estimator.load_tensors(tensors)
        super()._load_tensors(tensors)

    def _from_pairs(self, pairs: Frames) -> Dataset:
        return posed_frames(pairs, self.units)

    def _fit_calibration(self, frames: Dataset, settings: PoseCalibrationSettings | None) -> Dataset:
        settings = settings or fitting.last_calibration_settings(self)
        errors = fitting.measure_errors(self, frames, settings.samples) if frames else None
        fitting.fit_error_bars(self, errors, frames, settings)
        return frames

    def _as_result(self, found: LocalisationBatch, photo: np.ndarray) -> Localisation:
        return as_localisation({name: x[0].numpy() for name, x in found.tensors().items()}, self.description, photo)
