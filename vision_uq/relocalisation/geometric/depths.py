"""Depths for a view's keypoints, triangulated against other views from their known poses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from vision_uq.geometry.triangulation import inverse_depths
from vision_uq.relocalisation.features.keypoints import Keypoints, match
from vision_uq.relocalisation.geometric.scene_map import View
from vision_uq.runtime.progress import track

# Partners come from this many of the nearest views, which bounds the work for a view in any size of scene.
NEIGHBOURS = 256
LEAST_COSINE = np.cos(np.radians(40))
LEAST_PARALLAX = np.radians(2)


@dataclass(frozen=True, eq=False)
class Sightings:
    """What each of a view's `partners` (K,) says of the keypoints `rows` (N,) that any of them sees.

    `inverse` and `leverage` (N, K) are those of `inverse_depths`, and 0 where a partner does not see the keypoint.
    Keeping them apart lets the view be triangulated again without some of its partners, and without matching again.
    """

    keypoints: Keypoints
    rows: np.ndarray
    partners: np.ndarray
    inverse: np.ndarray
    leverage: np.ndarray
    tolerance: float

    def view(self, usable: np.ndarray, most: int | None = None, holdout: np.ndarray | None = None) -> View:
        """The `most` points that most partners agree on. `usable` and `holdout` are masks over all views."""
        inverse, support = self._agree(usable)
        kept = np.argsort(-support, kind="stable")[: np.count_nonzero(inverse)][:most]
        scales = np.ones(len(kept))
        if holdout is not None and holdout[self.partners].any():
            without = self._agree(usable & ~holdout)[0][kept]
            scales = np.divide(inverse[kept], without, out=np.zeros(len(kept)), where=without > 0).clip(max=1e4)
        rows = self.rows[kept]
        points = np.c_[self.keypoints.rays[rows], np.ones(len(rows))] / inverse[kept, None]
        return View(points, self.keypoints.descriptors[rows], scales)

    def _agree(self, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse depths (N,) of the largest groups of partners that agree, and their sizes; 0 if unsound."""
        inverse, leverage = (x[:, usable[self.partners]] for x in (self.inverse, self.leverage))
        if not inverse.size:
            return np.zeros(len(inverse)), np.zeros(len(inverse))
        seen = leverage > 0
        # supports[n, i, j]: partner j sees keypoint n where the depth from partner i puts it.
        supports = np.abs(inverse[:, :, None] - inverse[:, None]) * leverage[:, None] < self.tolerance
        supports &= seen[:, None] & seen[:, :, None]
        group = supports[np.arange(len(inverse)), supports.sum(axis=2).argmax(axis=1)]
        weights = leverage.astype(np.float64) ** 2 * group
        total = weights.sum(axis=1)
        mean = (weights * inverse).sum(axis=1) / total.clip(min=1e-300)
        sound = mean * np.sqrt(total) > LEAST_PARALLAX
        return mean * sound, group.sum(axis=1) * sound


def find_sightings(
    views: Sequence[Keypoints], poses: np.ndarray, partners: int, tolerance_pixels: float, first: int = 0
) -> list[Sightings]:
    """For the views from `first` on, given the keypoints and the camera-to-world poses (N, 4, 4) of all."""
    tree, found = KDTree(poses[:, :3, 3]), []
    for index in track(range(first, len(views)), "Triangulating"):
        view, chosen = views[index], _choose_partners(index, poses, tree, partners)
        inverse, leverage = np.zeros((2, len(view.rays), len(chosen)), np.float32)
        for column, other in enumerate(chosen):
            ours, theirs = match(view.descriptors, views[other].descriptors)
            depth, lever, miss = inverse_depths(view.rays[ours], poses[index], views[other].rays[theirs], poses[other])
            fits = miss < tolerance_pixels * views[other].pixel
            inverse[ours[fits], column], leverage[ours[fits], column] = depth[fits], lever[fits]
        rows = np.flatnonzero(leverage.any(axis=1))
        found.append(Sightings(view, rows, chosen, inverse[rows], leverage[rows], tolerance_pixels * view.pixel))
    return found


def _choose_partners(index: int, poses: np.ndarray, tree: KDTree, count: int) -> np.ndarray:
    """Views that look the same way, from near to far: near ones match well, and far ones give parallax."""
    near = tree.query(poses[index, :3, 3], [*range(1, min(NEIGHBOURS, len(poses)) + 1)])[1]
    near = near[(poses[near, :3, 2] @ poses[index, :3, 2] > LEAST_COSINE) & (near != index)]
    if len(near) <= count:
        return near
    return near[np.arange(count) + np.round((len(near) - count) * np.linspace(0.15, 1, count) ** 2).astype(int)]
