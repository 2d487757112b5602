"""Poses from geometry: find similar training views, match keypoints with them, and solve for the pose."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from vision_uq.core.predictor import take_group
from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import unit_range
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.estimator import Estimate, PoseEstimator, Query
from vision_uq.relocalisation.features.keypoints import Keypoints, working_size
from vision_uq.relocalisation.features.registry import LocalFeatures
from vision_uq.relocalisation.geometric.cross_validation import cross_validate
from vision_uq.relocalisation.geometric.depths import triangulate_views
from vision_uq.relocalisation.geometric.lens import variance_factor
from vision_uq.relocalisation.geometric.locating import Solution, locate
from vision_uq.relocalisation.geometric.matches import Matches
from vision_uq.relocalisation.geometric.scene_map import SceneMap
from vision_uq.relocalisation.geometric.settings import GeometryOptions
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.references import ReferenceViews
from vision_uq.relocalisation.scene import SceneFrame
from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors
from vision_uq.relocalisation.uncertainty.fit_limits import LEAST_PATTERN
from vision_uq.relocalisation.uncertainty.trust import Doubt
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.errors import ConfigError, DataError

# Views that were chosen by an expected pose overlap the photo well, so fewer of them are matched.
NEAR_VIEWS = 8
# They were the wrong views if they give fewer inliers than this many times `least_inliers`.
NEAR_INLIERS = 3
# A photo is also tried in a mirror if a smaller share of its keypoints are inliers, or its camera is in doubt.
GOOD_INLIER_SHARE = 1 / 3
# It is mirrored if that gives this many times the inliers.
MIRRORED_INLIERS = 1.25


class GeometricEstimator(PoseEstimator):
    """The pose comes from all matches, and its spread from samples that each leave some out.

    The network only finds similar views. It and a learned extractor are all that runs on a GPU. Where no pose is
    found, the guess is the pose of the most similar view.
    """

    cross_validates = True
    camera: Camera

    def __init__(self, scene: SceneFrame, camera: Camera | None, options: GeometryOptions) -> None:
        if camera is None:
            raise ConfigError("A geometric model needs intrinsics. Give data.camera=[width,height,fx,fy,cx,cy].")
        super().__init__(scene, camera)
        self.options = options
        self.features = LocalFeatures.named(options.extractor, options.matcher)
        self.map = SceneMap.empty()

    def estimate(self, query: Query) -> Estimate:
        photos = unit_range(query.images).mul(255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu()
        _, similar_views = self.references.most_similar(query.descriptors, self.options.views)
        solutions = []
        for photo, views in zip(photos.numpy(), similar_views.tolist(), strict=True):
            keypoints = self.keypoints(photo, query.intrinsics.camera)
            solution = self._locate(keypoints, views, query.intrinsics, query.samples, query.seed)
            solutions.append(self._unless_mirrored(solution, photo, query.intrinsics, views))
        return self._as_estimate(solutions, query.samples, photos.shape[2])

    def estimate_near(
        self, photo: np.ndarray, pose: np.ndarray, intrinsics: Intrinsics, samples: int, seed: int
    ) -> Estimate | None:
        # Views are near if they stand near the pose, and look at the same spot.
        difference = self.references.poses.numpy() - pose
        between_centres = np.linalg.norm(difference[:, :3, 3], axis=1)
        between_spots = np.linalg.norm(difference[:, :3, 3] + self.scene_size * difference[:, :3, 2], axis=1)
        views = np.argsort(np.hypot(between_centres, between_spots))[: min(NEAR_VIEWS, self.options.views)].tolist()
        keypoints = self.keypoints(photo, intrinsics.camera)
        solution = self._locate(keypoints, views, intrinsics, samples, seed)
        inliers = solution.inliers if solution.doubt == Doubt.NONE else 0
        # A photo with hardly any keypoints would match no other views either.
        if inliers < NEAR_INLIERS * self.options.least_inliers and len(keypoints.rays) >= self.options.least_inliers:
            return None
        return self._as_estimate([self._unless_mirrored(solution, photo, intrinsics, views)], samples, photo.shape[1])

    def single_pass(self, query: Query, sampled: Estimate) -> Estimate:
        """Sampling never moves the pose, but it rejects those that are unstable."""
        return replace(sampled, doubt=torch.where(sampled.doubt == Doubt.UNSTABLE, Doubt.NONE, sampled.doubt))

    @property
    def scene_size(self) -> float:
        """The larger of the cameras' spread and the points' median depth."""
        depths = self.map.points[:: 1 + len(self.map.points) // 1000, 2]
        return max(self.scene.radius, float(np.median(depths)) if len(depths) else 0.0)

    def map_points(self, most: int | None = None) -> np.ndarray:
        return self.map.world_points(self.references.poses.numpy(), most)

    def add_views(
        self, frames: Dataset, views: ReferenceViews, holdout: np.ndarray, samples: int | None
    ) -> HeldOutErrors | None:
        """Triangulate the photos' keypoints. The points of earlier views do not move."""
        earlier = self.map
        references = self.references.joined(views)
        keypoints = [self.view_keypoints(view) for view in range(len(earlier))]
        keypoints += [self.keypoints(sample.image, sample.camera) for sample in read_ahead(frames, "Finding keypoints")]
        matcher = self.features.matcher
        depths = triangulate_views(keypoints, references.poses.numpy(), len(earlier), matcher, self.options)
        most = self.options.points_per_view(len(references))
        added = [own.view(np.ones(len(references), bool), most, holdout) for own in depths]
        if max(len(view.points) for view in added) < self.options.least_inliers:
            raise DataError(
                "Too few points could be triangulated. The photos must overlap, show texture and be taken from "
                "different places. If they do, check the intrinsics and the convention of the poses."
            )
        self.map = SceneMap.of([*(earlier.view(view).take(slice(most)) for view in range(len(earlier))), *added])
        self.references = references
        runs = [frame.run for frame in frames.frames]
        return cross_validate(earlier, depths, runs, references, matcher, self.options, samples) if samples else None

    def without_views(self, removed: np.ndarray) -> Self:
        """Only for the holdout views: the map keeps a second depth for each point, triangulated without those."""
        reduced = super().without_views(removed)
        reduced.map = SceneMap.of(self.map.view(view).without_holdout() for view in np.flatnonzero(~removed).tolist())
        return reduced

    def to(self, device: torch.device) -> None:
        self.features.to(device)

    def tensors(self) -> dict[str, Tensor]:
        points = {f"map.{name}": torch.from_numpy(x) for name, x in vars(self.map).items()}
        weights = {f"extractor.{name}": x for name, x in self.features.tensors().items()}
        return super().tensors() | points | weights

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        super().load_tensors(tensors)
        self.map = SceneMap(**{name: x.numpy() for name, x in take_group(tensors, "map").items()})
        self.features.load_tensors(take_group(tensors, "extractor"))

    def keypoints(self, image: np.ndarray, camera: Camera | None = None) -> Keypoints:
        """Those of an RGB uint8 photo (H, W, 3), by default from the training camera."""
        extractor = self.features.extractor
        return Keypoints.find(extractor, image, camera or self.camera, self.options.short_side, self.options.keypoints)

    def view_keypoints(self, index: int) -> Keypoints:
        """Those that a view of the map has kept, as the training camera would see them without distortion."""
        view = self.map.view(index)
        size = working_size(self.camera.width, self.camera.height, self.options.short_side)
        camera = replace(self.camera, distortion=()).resized(*size)
        rays = (view.points[:, :2] / view.points[:, 2:]).astype(np.float64)
        return Keypoints(rays, (camera.pixels(rays) + 0.5) / size, view.descriptors, camera)

    def _locate(self, photo: Keypoints, views: list[int], intrinsics: Intrinsics, samples: int, seed: int) -> Solution:
        patterns = self.held_out_errors.evidence.pattern if self.held_out_errors else None
        factor = 1.0 if patterns is None else variance_factor(patterns.numpy())
        return locate(self._match(photo, views), intrinsics, self.options, samples, seed, factor)

    def _unless_mirrored(
        self, found: Solution, photo: np.ndarray, intrinsics: Intrinsics, views: list[int]
    ) -> Solution:
        """A symmetric facade matches its own mirror image, at a pose that is far off."""
        fits_well = found.doubt == Doubt.NONE and found.pattern < LEAST_PATTERN / 2
        if fits_well and found.inliers > GOOD_INLIER_SHARE * len(found.matches.photo.rays):
            return found
        matches = self._match(self.keypoints(cv2.flip(photo, 1), intrinsics.camera), views)
        # A second try raises the chance of a false pose, so it needs twice the inliers.
        enough = math.ceil(max(MIRRORED_INLIERS * found.inliers, 2 * self.options.least_inliers))
        is_mirrored = matches.solve(self.options.inlier_pixels, enough) is not None
        return Solution(found.matches, doubt=Doubt.MIRRORED) if is_mirrored else found

    def _match(self, photo: Keypoints, views: list[int]) -> Matches:
        poses = self.references.poses.numpy()[views]
        return Matches.find(self.features.matcher, photo, [self.map.view(view) for view in views], poses)

    def _as_estimate(self, solutions: Sequence[Solution], samples: int, photo_width: int) -> Estimate:
        def stacked(values: Sequence) -> Tensor:
            return torch.from_numpy(np.array(values))

        evidence = [x.inlier_evidence() for x in solutions]
        return Estimate(
            poses=stacked([x.pose for x in solutions]),
            covariances=stacked([x.sample_covariance for x in solutions]),
            samples=samples,
            doubt=stacked([x.doubt for x in solutions]),
            inlier_evidence={name: stacked([own[name] for own in evidence]) for name in evidence[0]},
            intrinsics_covariances=stacked([x.intrinsics_covariance for x in solutions]),
            focal=stacked([x.focal(photo_width) for x in solutions]),
            keypoints=stacked([x.keypoint_table(self.options.keypoints) for x in solutions]),
        )
