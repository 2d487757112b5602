"""The map: each training view's keypoints, as points in space.

A point stays on the ray of the view that owns it. An error in its depth then matters only in proportion to how far a
photo is from that view, and each view is a separate source of matches, which a sample can leave out.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class View:
    """`points` (M, 3) are in the view's own camera axes, so float32 holds them wherever the world's origin is.

    They come best first, with their `descriptors` (M, D). A point's depth would be `holdout_scales` (M,) times as
    large had the holdout frames not been there, and 0 stands for no depth.
    """

    points: np.ndarray
    descriptors: np.ndarray
    holdout_scales: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "View":
        return View(self.points[rows], self.descriptors[rows], self.holdout_scales[rows])

    def without_holdout(self) -> "View":
        kept = self.take(self.holdout_scales > 0)
        return View(kept.points * kept.holdout_scales[:, None], kept.descriptors, np.ones_like(kept.holdout_scales))


@dataclass(frozen=True, eq=False)
class SceneMap:
    """View v owns the rows `starts[v]:starts[v + 1]` of the other arrays, which are those of `View`.

    A view that was dropped as redundant owns none.
    """

    points: np.ndarray
    descriptors: np.ndarray
    starts: np.ndarray
    holdout_scales: np.ndarray

    @classmethod
    def empty(cls) -> "SceneMap":
        return cls(np.zeros((0, 3), np.float32), np.zeros((0, 0)), np.zeros(1, np.int64), np.zeros(0, np.float16))

    @classmethod
    def of(cls, views: Iterable[View]) -> "SceneMap":
        points, descriptors, scales = zip(*((x.points, x.descriptors, x.holdout_scales) for x in views), strict=True)
        starts = np.cumsum([0, *map(len, points)])
        return cls(
            np.concatenate(points, dtype=np.float32),
            np.concatenate(descriptors),
            starts,
            np.concatenate(scales, dtype=np.float16),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def view(self, index: int) -> View:
        return View(self.points, self.descriptors, self.holdout_scales).take(slice(*self.starts[index : index + 2]))

    def world_points(self, poses: np.ndarray, most: int | None = None) -> np.ndarray:
        """All of them or about the `most` best, (M, 3) in float64, given the views' camera-to-world poses (N, 4, 4)."""
        views_with_points = max(1, int(np.count_nonzero(np.diff(self.starts))))
        each = None if most is None else math.ceil(most / views_with_points)
        return np.concatenate([self.view(v).points[:each] @ x[:3, :3].T + x[:3, 3] for v, x in enumerate(poses)])
