"""The map: each training view's keypoints, with depths triangulated from its neighbours' known poses.

A point stays on the ray of the view that owns it. An error in its depth then matters only in proportion to how far a
photo is from that view, and each view gives its own opinion of a photo's pose, which sampling can drop.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from vision_uq.geometry.triangulation import inverse_depths
from vision_uq.relocalisation.geometric.keypoints import Keypoints, match
from vision_uq.runtime.progress import track

# Partners come from this many of the nearest views, which bounds the work for a view in any size of scene.
NEIGHBOURS = 256
LEAST_COSINE = np.cos(np.radians(40))
LEAST_PARALLAX = np.radians(2)


@dataclass(frozen=True, eq=False)
class SceneMap:
    """View v owns the rows `starts[v]:starts[v + 1]` of `points` (M, 3) and `descriptors` (M, 128).

    Points are in their own view's camera axes, so float32 holds them wherever the world's origin is.
    """

    points: np.ndarray
    descriptors: np.ndarray
    starts: np.ndarray

    def view(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The points and descriptors of one view."""
        rows = slice(*self.starts[index : index + 2])
        return self.points[rows], self.descriptors[rows]


def build_map(views: Sequence[Keypoints], poses: np.ndarray, partners: int, tolerance_pixels: float) -> SceneMap:
    """From the keypoints of the training views, and their camera-to-world poses (N, 4, 4)."""
    tree, points, descriptors = KDTree(poses[:, :3, 3]), [], []
    for index in track(range(len(views)), "Triangulating"):
        view, chosen = views[index], _choose_partners(index, poses, tree, partners)
        inverse, leverage = np.zeros((2, len(view.rays), len(chosen)))
        for column, other in enumerate(chosen):
            ours, theirs = match(view.descriptors, views[other].descriptors)
            found, lever, miss = inverse_depths(view.rays[ours], poses[index], views[other].rays[theirs], poses[other])
            fits = miss < tolerance_pixels * views[other].pixel
            inverse[ours[fits], column], leverage[ours[fits], column] = found[fits], lever[fits]
        agreed = _agree(inverse, leverage, tolerance_pixels * view.pixel)
        kept = agreed > 0
        points.append(np.c_[view.rays, np.ones(len(agreed))][kept] / agreed[kept, None])
        descriptors.append(view.descriptors[kept])
    starts = np.cumsum([0, *map(len, points)])
    return SceneMap(np.concatenate(points, dtype=np.float32), np.concatenate(descriptors), starts)


def _choose_partners(index: int, poses: np.ndarray, tree: KDTree, count: int) -> np.ndarray:
    """Views that look the same way, from near to far: near ones match well, and far ones give parallax."""
    near = tree.query(poses[index, :3, 3], [*range(1, min(NEIGHBOURS, len(poses)) + 1)])[1]
    near = near[(poses[near, :3, 2] @ poses[index, :3, 2] > LEAST_COSINE) & (near != index)]
    if len(near) <= count:
        return near
    return near[np.arange(count) + np.round((len(near) - count) * np.linspace(0.15, 1, count) ** 2).astype(int)]


def _agree(inverse: np.ndarray, leverage: np.ndarray, tolerance: float) -> np.ndarray:
    """One inverse depth (N,) from each partner's (N, K), by the largest group that agrees; 0 where none is sound."""
    if not inverse.size:
        return np.zeros(len(inverse))
    seen = leverage > 0
    # supports[n, i, j]: partner j sees keypoint n where the depth from partner i puts it.
    supports = np.abs(inverse[:, :, None] - inverse[:, None]) * leverage[:, None] < tolerance
    supports &= seen[:, None] & seen[:, :, None]
    weights = leverage**2 * supports[np.arange(len(inverse)), supports.sum(axis=2).argmax(axis=1)]
    total = weights.sum(axis=1)
    mean = (weights * inverse).sum(axis=1) / total.clip(min=1e-300)
    return np.where(mean * np.sqrt(total) > LEAST_PARALLAX, mean, 0)
