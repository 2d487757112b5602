"""A pose as a least-squares fit to its inliers, and what the fit says of its own precision.

Its seven parameters are those of a covariance, world x, y, z and d, and then the logarithm of the focal length.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from vision_uq.relocalisation.geometric.solver import Matches

STEPS = 8
# An inlier that misses by this share of the tolerance has half the say of a perfect one.
HALF_WEIGHT = 1 / 8


@dataclass(frozen=True, eq=False)
class Fit:
    """A camera-to-world `pose` (4, 4), at `zoom` times the focal length of the photo's camera.

    Inliers miss by less than `inlier_pixels`. With `free_focal`, the zoom is among the unknowns.
    """

    matches: Matches
    pose: np.ndarray
    inlier_pixels: float
    zoom: float = 1.0
    free_focal: bool = False

    @cached_property
    def seen(self) -> np.ndarray:
        """Every match's point in the camera's axes, (M, 3)."""
        return (self.matches.points - (self.pose[:3, 3] - self.matches.origin)) @ self.pose[:3, :3]

    @cached_property
    def misses(self) -> np.ndarray:
        """From where each point should appear to its keypoint, (M, 2), in pixels; huge behind the camera."""
        photo, depths = self.matches.photo, self.seen[:, 2:].clip(min=1e-12)
        return (photo.rays[self.matches.keypoint] - self.zoom * self.seen[:, :2] / depths) / photo.pixel

    @cached_property
    def rows(self) -> np.ndarray:
        """The matches that are inliers."""
        return np.flatnonzero((np.linalg.norm(self.misses, axis=1) < self.inlier_pixels) & (self.seen[:, 2] > 0))

    @property
    def inliers(self) -> int:
        """Each keypoint counts once, however many views it is matched in."""
        return len(np.unique(self.matches.keypoint[self.rows]))

    @property
    def support(self) -> float:
        """The inliers, each counted by how well it fits."""
        return float(self._weights.sum())

    @property
    def depth(self) -> float:
        """The inliers' median, in the map's units."""
        return float(np.median(self.seen[self.rows, 2]))

    @property
    def viewpoint_change(self) -> float:
        """From the views that own the inliers: the root mean square of the baseline over the depth, and of the turn."""
        poses = self.matches.poses
        baselines = np.linalg.norm(poses[:, :3, 3] - self.pose[:3, 3], axis=1) / self.depth
        turns = np.linalg.norm(poses[:, :3, 2] - self.pose[:3, 2], axis=1)
        return float(np.sqrt(np.mean((baselines**2 + turns**2)[self.matches.view[self.rows]])))

    def refined(self, free_focal: bool) -> "Fit":
        """After Gauss-Newton steps, each on the inliers of the last."""
        fit = Fit(self.matches, self.pose, self.inlier_pixels, self.zoom, free_focal)
        for _ in range(STEPS):
            step, pose = fit.steps(np.ones((1, len(fit.rows)), bool))[0], fit.pose.copy()
            pose[:3, 3] += step[:3]
            pose[:3, :3] = cv2.Rodrigues(step[3:6])[0] @ pose[:3, :3]
            fit = Fit(self.matches, pose, self.inlier_pixels, fit.zoom * np.exp(step[6].clip(-1, 1)), free_focal)
        return fit

    def steps(self, kept: np.ndarray) -> np.ndarray:
        """How the parameters move, (T, 7), when fitted to each subset (T, inliers) of the inliers alone."""
        jacobians, weights = self._jacobians, kept * self._weights
        curvatures = (weights @ (jacobians.swapaxes(1, 2) @ jacobians).reshape(-1, 49)).reshape(-1, 7, 7)
        slopes = weights @ np.einsum("mij,mi->mj", jacobians, self.misses[self.rows])
        return np.einsum("tij,tj->ti", _inverse(curvatures), slopes)

    def covariance(self) -> np.ndarray:
        """(7, 7), if each keypoint erred on its own by one pixel. It is wide where they are few or bunched."""
        keypoint = self.matches.keypoint[self.rows]
        jacobians = (self._jacobians / np.sqrt(np.bincount(keypoint)[keypoint])[:, None, None]).reshape(-1, 7)
        return _inverse(jacobians.T @ jacobians)

    @cached_property
    def _weights(self) -> np.ndarray:
        """Cauchy's, so that an inlier at the edge of the tolerance has little say."""
        return 1 / (1 + np.square(self.misses[self.rows] / (HALF_WEIGHT * self.inlier_pixels)).sum(axis=1))

    @cached_property
    def _jacobians(self) -> np.ndarray:
        """(inliers, 2, 7), in pixels."""
        rotation, seen = self.pose[:3, :3], self.seen[self.rows]
        rays, lever = seen[:, :2] / seen[:, 2:], seen @ rotation.T
        by_point = (rotation.T[:2] - rays[:, :, None] * rotation.T[2]) / seen[:, 2, None, None]
        columns = [-by_point, np.cross(by_point, lever[:, None]), self.free_focal * rays[:, :, None]]
        return np.concatenate(columns, axis=2) * (self.zoom / self.matches.photo.pixel)


def _inverse(curvatures: np.ndarray) -> np.ndarray:
    """Of (..., 7, 7). A parameter that nothing depends on stays put, and one that is barely fixed is very unsure."""
    diagonal = curvatures.diagonal(axis1=-2, axis2=-1)
    scales = np.divide(1, np.sqrt(diagonal), out=np.zeros_like(diagonal), where=diagonal > 0)
    scales = scales[..., :, None] * scales[..., None, :]
    return np.linalg.inv(curvatures * scales + 1e-9 * np.eye(7)) * scales
