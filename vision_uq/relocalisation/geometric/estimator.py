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
from vision_uq.relocalisation.features.registry import SIFT, LocalFeatures
from vision_uq.relocalisation.geometric.cross_validation import Trials
from vision_uq.relocalisation.geometric.depths import triangulate_views
from vision_uq.relocalisation.geometric.lens import variance_factor
from vision_uq.relocalisation.geometric.lighting import lighting_of, may_be_other_light
from vision_uq.relocalisation.geometric.locating import SECOND_TRY_INLIERS, Solution, locate
from vision_uq.relocalisation.geometric.matches import Matches
from vision_uq.relocalisation.geometric.redundancy import needed_views, viewpoint_changes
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
# Trying a photo in a mirror takes as long as the query itself. It is spared where the pose fits well, and one of three
# signs speaks against a mirror. The first is that this share of the keypoints are inliers.
GOOD_INLIER_SHARE = 1 / 3
# The second is that it has this many inliers, and its novelty is under this share of its mirror image's.
MANY_INLIERS = 100
UNMIRRORED_NOVELTY = 0.6
# The third is that the pose is within this change of viewpoint of the one that was expected.
AS_EXPECTED = 0.1
# A photo is mirrored if flipping it gives this many times the inliers.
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
        # The `lighting_of` each view.
        self.lighting = np.zeros((0, 3), np.float16)

    def estimate(self, query: Query) -> Estimate:
        photos = unit_range(query.images).mul(255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu()
        similarity, similar_views = self.references.most_similar(query.descriptors, self.options.views)
        looks_unmirrored = 1 - similarity[:, 0] < UNMIRRORED_NOVELTY * self.references.mirror_novelty(query.descriptors)
        solutions = []
        for photo, views, looks_right in zip(
            photos.numpy(), similar_views.tolist(), looks_unmirrored.tolist(), strict=True
        ):
            keypoints = self.keypoints(photo, query.intrinsics.camera)
            solution = self._locate(keypoints, views, query.intrinsics, query.samples, query.seed)
            seems_unmirrored = looks_right and solution.inliers >= MANY_INLIERS
            solutions.append(self._diagnosed(solution, photo, query.intrinsics, views, seems_unmirrored))
        return self._as_estimate(solutions, query.samples, photos.shape[2])

    def estimate_near(
        self, photo: np.ndarray, pose: np.ndarray, intrinsics: Intrinsics, samples: int, seed: int
    ) -> Estimate | None:
        # Views are near if they stand near the pose, and look at the same spot.
        kept = self.references.kept.numpy()
        difference = self.references.poses.numpy()[kept] - pose
        between_centres = np.linalg.norm(difference[:, :3, 3], axis=1)
        between_spots = np.linalg.norm(difference[:, :3, 3] + self.scene_size * difference[:, :3, 2], axis=1)
        nearest = np.argsort(np.hypot(between_centres, between_spots))
        views = kept[nearest[: min(NEAR_VIEWS, self.options.views)]].tolist()
        keypoints = self.keypoints(photo, intrinsics.camera)
        solution = self._locate(keypoints, views, intrinsics, samples, seed)
        inliers = solution.inliers if solution.doubt == Doubt.NONE else 0
        # A photo with hardly any keypoints would match no other views either.
        if inliers < NEAR_INLIERS * self.options.least_inliers and len(keypoints.rays) >= self.options.least_inliers:
            return None
        change = viewpoint_changes(solution.pose[None], pose, solution.fit.depth)[0] if solution.fit else math.inf
        solution = self._diagnosed(solution, photo, intrinsics, views, seems_unmirrored=change < AS_EXPECTED)
        return self._as_estimate([solution], samples, photo.shape[1])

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
        """Triangulate the photos' keypoints, and keep the views that add something. Earlier points do not move."""
        references = self.references.joined(views)
        poses = references.poses.numpy()
        matcher = self.features.matcher
        earlier = [self.map.view(view) for view in range(len(self.map))]
        keypoints = [self.view_keypoints(view) for view in range(len(earlier))]
        lighting = list(self.lighting)
        for sample in read_ahead(frames, "Finding keypoints"):
            keypoints.append(self.keypoints(sample.image, sample.camera))
            lighting.append(lighting_of(sample.image))
        depths = triangulate_views(keypoints, poses, len(earlier), matcher, self.options)
        added = [own.view(np.ones(len(poses), bool), holdout=holdout) for own in depths]
        if max(len(view.points) for view in added) < self.options.least_inliers:
            raise DataError(
                "Too few points could be triangulated. The photos must overlap, show texture and be taken from "
                "different places. If they do, check the intrinsics and the convention of the poses."
            )
        every = [*earlier, *added]
        was_kept = np.isin(np.arange(len(poses)), self.references.kept.numpy())
        needed = needed_views(every, poses, was_kept, holdout, matcher, self.options.view_spacing)
        most = self.options.points_per_view(int(needed.sum()))
        self.map = SceneMap.of(view.take(slice(most if needed[index] else 0)) for index, view in enumerate(every))
        self.references = references.keeping(needed)
        self.lighting = np.array(lighting, np.float16)
        if not samples:
            return None
        trials = Trials(self.map, self.references, depths, views.descriptors, matcher, self.options)
        return trials.errors([frame.run for frame in frames.frames], samples)

    def without_views(self, removed: np.ndarray) -> Self:
        """Only for the holdout views: the map keeps a second depth for each point, triangulated without those."""
        reduced = super().without_views(removed)
        reduced.map = SceneMap.of(self.map.view(view).without_holdout() for view in np.flatnonzero(~removed).tolist())
        reduced.lighting = self.lighting[~removed]
        return reduced

    def to(self, device: torch.device) -> None:
        self.features.to(device)

    def tensors(self) -> dict[str, Tensor]:
        points = {f"map.{name}": torch.from_numpy(x) for name, x in vars(self.map).items()}
        weights = {f"extractor.{name}": x for name, x in self.features.tensors().items()}
        return super().tensors() | points | weights | {"lighting": torch.from_numpy(self.lighting)}

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        super().load_tensors(tensors)
        self.map = SceneMap(**{name: x.numpy() for name, x in take_group(tensors, "map").items()})
        self.lighting = tensors["lighting"].numpy()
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
        return locate(self._match(photo, views), intrinsics, self.options, samples, seed, self._lens_variance_factor)

    @property
    def _lens_variance_factor(self) -> float:
        patterns = self.held_out_errors.evidence.pattern if self.held_out_errors else None
        return 1.0 if patterns is None else variance_factor(patterns.numpy())

    def _diagnosed(
        self, found: Solution, photo: np.ndarray, intrinsics: Intrinsics, views: list[int], seems_unmirrored: bool
    ) -> Solution:
        """The solution, or a failure that names a mirror or the light."""
        fits_well = found.doubt == Doubt.NONE and found.pattern < self._lens_variance_factor * LEAST_PATTERN / 2
        if fits_well and (seems_unmirrored or found.inliers > GOOD_INLIER_SHARE * len(found.matches.photo.rays)):
            return found
        if self._is_mirrored(photo, intrinsics, views, found.inliers):
            return Solution(found.matches, doubt=Doubt.MIRRORED)
        if (
            found.doubt == Doubt.NO_MATCH
            and self.features.names[0] == SIFT
            and may_be_other_light(photo, self.lighting)
        ):
            return replace(found, doubt=Doubt.OTHER_LIGHT)
        return found

    def _is_mirrored(self, photo: np.ndarray, intrinsics: Intrinsics, views: list[int], inliers: int) -> bool:
        """A symmetric facade matches its own mirror image, with so many `inliers`, at a pose that is far off."""
        matches = self._match(self.keypoints(cv2.flip(photo, 1), intrinsics.camera), views)
        enough = math.ceil(max(MIRRORED_INLIERS * inliers, SECOND_TRY_INLIERS * self.options.least_inliers))
        return matches.solve(self.options.inlier_pixels, enough) is not None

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
