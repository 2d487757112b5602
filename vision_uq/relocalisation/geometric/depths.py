"""Depths for a view's keypoints, triangulated against other views from their known poses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from vision_uq.geometry.triangulation import inverse_depths
from vision_uq.relocalisation.features.keypoints import Keypoints, Matcher
from vision_uq.relocalisation.geometric.scene_map import View
from vision_uq.relocalisation.geometric.settings import GeometryOptions
from vision_uq.runtime.progress import track

# Partners come from this many of the nearest views, which bounds the work for a view in any size of scene.
NEIGHBOURS = 256
# Between the viewing directions of a view and its partners.
LEAST_COSINE = np.cos(np.radians(40))
LEAST_PARALLAX = np.radians(2)


@dataclass(frozen=True, eq=False)
class PairwiseDepths:
    """The depths of one view's keypoints, as triangulated with each of its partner views separately.

    Keeping them apart lets the view be triangulated again without some of its partners, and without matching again.

    Attributes:
        keypoints: All of the view's keypoints.
        rows: (N,), the indices of those that at least one partner sees.
        partners: (K,), the indices of the partner views.
        inverse: (N, K), the inverse depths, or 0 where a partner does not see the keypoint.
        baselines: (N, K), the effective baselines of `inverse_depths`, or 0 likewise.
        tolerance: How far a reprojection may be off, on the plane z = 1.
    """

    keypoints: Keypoints
    rows: np.ndarray
    partners: np.ndarray
    inverse: np.ndarray
    baselines: np.ndarray
    tolerance: float

    def view(self, usable: np.ndarray, most: int | None = None, holdout: np.ndarray | None = None) -> View:
        """The `most` points that most partners agree on. `usable` and `holdout` are masks over all views."""
        inverse, votes = self._consensus(usable)
        kept = np.argsort(-votes, kind="stable")[: np.count_nonzero(inverse)][:most]
        scales = np.ones(len(kept))
        if holdout is not None and holdout[self.partners].any():
            without = self._consensus(usable & ~holdout)[0][kept]
            scales = np.divide(inverse[kept], without, out=np.zeros(len(kept)), where=without > 0).clip(max=1e4)
        rows = self.rows[kept]
        points = np.c_[self.keypoints.rays[rows], np.ones(len(rows))] / inverse[kept, None]
        return View(points, self.keypoints.descriptors[rows], scales)

    def _consensus(self, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each keypoint's inverse depth (N,) from the largest group of partners that agree, and that group's size.

        Both are 0 where the group has too little parallax.
        """
        inverse, baselines = (x[:, usable[self.partners]] for x in (self.inverse, self.baselines))
        if not inverse.size:
            return np.zeros(len(inverse)), np.zeros(len(inverse))
        seen = baselines > 0
        # agrees[n, i, j]: partner j sees keypoint n where the depth from partner i puts it.
        agrees = np.abs(inverse[:, :, None] - inverse[:, None]) * baselines[:, None] < self.tolerance
        agrees &= seen[:, None] & seen[:, :, None]
        group = agrees[np.arange(len(inverse)), agrees.sum(axis=2).argmax(axis=1)]
        weights = baselines.astype(np.float64) ** 2 * group
        total = weights.sum(axis=1)
        mean = (weights * inverse).sum(axis=1) / total.clip(min=1e-300)
        has_parallax = mean * np.sqrt(total) > LEAST_PARALLAX
        return mean * has_parallax, group.sum(axis=1) * has_parallax


def triangulate_views(
    views: Sequence[Keypoints], poses: np.ndarray, first: int, matcher: Matcher, options: GeometryOptions
) -> list[PairwiseDepths]:
    """For the views from index `first` on, given the keypoints and the camera-to-world poses (N, 4, 4) of all."""
    # Earlier views that were dropped have no keypoints left, and would only crowd out the others.
    usable = np.flatnonzero([len(view.rays) > 0 or index >= first for index, view in enumerate(views)])
    tree = KDTree(poses[usable, :3, 3])
    found = []
    for index in track(range(first, len(views)), "Triangulating"):
        view = views[index]
        partners = _choose_partners(index, poses, usable, tree, options.partners)
        inverse, baselines = np.zeros((2, len(view.rays), len(partners)), np.float32)
        for column, other in enumerate(partners):
            ours, theirs = matcher.match(view.descriptors, views[other].descriptors)
            pair = (view.rays[ours], poses[index], views[other].rays[theirs], poses[other])
            pair_inverse, pair_baselines, epipolar_error = inverse_depths(*pair)
            fits = epipolar_error < options.mapping_pixels * views[other].pixel_size
            inverse[ours[fits], column] = pair_inverse[fits]
            baselines[ours[fits], column] = pair_baselines[fits]
        rows = np.flatnonzero(baselines.any(axis=1))
        tolerance = options.mapping_pixels * view.pixel_size
        found.append(PairwiseDepths(view, rows, partners, inverse[rows], baselines[rows], tolerance))
    return found


def _choose_partners(index: int, poses: np.ndarray, usable: np.ndarray, tree: KDTree, count: int) -> np.ndarray:
    """Views that look the same way, from near to far: near ones match well, and far ones give parallax.

    The `tree` holds the positions of the views whose indices are `usable`.
    """
    near = usable[tree.query(poses[index, :3, 3], [*range(1, min(NEIGHBOURS, len(usable)) + 1)])[1]]
    near = near[(poses[near, :3, 2] @ poses[index, :3, 2] > LEAST_COSINE) & (near != index)]
    if len(near) <= count:
        return near
    # The gaps between the chosen ranks grow, so that there are more near partners than far ones.
    skipped = np.round((len(near) - count) * np.linspace(0.15, 1, count) ** 2).astype(int)
    return near[np.arange(count) + skipped]
