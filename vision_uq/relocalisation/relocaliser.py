"""A trained relocalisation model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, overload

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.core.predictor import ImageSource, Predictor, Provenance, by_architecture, load_photo, take_group
from vision_uq.data.dataset import RELOCALISATION, Dataset
from vision_uq.data.preprocessing import Preprocessing, as_batch, unit_range
from vision_uq.geometry.cameras import Camera
from vision_uq.geometry.poses import mean_pose, pose_covariance
from vision_uq.relocalisation.calibration import PoseCalibration
from vision_uq.relocalisation.models.base import PoseNetwork
from vision_uq.relocalisation.references import ReferenceViews
from vision_uq.relocalisation.results import Localisation, LocalisationBatch
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.settings import ModelSettings, PoseCalibrationSettings
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.runtime.limits import check_samples
from vision_uq.runtime.progress import track
from vision_uq.sampling.sampler import Features

# A failed localisation's standard deviation, in scene radii.
LOST_RADII = 10
# A photo whose grey levels (0 to 1) vary less than this shows nothing, however well its patches agree.
BLANK_CONTRAST = 1 / 255


@dataclass(frozen=True)
class RelocaliserDescription:
    model: Annotated[ModelSettings, by_architecture(ModelSettings)]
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


class Relocaliser(Predictor):
    """The pose of a photo in the scene that the model was trained on, with its covariance."""

    task = RELOCALISATION
    description: RelocaliserDescription
    network: PoseNetwork

    def __init__(self, description: RelocaliserDescription, pretrained: bool = False) -> None:
        super().__init__(description.model.build(description.preprocessing.input_size, pretrained), description)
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
        """Localise a path or an RGB uint8 array (H, W, 3). A list gives a list.

        `camera` holds the photo's intrinsics, where they are not those of the training camera.
        """
        if isinstance(image, list | tuple):
            return [self.predict(item, samples, seed, camera) for item in image]
        return self._as_result(self.predict_batch(load_photo(image)[1], samples, seed, camera))  # type: ignore[arg-type]

    def predict_batch(
        self, images: Tensor, samples: int = 40, seed: int = 0, camera: Camera | None = None
    ) -> LocalisationBatch:
        """Localise RGB images (B, 3, H, W), as uint8 or as floats in [0, 1]. The results stay on the device."""
        images = self._on_device(images)
        return self._sample(images, self._trunk(images, camera), camera, samples, seed)

    def compare(self, image: ImageSource, samples: int = 40, seed: int = 0, camera: Camera | None = None) -> Comparison:
        """The sampled result beside its baselines, for the price of one trunk."""
        images = self._on_device(load_photo(image)[1])
        features = self._trunk(images, camera)
        sampled = self._as_result(self._sample(images, features, camera, samples, seed))
        nearest = self.references.poses[self.references.most_similar(self._describe(features)[0])[0]]
        single = self._single_pass(images, features, camera)
        localised = bool(single.found & _shows_something(images))
        return Comparison(sampled, single.poses[0].cpu().numpy(), localised, nearest.numpy())

    def remember(self, frames: Dataset) -> None:
        """Keep the poses and descriptors of the training frames."""
        descriptors = [
            self._describe(self._trunk(self._on_device(as_batch(sample.image)), sample.camera)).half().cpu()
            for sample in track(frames, "Describing the training views")
        ]
        self.references = ReferenceViews(torch.from_numpy(frames.poses), torch.cat(descriptors))

    def calibrate(self, frames: Dataset, settings: PoseCalibrationSettings | None = None) -> None:
        """Fit the score, the covariance scale, the radii and the trust threshold on frames it was not trained on."""
        previous = self.description.calibration
        settings = settings or PoseCalibrationSettings(by_novelty=bool(previous and previous.novelty))
        results = [
            self.predict(view.image, settings.samples, camera=view.camera) for view in track(frames, "Calibrating")
        ]
        found = np.array([result.localised for result in results], dtype=bool)
        if not found.any():
            warn(f"None of the {len(frames)} calibration frames could be localised. The calibration is unchanged.")
            return
        poses, covariances, novelty = (
            torch.from_numpy(np.array([getattr(result, field) for result in results])[found])
            for field in ("camera_to_world", "raw_covariance", "novelty")
        )
        calibration = PoseCalibration.fit(poses, covariances, torch.from_numpy(frames.poses[found]), settings, novelty)
        self.description = replace(self.description, calibration=calibration)

    def tensors(self) -> dict[str, Tensor]:
        return {**super().tensors(), **{f"references.{name}": x for name, x in vars(self.references).items()}}

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        self.references = ReferenceViews(**take_group(tensors, "references"))
        super().load_tensors(tensors)

    def _trunk(self, images: Tensor, camera: Camera | None) -> Features:
        """A regressor knows one camera only, so photos from another are first redrawn as that one would see them."""
        if not isinstance(camera, Camera | None):
            raise ConfigError("camera must be a vision_uq.Camera, such as Camera.from_matrix(K, width, height).")
        known = self.description.camera
        if camera and known and not camera.is_like(known):
            grid = torch.from_numpy(camera.sampling_grid(known)).to(images.device).expand(len(images), -1, -1, -1)
            images = F.interpolate(unit_range(images), (known.height, known.width), mode="bilinear", antialias=True)
            images = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        return self.sampler.trunk(self.description.preprocessing(images))

    def _describe(self, features: Features) -> Tensor:
        with self.sampler.computing(self.device):
            return self.network.describe(features)

    def _single_pass(self, images: Tensor, features: Features, camera: Camera | None) -> Estimate:
        poses = self.description.scene.to_world(self.sampler.single_pass(features))
        return Estimate(poses, poses.new_zeros(len(poses), 6, 6), images.new_ones(len(images), dtype=torch.bool))

    def _estimate(self, images: Tensor, features: Features, camera: Camera | None, samples: int, seed: int) -> Estimate:
        # A sample is a dozen numbers, and the covariance needs the mean first, so these samples are kept.
        poses = self.description.scene.to_world(torch.cat(list(self.sampler.draws(features, samples, seed))))
        return Estimate.of_samples(poses)

    def _sample(
        self, images: Tensor, features: Features, camera: Camera | None, samples: int, seed: int
    ) -> LocalisationBatch:
        check_samples(samples)
        calibration = self.description.calibration
        if calibration and samples < calibration.samples / 2:
            warn(f"Calibration used {calibration.samples} samples. With only {samples}, the error bars are rough.")
        return self.judge(self._estimate(images, features, camera, samples, seed), images, features, samples)

    def judge(self, estimate: Estimate, images: Tensor, features: Features, samples: int) -> LocalisationBatch:
        """Calibrate and score the estimate for images (B, 3, H, W), given the trunk's features of them."""
        calibration, localised = self.description.calibration, estimate.found & _shows_something(images)
        raw = estimate.covariances if samples > 1 else torch.zeros_like(estimate.covariances)

        lost = torch.eye(6, dtype=raw.dtype, device=raw.device)
        lost = torch.cat([lost[:3] * (LOST_RADII * self.description.scene.radius) ** 2, lost[3:] * math.pi**2])
        novelty = self.references.novelty(self._describe(features))
        spread = calibration.spread(raw, novelty) if calibration else raw
        scaled = calibration.scale(spread) if calibration else raw
        covariance, raw = (torch.where(localised[:, None, None], matrices, lost) for matrices in (scaled, raw))

        score = torch.ones_like(raw[:, 0, 0])
        if calibration and samples > 1:
            score = torch.where(localised, calibration.score(spread), score)
        trusted = score <= (calibration.threshold if calibration else -1)
        return LocalisationBatch(estimate.poses, covariance, raw, score, localised, trusted, novelty, samples)

    def _as_result(self, batch: LocalisationBatch) -> Localisation:
        pose, covariance, raw = (
            x[0].cpu().numpy() for x in (batch.camera_to_world, batch.covariance, batch.raw_covariance)
        )
        verdicts = float(batch.score[0]), bool(batch.localised[0]), bool(batch.trusted[0]), float(batch.novelty[0])
        return Localisation(pose, covariance, raw, *verdicts, batch.samples, self.description.calibration)


def _shows_something(images: Tensor) -> Tensor:
    return unit_range(images[:, :, ::4, ::4]).mean(dim=1).std(dim=(1, 2), correction=0) > BLANK_CONTRAST
