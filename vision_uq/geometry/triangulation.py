"""The depth of a point along one camera's ray, from another camera that sees it too."""

import numpy as np


def inverse_depths(
    rays: np.ndarray, pose: np.ndarray, other_rays: np.ndarray, other_pose: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Triangulate matching rays (N, 2), given on the plane z = 1 of cameras with camera-to-world poses (4, 4).

    Returns three arrays (N,). The first is 1 / z in the first camera. The second is the effective baseline: how far the
    point moves on the other camera's plane for a unit of 1 / z, so that their product is the parallax in radians. The
    third is the other ray's distance from the epipolar line on that plane, or infinity if there is no point in front.
    """
    rotation = other_pose[:3, :3].T @ pose[:3, :3]
    translation = other_pose[:3, :3].T @ (pose[:3, 3] - other_pose[:3, 3])
    rotated = rays @ rotation[:, :2].T + rotation[:, 2]
    # The other camera sees the point along rotated + translation / z, so z * offset = slope.
    offset = other_rays * rotated[:, 2:] - rotated[:, :2]
    slope = translation[:2] - other_rays * translation[2]
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse = (offset * slope).sum(axis=1) / (slope**2).sum(axis=1)
        ahead = rotated[:, 2] + inverse * translation[2]
        miss = np.linalg.norm(offset - inverse[:, None] * slope, axis=1) / ahead
        return inverse, np.linalg.norm(slope, axis=1) / ahead, np.where((inverse > 0) & (ahead > 0), miss, np.inf)
