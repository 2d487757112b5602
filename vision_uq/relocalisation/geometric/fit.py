"""A pose as a least-squares fit to its inliers, and what the fit says of its own precision.

Its parameters are those of a covariance, world x, y, z and d, and then as many of the lens's numbers as are free.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np

from vision_uq.relocalisation.geometric.lens import LENS_SIZE, ZOOM, lens_derivatives, through_lens
from vision_uq.relocalisation.geometric.matches import Matches
from vision_uq.relocalisation.geometric.redundancy import viewpoint_changes

STEPS = 8
# An inlier whose residual is this share of the tolerance has half the weight of a perfect one.
HALF_WEIGHT = 1 / 8
# Where near views are favoured, one at this change of viewpoint has half the weight of one from the very same spot.
HALF_WEIGHT_CHANGE = 0.02


@dataclass(frozen=True, eq=False)
class PoseFit:
    """A camera-to-world `pose` (4, 4), and the `lens` (6,) by which the photo's camera differs from the stated one.

    Inliers miss by less than `inlier_pixels`. The first `free` numbers of the lens are among the unknowns.
    With `favour_near_views`, an inlier's weight falls with the square of its view's change of viewpoint.
    """

    matches: Matches
    pose: np.ndarray
    inlier_pixels: float
    lens: np.ndarray = field(default_factory=lambda: np.zeros(LENS_SIZE))
    free: int = 0
    favour_near_views: bool = False

    @property
    def zoom(self) -> float:
        """The focal length, over that of the stated camera."""
        return float(np.exp(self.lens[ZOOM]))

    @cached_property
    def in_camera(self) -> np.ndarray:
        """Every match's point in the camera's axes, (M, 3)."""
        return (self.matches.points - (self.pose[:3, 3] - self.matches.origin)) @ self.pose[:3, :3]

    @cached_property
    def residuals(self) -> np.ndarray:
        """From where each point should appear to its keypoint, (M, 2), in pixels; huge behind the camera."""
        photo = self.matches.photo
        rays = self.in_camera[:, :2] / self.in_camera[:, 2:].clip(min=1e-12)
        return (photo.rays[self.matches.keypoint] - through_lens(rays, self.lens)) / photo.pixel_size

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
        return float(self._residual_weights.sum())

    @property
    def residual(self) -> float:
        """The median distance by which the inliers miss, in pixels."""
        return float(np.median(np.linalg.norm(self.residuals[self.inlier_rows], axis=1)))

    @property
    def depth(self) -> float:
        """The inliers' median, in the map's units."""
        return float(np.median(self.in_camera[self.inlier_rows, 2]))

    @property
    def viewpoint_change(self) -> float:
        """The root mean square of the `viewpoint_changes` from the views that own the inliers."""
        return float(np.sqrt(np.mean(self._viewpoint_changes**2)))

    def refined(self, free: int, steps: int = STEPS) -> "PoseFit":
        """After Gauss-Newton steps, each on the inliers of the last, with this many of the lens's numbers free."""
        fit = replace(self, free=free)
        for _ in range(steps):
            fit = fit.moved(fit.best_step())
        return fit

    def moved(self, step: np.ndarray) -> "PoseFit":
        """With a step (6 + free,) added to its parameters."""
        pose = self.pose.copy()
        pose[:3, 3] += step[:3]
        pose[:3, :3] = cv2.Rodrigues(step[3:6])[0] @ pose[:3, :3]
        lens = self.lens.copy()
        lens[: self.free] += step[6:].clip(-1, 1)
        return replace(self, pose=pose, lens=lens)

    def best_step(self) -> np.ndarray:
        """The Gauss-Newton step (6 + free,) on all inliers."""
        rows = self._jacobians.reshape(-1, 6 + self.free)
        weighted = rows.T * self._weights.repeat(2)
        return _inverse(weighted @ rows) @ (weighted @ self.residuals[self.inlier_rows].ravel())

    def steps(self, kept: np.ndarray) -> np.ndarray:
        """How the parameters move, (T, 6 + free), when fitted to each subset (T, inliers) of the inliers alone."""
        jacobians = self._jacobians
        weights = kept * self._weights
        hessians = np.tensordot(weights, jacobians.swapaxes(1, 2) @ jacobians, 1)
        gradients = weights @ np.einsum("mij,mi->mj", jacobians, self.residuals[self.inlier_rows])
        return np.einsum("tij,tj->ti", _inverse(hessians), gradients)

    def covariance(self) -> np.ndarray:
        """Of the parameters, if each keypoint erred on its own by a pixel. It is wide where they are few or bunched."""
        return _inverse(self._information)

    def pose_per_lens(self) -> np.ndarray:
        """(6, free): how the best pose moves with each free number of the lens."""
        return -_inverse(self._information[:6, :6]) @ self._information[:6, 6:]

    @cached_property
    def _information(self) -> np.ndarray:
        keypoint = self.matches.keypoint[self.inlier_rows]
        rows = (self._jacobians / np.sqrt(np.bincount(keypoint)[keypoint])[:, None, None]).reshape(-1, 6 + self.free)
        return rows.T @ rows

    @cached_property
    def _viewpoint_changes(self) -> np.ndarray:
        """From each inlier's view."""
        return viewpoint_changes(self.matches.poses, self.pose, self.depth)[self.matches.view[self.inlier_rows]]

    @cached_property
    def _weights(self) -> np.ndarray:
        if not (self.favour_near_views and len(self.inlier_rows)):
            return self._residual_weights
        return self._residual_weights / (1 + np.square(self._viewpoint_changes / HALF_WEIGHT_CHANGE))

    @cached_property
    def _residual_weights(self) -> np.ndarray:
        """Cauchy's, so that an inlier at the edge of the tolerance has little weight."""
        return 1 / (1 + np.square(self.residuals[self.inlier_rows] / (HALF_WEIGHT * self.inlier_pixels)).sum(axis=1))

    @cached_property
    def _jacobians(self) -> np.ndarray:
        """(inliers, 2, 6 + free), in pixels."""
        rotation = self.pose[:3, :3]
        in_camera = self.in_camera[self.inlier_rows]
        rays = in_camera[:, :2] / in_camera[:, 2:]
        arms = in_camera @ rotation.T
        by_ray, by_lens = lens_derivatives(rays, self.lens)
        by_point = by_ray @ ((rotation.T[:2] - rays[:, :, None] * rotation.T[2]) / in_camera[:, 2, None, None])
        columns = [-by_point, np.cross(by_point, arms[:, None]), by_lens[:, :, : self.free]]
        return np.concatenate(columns, axis=2) / self.matches.photo.pixel_size


def _inverse(hessians: np.ndarray) -> np.ndarray:
    """Of (..., P, P). A parameter that nothing depends on gets 0, and a barely constrained one a huge value."""
    diagonal = hessians.diagonal(axis1=-2, axis2=-1)
    scales = np.divide(1, np.sqrt(diagonal), out=np.zeros_like(diagonal), where=diagonal > 0)
    scales = scales[..., :, None] * scales[..., None, :]
    return np.linalg.inv(hessians * scales + 1e-9 * np.eye(hessians.shape[-1])) * scales
