"""A trained relocalisation model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Self, overload

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.network import Network, build_network
from vision_uq.core.novelty import NoveltyLimit
from vision_uq.core.pipeline import Arrays, Batch, Job, run
from vision_uq.core.predictor import Frames, Predictor, by_architecture, take_group
from vision_uq.core.provenance import Provenance
from vision_uq.core.sources import NetworkSource, SampleSource
from vision_uq.core.wrapped import WrappedSettings, device_of
from vision_uq.data.dataset import RELOCALISATION, Dataset
from vision_uq.data.pairs import posed_frames
from vision_uq.data.photos import ImageSource
from vision_uq.data.preprocessing import Preprocessing, as_batch, unit_range
from vision_uq.data.redrawing import redraw
from vision_uq.geometry.cameras import Camera
from vision_uq.geometry.poses import mean_pose, pose_covariance
from vision_uq.relocalisation.calibration import PoseCalibration
from vision_uq.relocalisation.references import ReferenceViews
from vision_uq.relocalisation.results import Localisation, LocalisationBatch, as_localisation
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.settings import ModelSettings, PoseCalibrationSettings
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.devices import fetch, has_float64, to_device
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.samples import Samples

# A failed localisation's standard deviation, in scene radii.
LOST_RADII = 10
# A photo whose grey levels (0 to 1) vary less than this shows nothing, however well its patches agree.
BLANK_CONTRAST = 1 / 255


@dataclass(frozen=True)
class RelocaliserDescription:
    model: Annotated[ModelSettings | WrappedSettings, by_architecture(ModelSettings | WrappedSettings)]
    preprocessing: Preprocessing
    trained_on: Provenance
    scene: SceneFrame
    units: str
    camera: Camera | None = None
    calibration: PoseCalibration | None = None


@dataclass(frozen=True)
class Estimate:
    """Poses (B, 4, 4), their raw covariances (B, 6, 6), and whether each was found (B,)."""

    poses: Tensor
    covariances: Tensor
    found: Tensor

    @classmethod
    def of_samples(cls, poses: Tensor) -> "Estimate":
        """From sampled poses (T, B, 4, 4)."""
        mean = mean_pose(poses)
        return cls(mean, pose_covariance(poses, mean), mean.new_ones(len(mean), dtype=torch.bool))


@dataclass(frozen=True)
class Comparison:
    """A sampled result, and the (4, 4) poses of one pass with dropout off and of the most similar training view."""

    sampled: Localisation
    single_pass: np.ndarray
    single_pass_localised: bool
    nearest_image: np.ndarray

    @classmethod
    def of(cls, found: Arrays, calibration: PoseCalibration | None) -> "Comparison":
        """From one row of `Relocaliser.compare_batch`."""
        single = found["single_pass"], bool(found["single_pass_localised"])
        return cls(as_localisation(found, calibration), *single, found["nearest_image"])


class Relocaliser(Predictor):
    """The pose of a photo in the scene that the model was trained on, with its covariance.

    The network runs on the device. Its samples are a dozen numbers each, and are summed up on the host in float64.
    """

    task = RELOCALISATION
    description: RelocaliserDescription

    def __init__(
        self, description: RelocaliserDescription, pretrained: bool = False, source: SampleSource | None = None
    ) -> None:
        """Without a `source`, the network is built from the description."""
        if source is None:
            model = description.model
            assert not isinstance(model, WrappedSettings)
            build = partial(model.build, description.preprocessing.input_size, pretrained)
            source = NetworkSource(build_network(build, model.members))
        super().__init__(source, description, device_of(source.module))
        self.references = ReferenceViews(torch.empty(0, 4, 4, dtype=torch.float64), torch.empty(0, 0))

    @property
    def units(self) -> str:
        """`metres`, or `scene units` where the scale is unknown."""
        return self.description.units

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
        """Localise a path, a PIL image, or a uint8 array that is RGB (H, W, 3) or grey. A list gives a list.

        `camera` holds the photo's intrinsics, where they are not those of the training camera.
        """
        if isinstance(image, list | tuple):
            return [self.predict(item, samples, seed, camera) for item in image]
        found = self._localise(as_batch(self.read_photo(image)), samples, seed, camera)  # type: ignore[arg-type]
        return as_localisation(_first(found.tensors()), self.description.calibration)

    def predict_batch(
        self, images: Tensor, samples: int = 40, seed: int = 0, camera: Camera | None = None
    ) -> LocalisationBatch:
        """Localise RGB images (B, 3, H, W), as uint8 or as floats in [0, 1].

        The results are on the device, except on MPS, which has no float64.
        """
        found = self._localise(images, samples, seed, camera)
        moved = {name: x for name, x in vars(found).items() if isinstance(x, Tensor) and has_float64(self.device)}
        return replace(found, **{name: to_device(x, self.device) for name, x in moved.items()})  # type: ignore[arg-type]

    def compare(self, image: ImageSource, samples: int = 40, seed: int = 0, camera: Camera | None = None) -> Comparison:
        """The sampled result beside its baselines, for the price of one trunk."""
        found = self.compare_batch(as_batch(self.read_photo(image)), samples, seed, camera)
        return Comparison.of(_first(found), self.description.calibration)

    def compare_batch(self, images: Tensor, samples: int, seed: int, camera: Camera | None) -> dict[str, Tensor]:
        """The fields of `Comparison` and of its result, as tensors (B, ...) on the host."""
        images = self._on_device(images)
        batch = self._start(images, camera)
        count = self._checked_count(batch, samples)
        estimate, single = self._estimate(images, batch, camera, count, seed), self._single_pass(images, batch, camera)
        looks = self._look(images, batch.features)
        nearest = (
            self.references.poses[looks["nearest"]] if self.references else torch.full_like(single.poses, math.nan)
        )
        baselines = {"single_pass": single.poses, "single_pass_localised": single.found & looks["shows_something"]}
        return self._calibrated(estimate, looks, count).tensors() | baselines | {"nearest_image": nearest}

    def job(self, samples: int, seed: int = 0) -> Job[Localisation]:
        """The work of `predict`, on photos that each come with their camera."""
        return Job(
            lambda batch: self._localise(batch.images, samples, seed, batch.camera).tensors(),
            lambda _, found: as_localisation(found, self.description.calibration),
        )

    def fit_references(self, frames: Frames) -> None:
        """Keep the poses and descriptors of the training frames, which `novelty` and the baselines need."""

        def describe(batch: Batch) -> dict[str, Tensor]:
            return {"descriptor": self.source.describe(self._start(batch.images, batch.camera).features).half()}

        frames, job = self.as_dataset(frames), Job(describe, lambda _, found: found["descriptor"])
        descriptors = list(run(job, read_ahead(frames, "Describing the training views"), self.device))
        self.references = ReferenceViews(torch.from_numpy(frames.poses), torch.from_numpy(np.stack(descriptors)))

    def remember(self, frames: Dataset) -> None:
        """The name that `fit_references` was released under."""
        self.fit_references(frames)

    def record_training(self, frames: Frames) -> None:
        """A wrapped network also gets them as its references."""
        super().record_training(frames)
        if not self.references:
            self.fit_references(frames)

    def without_fold(self, number: int, head: Network | None) -> Self:
        twin, kept = super().without_fold(number, head), torch.tensor(self.description.trained_on.folds) != number
        twin.references = ReferenceViews(self.references.poses[kept], self.references.descriptors[kept])
        return twin

    def novelty_limit(self) -> NoveltyLimit:
        if len(self.references) < 2:
            raise ConfigError("The model does not know its training photos. Call its record_training(frames) first.")
        return NoveltyLimit.fit(self.references.left_out_novelty().numpy())

    def tensors(self) -> dict[str, Tensor]:
        references = {f"references.{name}": getattr(self.references, name) for name in ("poses", "descriptors")}
        return super().tensors() | references

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        self.references = ReferenceViews(**take_group(tensors, "references"))  # type: ignore[arg-type]
        super().load_tensors(tensors)

    def summarise(self, estimate: Estimate, images: Tensor, features: Features, samples: int) -> LocalisationBatch:
        """Calibrate and score the estimate for images (B, 3, H, W), given the trunk's features of them."""
        return self._calibrated(estimate, self._look(images, features), samples)

    judge = summarise  # the name that it was released under

    def _from_pairs(self, pairs: Frames) -> Dataset:
        return posed_frames(pairs, self.units)

    def _fit_calibration(self, frames: Dataset, settings: PoseCalibrationSettings | None) -> Dataset | None:
        """The score, the covariance scale, the radii and the trust threshold."""
        previous = self.description.calibration
        settings = settings or PoseCalibrationSettings(by_novelty=bool(previous and previous.novelty))
        results = list(run(self.job(settings.samples), read_ahead(frames, "Calibrating"), self.device))
        found = np.array([result.localised for result in results], dtype=bool)
        if not found.any():
            warn(f"None of the {len(frames)} calibration frames could be localised. The calibration is unchanged.")
            return None
        poses, covariances, novelty = (
            torch.from_numpy(np.array([getattr(result, field) for result in results])[found])
            for field in ("camera_to_world", "raw_covariance", "novelty")
        )
        truth = torch.from_numpy(frames.poses[found])
        calibration = PoseCalibration.fit(poses, covariances, truth, settings, novelty, results[0].samples)
        self.description = replace(self.description, calibration=calibration)
        return frames

    def _start(self, images: Tensor, camera: Camera | None) -> Samples:
        if not isinstance(camera, Camera | None):
            raise ConfigError("camera must be a vision_uq.Camera, such as Camera.from_matrix(K, width, height).")
        return self.source.start(self.description.preprocessing(redraw(images, camera, self.description.camera)))

    def _localise(self, images: Tensor, samples: int, seed: int, camera: Camera | None) -> LocalisationBatch:
        images = self._on_device(images)
        batch = self._start(images, camera)
        count = self._checked_count(batch, samples)
        return self.summarise(self._estimate(images, batch, camera, count, seed), images, batch.features, count)

    def _checked_count(self, batch: Samples, wanted: int) -> int:
        count, calibration = self._count(batch, wanted), self.description.calibration
        if calibration and count < calibration.samples / 2:
            warn(f"Calibration used {calibration.samples} samples. With only {count}, the error bars are rough.")
        return count

    def _single_pass(self, images: Tensor, batch: Samples, camera: Camera | None) -> Estimate:
        return Estimate.of_samples(self._poses(batch.single_pass()[None]))

    def _estimate(self, images: Tensor, batch: Samples, camera: Camera | None, samples: int, seed: int) -> Estimate:
        # The covariance needs the mean first, so these samples are kept.
        return Estimate.of_samples(self._poses(torch.cat(list(batch.draws(range(samples), seed)))))

    def _poses(self, outputs: Tensor) -> Tensor:
        return self.description.scene.to_world(fetch({"outputs": outputs})()["outputs"])

    def _look(self, images: Tensor, features: Features) -> dict[str, Tensor]:
        """On the host, (B,): whether a photo `shows_something`, its `nearest` reference and their `similarity`."""
        contrast = unit_range(images[:, :, ::4, ::4]).mean(dim=1).std(dim=(1, 2), correction=0)
        looks = {"shows_something": contrast > BLANK_CONTRAST, "similarity": torch.full_like(contrast, math.nan)}
        if self.references:
            similarity, nearest = self.references.most_similar(self.source.describe(features))
            looks |= {"similarity": similarity[:, 0], "nearest": nearest[:, 0]}
        return fetch(looks)()

    def _calibrated(self, estimate: Estimate, looks: dict[str, Tensor], samples: int) -> LocalisationBatch:
        calibration, localised = self.description.calibration, estimate.found & looks["shows_something"]
        raw = estimate.covariances if samples > 1 else torch.zeros_like(estimate.covariances)

        lost = torch.eye(6, dtype=raw.dtype)
        lost = torch.cat([lost[:3] * (LOST_RADII * self.description.scene.radius) ** 2, lost[3:] * math.pi**2])
        novelty = (1 - looks["similarity"].double()).clamp_min(0)
        spread = calibration.spread(raw, novelty) if calibration else raw
        scaled = calibration.scale(spread) if calibration else raw
        covariance, raw = (torch.where(localised[:, None, None], matrices, lost) for matrices in (scaled, raw))

        score = torch.ones_like(raw[:, 0, 0])
        if calibration and samples > 1:
            score = torch.where(localised, calibration.score(spread), score)
        trusted = score <= (calibration.threshold if calibration else -1)
        return LocalisationBatch(estimate.poses, covariance, raw, score, localised, trusted, novelty, samples)


def _first(tensors: dict[str, Tensor]) -> Arrays:
    return {name: x[0].numpy() for name, x in tensors.items()}
