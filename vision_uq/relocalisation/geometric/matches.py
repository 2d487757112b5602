"""A photo's matches with the map, and the pose that they imply."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vision_uq.relocalisation.features.keypoints import Keypoints, Matcher
from vision_uq.relocalisation.geometric.scene_map import View

RANSAC_ITERATIONS = 300
REFINEMENTS = 3
_NO_INTRINSICS = np.eye(3), np.zeros(4)
_FEW_STEPS = (cv2.TERM_CRITERIA_COUNT + cv2.TERM_CRITERIA_EPS, 4, 1e-6)


@dataclass(frozen=True, eq=False)
class Matches:
    """Row m pairs keypoint `keypoint[m]` of `photo` with `points[m]`, from the `view[m]`th view that was matched.

    `points` (M, 3) are in world axes, counted from `origin` (3,) to keep them small. `poses` (V, 4, 4) are the views'.
    """

    photo: Keypoints
    keypoint: np.ndarray
    view: np.ndarray
    points: np.ndarray
    poses: np.ndarray

    @classmethod
    def find(cls, matcher: Matcher, photo: Keypoints, views: Sequence[View], poses: np.ndarray) -> "Matches":
        """With some views of the map, which have the camera-to-world `poses` (V, 4, 4)."""
        columns = []
        for index, (view, pose) in enumerate(zip(views, poses, strict=True)):
            ours, theirs = matcher.match(photo.descriptors, view.descriptors)
            in_world = view.points[theirs] @ pose[:3, :3].T + (pose[:3, 3] - poses[0, :3, 3])
            columns.append((ours, np.full(len(ours), index), in_world))
        keypoint, view_index, all_points = map(np.concatenate, zip(*columns, strict=True))
        return cls(photo, keypoint, view_index, all_points, poses)

    @property
    def origin(self) -> np.ndarray:
        return self.poses[0, :3, 3]

    def solve(
        self, inlier_pixels: float, least_inliers: int, kept: np.ndarray | slice = slice(None), zoom: float = 1.0
    ) -> np.ndarray | None:
        """Camera-to-world (4, 4) from the `kept` rows, or None unless `least_inliers` different keypoints agree.

        The focal length is taken to be `zoom` times that of the photo's camera.
        """
        keypoint, points = self.keypoint[kept], self.points[kept]
        tolerance = inlier_pixels * self.photo.pixel_size / zoom
        if len(np.unique(keypoint)) < least_inliers:
            return None
        rays = self.photo.rays[keypoint] / zoom
        found, rvec, tvec, _ = cv2.solvePnPRansac(
            points,
            rays,
            *_NO_INTRINSICS,
            iterationsCount=RANSAC_ITERATIONS,
            reprojectionError=tolerance,
            flags=cv2.SOLVEPNP_AP3P,
        )
        if not found:
            return None
        for _ in range(REFINEMENTS):
            in_camera = points @ cv2.Rodrigues(rvec)[0].T + tvec.T
            inliers = np.linalg.norm(in_camera[:, :2] - rays * in_camera[:, 2:], axis=1) < tolerance * in_camera[:, 2]
            if len(np.unique(keypoint[inliers])) < least_inliers:
                return None
            rvec, tvec = cv2.solvePnPRefineLM(points[inliers], rays[inliers], *_NO_INTRINSICS, rvec, tvec, _FEW_STEPS)
        pose = np.eye(4)
        pose[:3, :3] = cv2.Rodrigues(rvec)[0].T
        pose[:3, 3] = self.origin - pose[:3, :3] @ tvec[:, 0]
        return pose
