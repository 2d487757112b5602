"""A photo that was localised in the map, whose inliers give the poses of the frames after it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from vision_uq.geometry.cameras import Camera
from vision_uq.geometry.rigid import moved, offset
from vision_uq.relocalisation.description import RelocaliserDescription
from vision_uq.relocalisation.io.match_picture import INLIER, OUTLIER, UNMATCHED, MatchPicture
from vision_uq.relocalisation.results import Localisation
from vision_uq.relocalisation.tracking.belief import NEAR_PHOTO
from vision_uq.relocalisation.tracking.error_bars import judge, map_covariance
from vision_uq.relocalisation.tracking.flow import best_corners, find_points, is_inside
from vision_uq.relocalisation.tracking.flow_fit import FlowFit, fit_pose
from vision_uq.relocalisation.tracking.measurements import Fix

# The points are lost unless this many agree with one pose, and this share of those that should be in view.
LEAST_POINTS = 20
LEAST_SHARE = 0.5
# The keyframe's variance is added once more when the camera has moved by this share of the points' depth,
# and once more after this many seconds.
DOUBLING_BASELINE = 0.09
DOUBLING_SECONDS = 1.25
# The next keyframe is due when those two have multiplied the variance by this factor. A lower one costs time, and was
# hardly more accurate on held-out frames.
DUE_AGEING = 1.8
# It is also due when a poor fit has multiplied it by this much. That is more, since a blurred frame is a poor keyframe.
DUE_GROWTH = 10.0
# It can wait while the standard deviation is under this share of the model's tolerance, for at most this many seconds.
NEGLIGIBLE = 0.1
LONGEST_SECONDS = 1.0


@dataclass(frozen=True, eq=False)
class Flow:
    """A keyframe's points in a later frame. `table` is as `MatchPicture` takes it."""

    fit: FlowFit
    table: np.ndarray


