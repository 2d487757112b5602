"""A pose as a least-squares fit to its inliers, and what the fit says of its own precision.

Its seven parameters are those of a covariance, world x, y, z and d, and then the logarithm of the focal length.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from vision_uq.relocalisation.geometric.matches import Matches

STEPS = 8
# An inlier whose residual is this share of the tolerance has half the weight of a perfect one.
HALF_WEIGHT = 1 / 8


@dataclass(frozen=True, eq=False)
class PoseFit:
    """A camera-to-world `pose` (4, 4), at `zoom` times the focal length of the photo's camera.

    Inliers miss by less than `inlier_pixels`. With `free_focal`, the zoom is among the unknowns.
    """

    matches: Matches
    pose: np.ndarray
    inlier_pixels: float
    zoom: float = 1.0
    free_focal: bool = False

    @cached_property
    def in_camera(self) -> np.ndarray:
        """Every match's point in the camera's axes, (M, 3)."""
        return (self.matches.points - (self.pose[:3, 3] - self.matches.origin)) @ self.pose[:3, :3]

    @cached_property
    def residuals(self) -> np.ndarray:
        """From where each point should appear to its keypoint, (M, 2), in pixels; huge behind the camera."""
        photo = self.matches.photo
        depths = self.in_camera[:, 2:].clip(min=1e-12)
        return (photo.rays[self.matches.keypoint] - self.zoom * self.in_camera[:, :2] / depths) / photo.pixel_size

    @cached_property
    def inlier_rows(self) -> np.ndarray:
        """The matches that are inliers."""
        is_close = np.linalg.norm(self.residuals, axis=1) < self.inlier_pixels
        return np.flatnonzero(is_close & (self.in_camera[:, 2] > 0))

    @property
    def inliers(self) -> int:
        """Each keypoint counts once, however many views it is matched in."""
        return len(np.unique(self.matches.keypoint[self.inlier_rows]))

    @property
    def total_weight(self) -> float:
        """The inliers, each counted by how well it fits."""
        return float(self._weights.sum())

    @property
    def depth(self) -> float:
        """The inliers' median, in the map's units."""
        return float(np.median(self.in_camera[self.inlier_rows, 2]))

    @property
    def viewpoint_change(self) -> float:
        """From the views that own the inliers: the root mean square of the baseline over the depth, and of the turn."""
        poses = self.matches.poses
        baselines = np.linalg.norm(poses[:, :3, 3] - self.pose[:3, 3], axis=1) / self.depth
        turns = np.linalg.norm(poses[:, :3, 2] - self.pose[:3, 2], axis=1)
        return float(np.sqrt(np.mean((baselines**2 + turns**2)[self.matches.view[self.inlier_rows]])))

    def refined(self, free_focal: bool) -> "PoseFit":
        """After Gauss-Newton steps, each on the inliers of the last."""
        fit = PoseFit(self.matches, self.pose, self.inlier_pixels, self.zoom, free_focal)
        for _ in range(STEPS):
            step = fit.steps(np.ones((1, len(fit.inlier_rows)), bool))[0]
            pose = fit.pose.copy()
            pose[:3, 3] += step[:3]
            pose[:3, :3] = cv2.Rodrigues(step[3:6])[0] @ pose[:3, :3]
            fit = PoseFit(self.matches, pose, self.inlier_pixels, fit.zoom * np.exp(step[6].clip(-1, 1)), free_focal)
        return fit

    def steps(self, kept: np.ndarray) -> np.ndarray:
        """How the parameters move, (T, 7), when fitted to each subset (T, inliers) of the inliers alone."""
        jacobians = self._jacobians
        weights = kept * self._weights
        hessians = (weights @ (jacobians.swapaxes(1, 2) @ jacobians).reshape(-1, 49)).reshape(-1, 7, 7)
        gradients = weights @ np.einsum("mij,mi->mj", jacobians, self.residuals[self.inlier_rows])
        return np.einsum("tij,tj->ti", _inverse(hessians), gradients)

    def covariance(self) -> np.ndarray:
        """(7, 7), if each keypoint erred on its own by one pixel. It is wide where they are few or bunched."""
        keypoint = self.matches.keypoint[self.inlier_rows]
        jacobians = (self._jacobians / np.sqrt(np.bincount(keypoint)[keypoint])[:, None, None]).reshape(-1, 7)
        return _inverse(jacobians.T @ jacobians)

    @cached_property
    def _weights(self) -> np.ndarray:
        """Cauchy's, so that an inlier at the edge of the tolerance has little weight."""
        return 1 / (1 + np.square(self.residuals[self.inlier_rows] / (HALF_WEIGHT * self.inlier_pixels)).sum(axis=1))

    @cached_property
    def _jacobians(self) -> np.ndarray:
        """(inliers, 2, 7), in pixels."""
        rotation = self.pose[:3, :3]
        in_camera = self.in_camera[self.inlier_rows]
        rays = in_camera[:, :2] / in_camera[:, 2:]
        arms = in_camera @ rotation.T
        by_point = (rotation.T[:2] - rays[:, :, None] * rotation.T[2]) / in_camera[:, 2, None, None]
        columns = [-by_point, np.cross(by_point, arms[:, None]), self.free_focal * rays[:, :, None]]
        return np.concatenate(columns, axis=2) * (self.zoom / self.matches.photo.pixel_size)


def _inverse(hessians: np.ndarray) -> np.ndarray:
    """Of (..., 7, 7). A parameter that nothing depends on gets 0, and a barely constrained one a huge value."""
    diagonal = hessians.diagonal(axis1=-2, axis2=-1)
    scales = np.divide(1, np.sqrt(diagonal), out=np.zeros_like(diagonal), where=diagonal > 0)
    scales = scales[..., :, None] * scales[..., None, :]
    return np.linalg.inv(hessians * scales + 1e-9 * np.eye(7)) * scales
