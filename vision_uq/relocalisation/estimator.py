"""The interface between a `Relocaliser` and whatever works out its poses."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.predictor import take_group
from vision_uq.data.dataset import Dataset
from vision_uq.geometry.cameras import Camera
from vision_uq.geometry.poses import mean_pose, pose_covariance
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.references import ReferenceViews
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors
from vision_uq.relocalisation.uncertainty.trust import FAILURES, Doubt
from vision_uq.sampling.samples import Samples


@dataclass(frozen=True)
class Query:
    """A batch of photos from one camera, after the network's trunk has run on them.

    Attributes:
        images: RGB (B, 3, H, W) at the photos' own size, as uint8 or as floats in [0, 1], on the model's device.
        intrinsics: What is known of their camera.
        network: The network's samples for them, which are computed only when they are drawn.
        descriptors: Unit vectors (B, D) for `ReferenceViews.most_similar`.
        samples: How many samples are asked for.
        seed: The same seed must give the same estimate, whatever else is in the batch.
    """

    images: Tensor
    intrinsics: Intrinsics
    network: Samples
    descriptors: Tensor
    samples: int
    seed: int


@dataclass(frozen=True)
class Estimate:
    """Uncalibrated poses for a batch, and the evidence for them. All tensors are on the host.

    Attributes:
        poses: Camera-to-world (B, 4, 4), float64. Where no pose was found, this is a guess.
        covariances: The samples' covariances (B, 6, 6), float64.
        samples: How many samples those come from.
        doubt: A `Doubt` for each photo (B,).
        inlier_evidence: The optional fields of `PoseEvidence`, by name.
        intrinsics_covariances: What the doubt about the camera adds to the calibrated covariances, (B, 6, 6).
        focal: The focal lengths that were used (B,), in the photos' pixels.
        keypoints: For each photo, the table that `MatchPicture` draws.
    """

    poses: Tensor
    covariances: Tensor
    samples: int
    doubt: Tensor
    inlier_evidence: Mapping[str, Tensor] = field(default_factory=dict)
    intrinsics_covariances: Tensor | None = None
    focal: Tensor | None = None
    keypoints: Tensor | None = None

    @classmethod
    def from_samples(cls, poses: Tensor, doubt: Doubt = Doubt.NONE) -> "Estimate":
        """The mean and the covariance of sampled camera-to-world poses (T, B, 4, 4)."""
        mean = mean_pose(poses)
        return cls(mean, pose_covariance(poses, mean), len(poses), torch.full(mean.shape[:1], int(doubt)))

    @property
    def found(self) -> Tensor:
        """(B,): whether each pose is more than a guess."""
        return (self.doubt[:, None] != self.doubt.new_tensor(FAILURES)).all(dim=1)


class PoseEstimator(ABC):
    """From photos to poses and the evidence for them. A subclass needs only `estimate`.

    The `Relocaliser` reads the photos, chooses their camera and runs the network's trunk. It then calibrates the
    estimate, and decides whether to trust it. Several threads may ask for estimates at once.

    Attributes:
        scene: The middle and the size of the training cameras' layout.
        camera: The camera of the training photos, if it is known.
        references: The poses and retrieval descriptors of the training photos.
        held_out_errors: What the model was last calibrated on, so that more views can add to it.
    """

    # Whether `add_views` measures held-out errors itself. Otherwise training cross-validates the estimator.
    cross_validates: ClassVar[bool] = False
    # Whether the poses follow from the network's outputs alone, by `scene.to_world`, so that ONNX can hold the model.
    exportable: ClassVar[bool] = False

    def __init__(self, scene: SceneFrame, camera: Camera | None) -> None:
        self.scene = scene
        self.camera = camera
        self.references = ReferenceViews.none()
        self.held_out_errors: HeldOutErrors | None = None

    @abstractmethod
    def estimate(self, query: Query) -> Estimate:
        """The poses of a batch of photos, with the spread of their samples."""

    def estimate_near(
        self, photo: np.ndarray, pose: np.ndarray, intrinsics: Intrinsics, samples: int, seed: int
    ) -> Estimate | None:
        """A cheaper estimate for one RGB photo (H, W, 3) that was taken near `pose`, or None to search everywhere."""
        return None

    def single_pass(self, query: Query, sampled: Estimate) -> Estimate:
        """The estimate without sampling, which reports compare with the `sampled` one."""
        return sampled

    @property
    def scene_size(self) -> float | None:
        """A typical length of the scene in the model's units, or None if the estimator does not know its scene."""
        return self.scene.radius

    def map_points(self, most: int | None = None) -> np.ndarray:
        """The world points (M, 3) of the estimator's map, if it has one: all, or about the `most` best."""
        return np.zeros((0, 3))

    def add_views(
        self, frames: Dataset, views: ReferenceViews, holdout: np.ndarray, samples: int | None
    ) -> HeldOutErrors | None:
        """Take in posed photos.

        Args:
            frames: The photos.
            views: Their poses and descriptors.
            holdout: A mask over the earlier views and then these, of those that `without_views` may later remove.
            samples: If given, an estimator that `cross_validates` does so with this many samples for each photo.

        Returns:
            The errors of that cross-validation, if there are any.
        """
        self.references = self.references.joined(views)
        return None

    def without_views(self, removed: np.ndarray) -> Self:
        """A copy that lacks the views of a mask (N,), for scoring those photos as new ones."""
        reduced = copy.copy(self)
        reduced.references = self.references.take(~removed)
        return reduced

    def to(self, device: torch.device) -> None:  # noqa: B027 (most estimators have nothing to move)
        """Move any network of the estimator's own to the model's device."""

    def tensors(self) -> dict[str, Tensor]:
        """What the model file holds of the estimator, by name."""
        errors = self.held_out_errors.tensors() if self.held_out_errors else {}
        views = {f"references.{name}": getattr(self.references, name) for name in ("poses", "kept", "descriptors")}
        return views | {f"held_out.{name}": x.float() for name, x in errors.items()}

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        """The reverse of `tensors`."""
        views = take_group(tensors, "references")
        self.references = ReferenceViews(views["poses"], views["kept"], views["descriptors"])
        errors = take_group(tensors, "held_out")
        self.held_out_errors = HeldOutErrors.from_tensors(errors) if errors else None
