"""The geometric relocaliser: find similar training views, match keypoints, and solve for the pose."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.network import Network
from vision_uq.core.predictor import Frames, take_group
from vision_uq.data.dataset import Dataset
from vision_uq.data.photos import ImageSource
from vision_uq.data.preprocessing import unit_range
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.features.keypoints import Keypoints, find_keypoints
from vision_uq.relocalisation.finalising import Estimate
from vision_uq.relocalisation.geometric.depths import find_sightings
from vision_uq.relocalisation.geometric.leaving_out import leave_out_runs
from vision_uq.relocalisation.geometric.locating import Location, locate
from vision_uq.relocalisation.geometric.scene_map import SceneMap
from vision_uq.relocalisation.geometric.solver import Matches
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.io.match_picture import keypoint_table
from vision_uq.relocalisation.io.ply import write_ply
from vision_uq.relocalisation.references import ReferenceViews
from vision_uq.relocalisation.relocaliser import Relocaliser, RelocaliserDescription
from vision_uq.relocalisation.results import Localisation
from vision_uq.relocalisation.settings import GeometricSettings, PoseCalibrationSettings
from vision_uq.relocalisation.uncertainty.evidence import Trials
from vision_uq.relocalisation.uncertainty.trust import Doubt
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.runtime.limits import check_samples
from vision_uq.sampling.samples import Samples

# Views that were chosen by a predicted pose overlap the photo well, so fewer of them are matched.
NEAR_VIEWS = 8
# With fewer inliers than this many times the least, they were not the right ones.
NEAR_INLIERS = 3


class GeometricRelocaliser(Relocaliser):
    """The pose comes from all of the evidence, and its spread from samples that each leave some out.

    Where no pose is found, the guess is the pose of the most similar training view. Only retrieval runs on a GPU.
    """

    def __init__(self, description: RelocaliserDescription, pretrained: bool = False) -> None:
        if description.camera is None:
            raise ConfigError("A geometric model needs intrinsics. Give data.camera=[width,height,fx,fy,cx,cy].")
        super().__init__(description, pretrained)
        assert isinstance(description.model, GeometricSettings)
        self.settings, self.camera, self.map = description.model, description.camera, SceneMap()
        # Those of the last calibration, for `add_views` to add to.
        self._trials: Trials | None = None

    @property
    def scene_size(self) -> float:
        """The larger of the cameras' spread and the points' median depth."""
        depths = self.map.points[:: 1 + len(self.map.points) // 1000, 2]
        return max(super().scene_size, float(np.median(depths)) if len(depths) else 0.0)

    def fit_references(self, frames: Frames) -> None:
        """Build the map anew, from the training frames' photos and poses."""
        self.map, self.references, self._trials = SceneMap(), ReferenceViews.none(), None
        self.add_views(self.as_dataset(frames))

    def add_views(self, frames: Dataset, samples: int | None = None) -> Trials | None:
        """Add posed photos to the map. The views that it has stay as they are.

        With `samples`, it returns the trials of the new photos, with those that it was last calibrated on.
        """
        settings, earlier, first = self.settings, self.map, len(self.map)
        references = self.references.joined(self._references_of(frames))
        views = [self.view_keypoints(view) for view in range(first)]
        views += [self.keypoints(sample.image, sample.camera) for sample in read_ahead(frames, "Finding keypoints")]
        sightings = find_sightings(views, references.poses.numpy(), settings.partners, settings.mapping_pixels, first)
        folds, most = (
            self.description.trained_on.manifest.folds,
            settings.most_points and settings.most_points // len(views),
        )
        holdout = np.array(folds) == 0 if len(folds) == len(views) else None
        added = [own.view(np.ones(len(views), bool), most, holdout) for own in sightings]
        if max(len(view.points) for view in added) < settings.least_inliers:
            raise DataError(
                "Too few points could be triangulated. The photos must overlap, show texture and be taken from "
                "different places. If they do, check the intrinsics and the convention of the poses."
            )
        self.map = SceneMap.of([*(earlier.view(view).take(slice(most)) for view in range(first)), *added])
        self.references = references
        if not samples:
            return None
        trials = leave_out_runs(earlier, sightings, [x.run for x in frames.frames], references, settings, samples)
        return Trials.join([part for part in (self._trials, trials) if part])

    def fit_error_bars(self, trials: Trials, settings: PoseCalibrationSettings) -> None:
        super().fit_error_bars(trials, settings)
        self._trials = trials

    def predict_near(
        self, image: ImageSource, pose: np.ndarray, samples: int = 40, seed: int = 0, camera: Camera | None = None
    ) -> Localisation:
        """`predict`, for a photo that was probably taken near `pose` (4, 4). That spares the network its pass.

        The result then has no novelty. If the views near the pose do not match, the whole map is searched after all.
        """
        check_samples(samples)
        photo, poses = self.read_photo(image), self.references.poses.numpy()
        intrinsics, size = self.intrinsics_of(photo, camera, image), self.scene_size
        # Views are near if they stand near, and look at the same spot.
        apart = [
            np.linalg.norm((poses - pose)[:, :3, 3] + ahead * (poses - pose)[:, :3, 2], axis=1) for ahead in (0, size)
        ]
        views = np.argsort(np.hypot(*apart))[: min(NEAR_VIEWS, self.settings.views)].tolist()
        keypoints = self.keypoints(photo, intrinsics.camera)
        found, novelty = self._locate(keypoints, views, intrinsics, samples, seed), torch.tensor([torch.nan])
        inliers = found.fit.inliers if found.fit and found.doubt == Doubt.NONE else 0
        if inliers < NEAR_INLIERS * self.settings.least_inliers and len(keypoints.rays) >= self.settings.least_inliers:
            return self.predict(image, samples, seed, camera)
        looks = {"shows_something": torch.tensor([len(keypoints.rays) > 0]), "similarity": novelty}
        return self._as_result(self._calibrated(self._as_estimate([found], photo.shape[1]), looks, samples), photo)

    def write_ply(self, path: str | os.PathLike[str]) -> None:
        """The map's points, and its cameras as red pyramids, in world coordinates."""
        poses = self.references.poses.numpy()
        write_ply(Path(path).expanduser(), self.map.world_points(poses), poses, self.camera, 0.03 * self.scene_size)

    def keypoints(self, image: np.ndarray, camera: Camera | None = None) -> Keypoints:
        return find_keypoints(image, camera or self.camera, self.settings.short_side, self.settings.keypoints)

    def view_keypoints(self, index: int) -> Keypoints:
        """Those that a view of the map has kept, as the model's camera would see them without distortion."""
        view, camera = self.map.view(index), replace(self.camera, distortion=())
        scale = min(1, self.settings.short_side / min(camera.width, camera.height))
        camera = camera.resized(round(camera.width * scale), round(camera.height * scale))
        rays = (view.points[:, :2] / view.points[:, 2:]).astype(np.float64)
        pixels = rays * (camera.fx, camera.fy) + (camera.cx, camera.cy)
        return Keypoints(rays, (pixels + 0.5) / (camera.width, camera.height), view.descriptors, camera)

    def without_fold(self, number: int, head: Network | None) -> Self:
        assert number == 0, "the map holds second depths for the holdout frames alone"
        twin, kept = super().without_fold(number, head), self._outside_fold(number)
        twin.map = SceneMap.of(self.map.view(view).without_holdout() for view in np.flatnonzero(kept).tolist())
        return twin

    def tensors(self) -> dict[str, Tensor]:
        trials = {f"trials.{name}": x.float() for name, x in self._trials.tensors().items()} if self._trials else {}
        return super().tensors() | {f"map.{name}": torch.from_numpy(x) for name, x in vars(self.map).items()} | trials

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        self.map = SceneMap(**{name: x.numpy() for name, x in take_group(tensors, "map").items()})
        self._trials = Trials.of(trials) if (trials := take_group(tensors, "trials")) else None
        super().load_tensors(tensors)

    def _count(self, samples: Samples, wanted: int) -> int:
        """Samples drop evidence, so the network needs no dropout."""
        check_samples(wanted)
        return wanted

    def _single_pass(self, batch: Samples, sampled: Estimate) -> Estimate:
        assert sampled.doubt is not None
        return replace(sampled, found=sampled.doubt != Doubt.NO_MATCH)

    def _estimate(self, images: Tensor, batch: Samples, intrinsics: Intrinsics, samples: int, seed: int) -> Estimate:
        photos = unit_range(images).mul(255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu()
        similar = self.references.most_similar(self.source.describe(batch.features), self.settings.views)[1]
        found = [
            self._locate(self.keypoints(photo.numpy(), intrinsics.camera), views, intrinsics, samples, seed)
            for photo, views in zip(photos, similar.tolist(), strict=True)
        ]
        return self._as_estimate(found, images.shape[3])

    def _locate(self, photo: Keypoints, views: list[int], intrinsics: Intrinsics, samples: int, seed: int) -> Location:
        matches = Matches.find(photo, [self.map.view(view) for view in views], self.references.poses.numpy()[views])
        return locate(matches, intrinsics, self.settings, samples, seed)

    def _as_estimate(self, found: Sequence[Location], width: int) -> Estimate:
        def stacked(values: Sequence) -> Tensor:
            return torch.from_numpy(np.array(values))

        evidence = [x.evidence() for x in found]
        cameras = [(x.fit.matches.photo.camera, x.fit.zoom) if x.fit else (self.camera, np.nan) for x in found]
        pose, raw, solved, doubt, by_intrinsics = (
            stacked([getattr(x, name) for x in found]) for name in ("pose", "raw", "found", "doubt", "by_intrinsics")
        )
        return Estimate(
            pose,
            raw,
            solved,
            doubt,
            by_intrinsics,
            support={name: stacked([own[name] for own in evidence]) for name in evidence[0]},
            focal=stacked([camera.fx * zoom * width / camera.width for camera, zoom in cameras]),
            keypoints=stacked([keypoint_table(x.matches, x.fit, self.settings.keypoints) for x in found]),
        )
