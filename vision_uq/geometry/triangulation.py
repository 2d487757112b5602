"""The depth of a point along one camera's ray, from another camera that sees it too."""

import numpy as np


def inverse_depths(
    rays: np.ndarray, pose: np.ndarray, other_rays: np.ndarray, other_pose: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Triangulate matching rays (N, 2), given on the plane z = 1 of cameras with camera-to-world poses (4, 4).

    Returns three arrays (N,). The first is 1 / z in the first camera. The second is the leverage: how far the point
    moves on the other camera's plane for a unit of 1 / z, so that their product is the parallax in radians. The third
    is how far the other ray misses the epipolar line on that plane; it is infinite where there is no point in front.
    """
    turn = other_pose[:3, :3].T @ pose[:3, :3]
    shift = other_pose[:3, :3].T @ (pose[:3, 3] - other_pose[:3, 3])
    turned = rays @ turn[:, :2].T + turn[:, 2]
    # The other camera sees the point along turned + shift / z, so z (other_ray * turned_z - turned_xy) = slope.
    offset, slope = other_rays * turned[:, 2:] - turned[:, :2], shift[:2] - other_rays * shift[2]
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse = (offset * slope).sum(axis=1) / (slope**2).sum(axis=1)
        ahead = turned[:, 2] + inverse * shift[2]
        miss = np.linalg.norm(offset - inverse[:, None] * slope, axis=1) / ahead
        return inverse, np.linalg.norm(slope, axis=1) / ahead, np.where((inverse > 0) & (ahead > 0), miss, np.inf)
