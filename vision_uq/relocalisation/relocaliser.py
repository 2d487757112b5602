"""A trained relocalisation model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Annotated, Self, overload

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.network import Network, build_network
from vision_uq.core.novelty import NoveltyLimit
from vision_uq.core.pipeline import Arrays, Batch, Job, run
from vision_uq.core.predictor import Frames, Predictor, by_architecture, take_group
from vision_uq.core.sources import NetworkSource, SampleSource
from vision_uq.core.wrapped import WrappedSettings, device_of
from vision_uq.data.dataset import RELOCALISATION, Dataset, Sample
from vision_uq.data.exif import read_exif
from vision_uq.data.pairs import posed_frames
from vision_uq.data.photos import ImageSource
from vision_uq.data.preprocessing import Preprocessing, as_batch, unit_range
from vision_uq.data.redrawing import redraw
from vision_uq.geometry.cameras import Camera
from vision_uq.geometry.poses import pose_offsets
from vision_uq.relocalisation.finalising import Estimate, reach_verdict
from vision_uq.relocalisation.intrinsics import Intrinsics, choose_intrinsics
from vision_uq.relocalisation.learned.scene import SceneFrame
from vision_uq.relocalisation.references import ReferenceViews
from vision_uq.relocalisation.results import NO_PROBABILITIES, Localisation, LocalisationBatch, as_localisation
from vision_uq.relocalisation.settings import ModelSettings, PoseCalibrationSettings
from vision_uq.relocalisation.uncertainty.calibration import PoseCalibration
from vision_uq.relocalisation.uncertainty.evidence import Evidence, Trials
from vision_uq.relocalisation.uncertainty.trust import Doubt, checked_tolerance, default_tolerance
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.devices import fetch, has_float64, to_device
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.samples import Samples
from vision_uq.splits.provenance import Provenance

# A photo whose grey levels (0 to 1) vary less than this shows nothing, however well its patches agree.
BLANK_CONTRAST = 1 / 255
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class RelocaliserDescription:
    model: Annotated[ModelSettings | WrappedSettings, by_architecture(ModelSettings | WrappedSettings)]
    preprocessing: Preprocessing
    trained_on: Provenance
    scene: SceneFrame
    units: str
    camera: Camera | None = None
    calibration: PoseCalibration | None = None
    tolerance: tuple[float, float] | None = None


@dataclass(frozen=True)
class Comparison:
    """A sampled result, and the (4, 4) poses of one pass with dropout off and of the most similar training view."""

    sampled: Localisation
    single_pass: np.ndarray
    single_pass_localised: bool
    nearest_image: np.ndarray

    @classmethod
    def of(cls, found: Arrays, description: RelocaliserDescription) -> "Comparison":
        """From one row of what `Relocaliser.comparison_job` computes."""
        single = found["single_pass"], bool(found["single_pass_localised"])
        return cls(as_localisation(found, description), *single, found["nearest_image"])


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
        self.references = ReferenceViews.none()

    @property
    def units(self) -> str:
        """`metres`, or `scene units` where the scale is unknown."""
        return self.description.units

    @property
    def scene_size(self) -> float:
        """In its units: the training cameras' root mean square distance from their middle."""
        return self.description.scene.radius

    @property
    def tolerance(self) -> tuple[float, float] | None:
        """The length, in the model's units, and the degrees within which a `trusted` pose probably lies.

        Calibration gives it a default. It can be set at any time, and is saved with the model.
        """
        return self.description.tolerance

    @tolerance.setter
    def tolerance(self, tolerance: tuple[float, float]) -> None:
        calibration = self.description.calibration
        if calibration and not calibration.trust:
            raise ConfigError(NO_PROBABILITIES)
        calibration = calibration and replace(calibration, threshold=None)
        self.description = replace(self.description, calibration=calibration, tolerance=checked_tolerance(tolerance))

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

        `camera` holds the photo's intrinsics. Without it, they come from its EXIF tags, or else from the model.
        """
        if isinstance(image, list | tuple):
            return [self.predict(item, samples, seed, camera) for item in image]
        photo = self.read_photo(image)  # type: ignore[arg-type]
        intrinsics = self.intrinsics_of(photo, camera, image)
        return self._as_result(self._localise(as_batch(photo), samples, seed, intrinsics), photo)

    def intrinsics_of(self, photo: np.ndarray, camera: Camera | None, source: object = None) -> Intrinsics:
        """For a photo (H, W, 3) that may have been read from a `source` with EXIF tags."""
        known, (height, width) = self.description.camera, photo.shape[:2]
        return choose_intrinsics(width, height, camera, read_exif(source if known else None), known)

    def predict_batch(
        self, images: Tensor, samples: int = 40, seed: int = 0, camera: Camera | None = None
    ) -> LocalisationBatch:
        """Localise RGB images (B, 3, H, W), as uint8 or as floats in [0, 1].

        The results are on the device, except on MPS, which has no float64.
        """
        images = self._on_device(images)
        intrinsics = self.intrinsics_of(np.empty((*images.shape[2:], 0)), camera)
        found = self._localise(images, samples, seed, intrinsics)
        moved = {name: x for name, x in vars(found).items() if isinstance(x, Tensor) and has_float64(self.device)}
        return replace(found, **{name: to_device(x, self.device) for name, x in moved.items()})  # type: ignore[arg-type]

    def compare(self, image: ImageSource, samples: int = 40, seed: int = 0, camera: Camera | None = None) -> Comparison:
        """The sampled result beside its baselines, for the price of one trunk."""
        photo = self.read_photo(image)
        found = self._compared(as_batch(photo), samples, seed, self.intrinsics_of(photo, camera, image))
        return Comparison.of(_first(found), self.description)

    def job(self, samples: int, seed: int = 0, pictures: bool = False) -> Job[Localisation]:
        """The work of `predict`, on photos that may come with their camera. With `pictures`, matches can be drawn."""

        def finish(sample: Sample, found: Arrays) -> Localisation:
            photo = sample.image if pictures else None
            return as_localisation(found, self.description, photo)

        return Job(self._by_camera(lambda images, own: self._localise(images, samples, seed, own).tensors()), finish)

    def comparison_job(self, samples: int, seed: int = 0) -> Job[Comparison]:
        """The work of `compare`."""
        compute = self._by_camera(lambda images, own: self._compared(images, samples, seed, own))
        return Job(compute, lambda _, found: Comparison.of(found, self.description))

    def trials(self, frames: Dataset, samples: int) -> Trials | None:
        """The errors on those of the frames that are localised with a sound camera, beside the evidence."""
        job = Job(self.job(samples).compute, lambda _, found: {k: x for k, x in found.items() if k != "keypoints"})
        rows = list(run(job, read_ahead(frames, "Calibrating"), self.device))
        found = {name: torch.from_numpy(np.array([row[name] for row in rows])) for name in rows[0]}
        found["errors"] = pose_offsets(torch.from_numpy(frames.poses), found["camera_to_world"])
        usable = found["localised"] & (found["doubt"] != Doubt.OTHER_FOCAL)
        names = ("errors", "samples", *(entry.name for entry in fields(Evidence)))
        return Trials.of({name: found[name][usable] for name in names if name in found}) if usable.any() else None

    def fit_error_bars(self, trials: Trials, settings: PoseCalibrationSettings) -> None:
        """Calibrate on trials, such as those of cross-validation. A tolerance that the model has stays."""
        tolerance = settings.tolerance or self.tolerance or default_tolerance(self.scene_size, self.units)
        calibration = PoseCalibration.fit(trials, settings)
        self.description = replace(self.description, calibration=calibration, tolerance=checked_tolerance(tolerance))

    def calibration_settings(self, samples: int = 40) -> PoseCalibrationSettings:
        """Those that repeat the last calibration."""
        previous = self.description.calibration
        settings = PoseCalibrationSettings(samples, by_novelty=bool(previous and previous.by_novelty))
        if previous and previous.trust:
            settings.trusted_probability = previous.trust.least_probability
        return settings

    def fit_references(self, frames: Frames) -> None:
        """Keep the poses and descriptors of the training frames, which `novelty` and the baselines need."""
        self.references = self._references_of(self.as_dataset(frames))

    def remember(self, frames: Dataset) -> None:
        """The name that `fit_references` was released under."""
        self.fit_references(frames)

    def record_training(self, frames: Frames) -> None:
        """A wrapped network also gets them as its references."""
        super().record_training(frames)
        if not self.references:
            self.fit_references(frames)

    def without_fold(self, number: int, head: Network | None) -> Self:
        twin, kept = super().without_fold(number, head), torch.from_numpy(self._outside_fold(number))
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
        settings = settings or self.calibration_settings()
        if not (frames and (trials := self.trials(frames, settings.samples))):
            warn(f"None of the {len(frames)} calibration frames could be localised. The calibration is unchanged.")
            return None
        if isinstance(self.description.model, WrappedSettings) and not self.tolerance:  # it knows no scene of its own
            tolerance = default_tolerance(SceneFrame.fit(frames.poses).radius, self.units)
            self.description = replace(self.description, tolerance=tolerance)
        self.fit_error_bars(trials, settings)
        return frames

    def _outside_fold(self, number: int) -> np.ndarray:
        """A mask over the references. Those that were added since training are in no fold."""
        folds = np.array(self.description.trained_on.manifest.folds[: len(self.references)])
        return np.r_[folds != number, np.ones(len(self.references) - len(folds), bool)]

    def _references_of(self, frames: Dataset) -> ReferenceViews:
        def describe(images: Tensor, intrinsics: Intrinsics) -> dict[str, Tensor]:
            return {"descriptor": self.source.describe(self._start(images, intrinsics).features).half()}

        job = Job(self._by_camera(describe), lambda _, found: found["descriptor"])
        descriptors = list(run(job, read_ahead(frames, "Describing the training views"), self.device))
        return ReferenceViews(torch.from_numpy(frames.poses), torch.from_numpy(np.stack(descriptors)))

    def _by_camera(self, compute: Callable[[Tensor, Intrinsics], Tensors]) -> Callable[[Batch], Tensors]:
        """The photos of a batch share their size, but their EXIF tags may differ."""

        def of_batch(batch: Batch) -> Tensors:
            each = [self.intrinsics_of(sample.image, sample.camera, sample.path) for sample in batch.samples]
            if len(set(each)) == 1:
                return compute(batch.images, each[0])
            parts = [compute(image[None], own) for image, own in zip(batch.images, each, strict=True)]
            return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

        return of_batch

    def _start(self, images: Tensor, intrinsics: Intrinsics) -> Samples:
        images = redraw(images, intrinsics.camera, self.description.camera)
        return self.source.start(self.description.preprocessing(images))

    def _localise(self, images: Tensor, samples: int, seed: int, intrinsics: Intrinsics) -> LocalisationBatch:
        images = self._on_device(images)
        batch = self._start(images, intrinsics)
        count = self._checked_count(batch, samples)
        return self.summarise(self._estimate(images, batch, intrinsics, count, seed), images, batch.features, count)

    def _compared(self, images: Tensor, samples: int, seed: int, intrinsics: Intrinsics) -> Tensors:
        """The fields of `Comparison` and of its result, as tensors (B, ...) on the host."""
        images = self._on_device(images)
        batch = self._start(images, intrinsics)
        count = self._checked_count(batch, samples)
        estimate = self._estimate(images, batch, intrinsics, count, seed)
        single, looks = self._single_pass(batch, estimate), self._look(images, batch.features)
        nearest = (
            self.references.poses[looks["nearest"]] if self.references else torch.full_like(single.poses, math.nan)
        )
        baselines = {"single_pass": single.poses, "single_pass_localised": single.found & looks["shows_something"]}
        return self._calibrated(estimate, looks, count).tensors() | baselines | {"nearest_image": nearest}

    def _as_result(self, found: LocalisationBatch, photo: np.ndarray) -> Localisation:
        return as_localisation(_first(found.tensors()), self.description, photo)

    def _checked_count(self, batch: Samples, wanted: int) -> int:
        count, calibration = self._count(batch, wanted), self.description.calibration
        if calibration and count < calibration.samples / 2:
            warn(f"Calibration used {calibration.samples} samples. With only {count}, the error bars are rough.")
        return count

    def _single_pass(self, batch: Samples, sampled: Estimate) -> Estimate:
        return Estimate.of_samples(self._poses(batch.single_pass()[None]))

    def _estimate(self, images: Tensor, batch: Samples, intrinsics: Intrinsics, samples: int, seed: int) -> Estimate:
        # The covariance needs the mean first, so these samples are kept.
        estimate = Estimate.of_samples(self._poses(torch.cat(list(batch.draws(range(samples), seed)))))
        return (
            replace(estimate, doubt=torch.full((len(images),), Doubt.OTHER_SHAPE)) if intrinsics.guessed else estimate
        )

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
        description, novelty = self.description, (1 - looks["similarity"].double()).clamp_min(0)
        calibration, radius = description.calibration, description.scene.radius
        return reach_verdict(
            estimate, looks["shows_something"], novelty, samples, calibration, description.tolerance, radius
        )


def _first(tensors: dict[str, Tensor]) -> Arrays:
    return {name: x[0].numpy() for name, x in tensors.items()}