@dataclass(frozen=True, eq=False)
class Keyframe:
    """Its points are put exactly on their pixels' rays, so that flow begins at the keyframe's own pose.

    Attributes:
        time: In seconds.
        result: The photo's own.
        fix: The pose that flow begins at, and its covariance.
        grey: The photo as `small_grey` gives it.
        camera: The one that was fitted to the photo, at that size.
        pixels: Those to follow, (N, 2).
        points: Where they are in the world, (N, 3).
        depth: Their median, in the model's units.
    """

    time: float
    result: Localisation
    fix: Fix
    grey: np.ndarray
    camera: Camera
    pixels: np.ndarray
    points: np.ndarray
    depth: float

    @classmethod
    def of(cls, time: float, result: Localisation, fix: Fix, grey: np.ndarray, camera: Camera) -> "Keyframe | None":
        """None if the result has too few inliers to follow."""
        fractions, depths = result.inlier_depths()
        pixels = fractions * grey.shape[::-1] - 0.5
        chosen = best_corners(grey, pixels)
        if len(chosen) < LEAST_POINTS:
            return None
        camera = camera.resized(*grey.shape[::-1])
        in_camera = np.c_[camera.rays(pixels[chosen]), np.ones(len(chosen))] * depths[chosen, None]
        points = in_camera @ fix.pose[:3, :3].T + fix.pose[:3, 3]
        return cls(time, result, fix, grey, camera, pixels[chosen], points, float(np.median(depths[chosen])))

    def follow(self, grey: np.ndarray, expected: np.ndarray) -> Flow | None:
        """Find the points in a frame from near the `expected` pose. None after a cut, or if most are hidden."""
        in_camera = (self.points - expected[:3, 3]) @ expected[:3, :3]
        guesses = self.camera.pixels(in_camera[:, :2] / in_camera[:, 2:].clip(min=1e-9))
        in_view = np.flatnonzero((in_camera[:, 2] > 0) & is_inside(guesses, grey))
        enough = max(LEAST_POINTS, LEAST_SHARE * len(in_view))
        if grey.shape != self.grey.shape or len(in_view) < enough:
            return None
        pixels, is_found = find_points(self.grey, grey, self.pixels[in_view], guesses[in_view])
        if is_found.sum() < enough:
            return None
        points = self.points[in_view[is_found]]
        rays = self.camera.rays(pixels[is_found])
        fit = fit_pose(points, rays, self.camera.fx, expected, self.fix.pose[:3, 3])
        if fit.agrees.sum() < enough:
            return None
        table = np.zeros((len(in_view), 4), np.float32)
        table[:, :2] = (np.where(is_found[:, None], pixels, guesses[in_view]) + 0.5) / grey.shape[::-1]
        table[:, 2] = UNMATCHED
        table[is_found, 2:] = np.c_[np.where(fit.agrees, INLIER, OUTLIER), fit.agrees * fit.depths]
        return Flow(fit, table)

    def result_of(
        self, flow: Flow, time: float, photo: np.ndarray, description: RelocaliserDescription
    ) -> Localisation:
        """A later frame's own result, whose covariance has grown with the way and the time since the keyframe."""
        fit = flow.fit
        covariance = self._ageing(fit.pose, time) * self.fix.covariance + fit.covariance
        covariance += map_covariance(description, fit.pose)
        probability, reason = judge(description, covariance)
        return replace(
            self.result,
            camera_to_world=fit.pose,
            covariance=covariance,
            trusted=not reason,
            probability=probability,
            reason=reason,
            novelty=math.nan,
            inliers=int(fit.agrees.sum()),
            _picture=MatchPicture.of(photo, flow.table),
        )

    def is_worn(self, by_flow: Fix, time: float, tolerance: tuple[float, float]) -> bool:
        """Whether the next keyframe is due, now that the flow from this one gives that fix."""
        own = _variances(self.fix.covariance)
        negligible = (NEGLIGIBLE * np.array([tolerance[0], math.radians(tolerance[1])])) ** 2
        has_aged = self._ageing(by_flow.pose, time) * own > np.maximum(DUE_AGEING * own, negligible)
        has_grown = _variances(by_flow.covariance) > np.maximum(DUE_GROWTH * own, negligible)
        has_lost_trust = self.fix.trusted and not by_flow.trusted
        return bool(has_aged.any() or has_grown.any() or has_lost_trust or time - self.time >= LONGEST_SECONDS)

    def is_far_better(self, fix: Fix, time: float) -> bool:
        """Whether flow from this keyframe would be much surer than a later photo's fix, were its points found."""
        by_flow = self._ageing(fix.pose, time) * _variances(self.fix.covariance)
        return bool((_variances(fix.covariance) > DUE_GROWTH * by_flow).any())

    def _ageing(self, pose: np.ndarray, time: float) -> float:
        """The factor on the keyframe's variance, for a camera at this pose and time."""
        baseline = np.linalg.norm(pose[:3, 3] - self.fix.pose[:3, 3]) / self.depth
        return float(1 + (baseline / DOUBLING_BASELINE) ** 2 + (time - self.time) / DOUBLING_SECONDS)


def blended(own: Fix, by_flow: Fix) -> Fix:
    """Where a new keyframe begins. Its own pose and the last keyframe's flow err partly apart, so a mean is better."""
    between = offset(by_flow.pose, own.pose)
    if between @ np.linalg.solve(own.covariance + by_flow.covariance, between) > NEAR_PHOTO:
        return own
    own_variance, flow_variance = (_variances(fix.covariance)[0] for fix in (own, by_flow))
    pose = moved(own.pose, own_variance / (own_variance + flow_variance) * between)
    # How much of their error they share is unknown, so the mean is only taken to be as good as the better one.
    return replace(own, pose=pose, covariance=(own if own_variance < flow_variance else by_flow).covariance)


def _variances(covariance: np.ndarray) -> np.ndarray:
    """The traces of the position's block and of the rotation's."""
    return covariance.diagonal().reshape(2, 3).sum(axis=1)
