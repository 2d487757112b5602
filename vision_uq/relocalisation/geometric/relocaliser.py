"""The geometric relocaliser: find similar training views, match keypoints, and solve for the pose in every sample."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.predictor import Frames, take_group
from vision_uq.data.preprocessing import unit_range
from vision_uq.geometry.cameras import Camera
from vision_uq.geometry.poses import pose_offsets
from vision_uq.relocalisation.geometric.keypoints import Keypoints, find_keypoints
from vision_uq.relocalisation.geometric.mapping import SceneMap, build_map
from vision_uq.relocalisation.geometric.solver import Matches
from vision_uq.relocalisation.models.base import REGIONS
from vision_uq.relocalisation.relocaliser import Estimate, Relocaliser, RelocaliserDescription
from vision_uq.relocalisation.settings import GeometricSettings
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.limits import check_samples
from vision_uq.sampling.masks import keep_mask
from vision_uq.sampling.samples import Samples

# Now and then a sample's few matches settle on a wild pose. Its offset counts as at most this many times the median.
FARTHEST_SAMPLE = 3
# Where a smaller share of the samples finds a pose, their spread is no error bar, and the photo counts as a failure.
LEAST_SOLVED = 0.25


class GeometricRelocaliser(Relocaliser):
    """The pose comes from all of the evidence, and its covariance from samples that each leave some out.

    Where no pose is found, the guess is the pose of the most similar training view. Only retrieval runs on a GPU.
    """

    def __init__(self, description: RelocaliserDescription, pretrained: bool = False) -> None:
        if description.camera is None:
            raise ConfigError("A geometric model needs intrinsics. Give data.camera=[width,height,fx,fy,cx,cy].")
        super().__init__(description, pretrained)
        assert isinstance(description.model, GeometricSettings)
        self._settings, self._camera = description.model, description.camera
        self.map = SceneMap(np.zeros((0, 3), np.float32), np.zeros((0, 128), np.uint8), np.zeros(1, np.int64))

    def fit_references(self, frames: Frames) -> None:
        """Build the map from the training frames' photos and poses."""
        super().fit_references(frames := self.as_dataset(frames))
        views = [self._keypoints(sample.image, sample.camera) for sample in read_ahead(frames, "Finding keypoints")]
        self.map = build_map(views, frames.poses, self._settings.partners, self._settings.mapping_pixels)
        if np.diff(self.map.starts).max() < self._settings.least_inliers:
            raise DataError(
                "Too few points could be triangulated. The photos must overlap, show texture and be taken from "
                "different places. If they do, check the intrinsics and the convention of the poses."
            )

    def tensors(self) -> dict[str, Tensor]:
        return {**super().tensors(), **{f"map.{name}": torch.from_numpy(x) for name, x in vars(self.map).items()}}

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        self.map = SceneMap(**{name: x.numpy() for name, x in take_group(tensors, "map").items()})
        super().load_tensors(tensors)

    def _count(self, samples: Samples, wanted: int) -> int:
        """Samples drop evidence, so the network needs no dropout."""
        check_samples(wanted)
        return wanted

    def _single_pass(self, images: Tensor, batch: Samples, camera: Camera | None) -> Estimate:
        return self._estimate(images, batch, camera, samples=0, seed=0)

    def _estimate(self, images: Tensor, batch: Samples, camera: Camera | None, samples: int, seed: int) -> Estimate:
        photos = unit_range(images).mul(255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu()
        similar = self.references.most_similar(self.source.describe(batch.features), self._settings.views)[1]
        found = [
            self._locate(self._keypoints(photo.numpy(), camera), views, samples, seed)
            for photo, views in zip(photos, similar.tolist(), strict=True)
        ]
        return Estimate(*(torch.stack(column) for column in zip(*found, strict=True)))

    def _keypoints(self, image: np.ndarray, camera: Camera | None) -> Keypoints:
        return find_keypoints(image, camera or self._camera, self._settings.short_side, self._settings.keypoints)

    def _locate(self, photo: Keypoints, views: list[int], samples: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
        """One photo's pose, raw covariance and success, from these views. Under two samples, the covariance is zero."""
        settings, poses = self._settings, self.references.poses
        matches = Matches.find(photo, self.map, views, poses.numpy())
        whole, no_spread = matches.solve(settings.inlier_pixels, settings.least_inliers), torch.zeros(6, 6).double()
        if whole is None:
            return poses[views[0]], no_spread, torch.tensor(False)
        if samples < 2:
            return torch.from_numpy(whole), no_spread, torch.tensor(True)
        solved = [
            pose
            for kept in self._evidence(matches, samples, seed)
            if (pose := matches.solve(settings.inlier_pixels, settings.least_inliers // 2, kept)) is not None
        ]
        if len(solved) < LEAST_SOLVED * samples:
            return torch.from_numpy(whole), no_spread, torch.tensor(False)
        offsets = pose_offsets(torch.from_numpy(np.array(solved)), torch.from_numpy(whole)).unflatten(1, (2, 3))
        lengths = offsets.norm(dim=2, keepdim=True).clamp_min(1e-300)
        offsets = (offsets * (FARTHEST_SAMPLE * lengths.quantile(0.5, dim=0) / lengths).clamp_max(1)).flatten(1)
        return torch.from_numpy(whole), offsets.T @ offsets / len(offsets), torch.tensor(True)

    def _evidence(self, matches: Matches, samples: int, seed: int) -> Iterator[np.ndarray]:
        """For each sample, which matches (M,) it keeps."""
        column, row = (matches.photo.places[matches.keypoint] * REGIONS[::-1]).astype(int).T
        for sample in range(samples):
            views = keep_mask(seed, sample, 0, (self._settings.views,), self._settings.view_dropout).numpy()
            regions = keep_mask(seed, sample, 1, REGIONS, self._settings.region_dropout).numpy()
            yield views[matches.view] & regions[row, column]
