"""Which views a map needs, so that it grows with the place and not with the number of frames that were filmed."""

from collections.abc import Sequence

import numpy as np

from vision_uq.relocalisation.features.keypoints import Matcher
from vision_uq.relocalisation.geometric.scene_map import View
from vision_uq.runtime.progress import track

# A view repeats another if this share of its points match that one's. In other light, or after things moved, few do.
LEAST_SHARED = 0.15
# This many of the nearest views are tried.
TRIED = 3
# Near things change most with the viewpoint, so a baseline is measured against this quantile of a view's depths.
NEAR_DEPTHS = 0.25


def viewpoint_changes(poses: np.ndarray, pose: np.ndarray, depth: float) -> np.ndarray:
    """How far each of the `poses` (N, 4, 4) is from `pose`, (N,): the baseline over the depth, and the turn."""
    baselines = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1) / depth
    turns = np.linalg.norm(poses[:, :3, 2] - pose[:3, 2], axis=1)
    return np.hypot(baselines, turns)


def needed_views(
    views: Sequence[View], poses: np.ndarray, earlier: np.ndarray, holdout: np.ndarray, matcher: Matcher, spacing: float
) -> np.ndarray:
    """A mask (N,) of the views that repeat no other.

    Views with many points are taken first, since they are the sharp ones. The `holdout` views are taken last, so that
    without them the map is the one that the other frames would have made.

    Args:
        views: All views, new and old.
        poses: Theirs, camera-to-world (N, 4, 4).
        earlier: A mask (N,) of those that the map holds already. They stay.
        holdout: A mask (N,) of those that may later be removed.
        matcher: The map's.
        spacing: A view may repeat those within this change of viewpoint.
    """
    needed = earlier.copy()
    sizes = np.array([len(view.points) for view in views])
    candidates = [index for index in np.lexsort((-sizes, holdout)) if sizes[index] and not earlier[index]]
    for index in track(candidates, "Dropping redundant views"):
        view = views[index]
        others = np.flatnonzero(needed)
        changes = viewpoint_changes(poses[others], poses[index], float(np.quantile(view.points[:, 2], NEAR_DEPTHS)))
        nearest = [others[row] for row in np.argsort(changes)[:TRIED] if changes[row] < spacing]
        shared = (len(matcher.match(view.descriptors, views[other].descriptors)[0]) for other in nearest)
        needed[index] = not any(count >= LEAST_SHARED * sizes[index] for count in shared)
    return needed
