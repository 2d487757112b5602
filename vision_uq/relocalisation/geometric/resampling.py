"""How a pose moves when some of the map's views and some regions of the photo are left out."""

from functools import lru_cache

import numpy as np
import torch

from vision_uq.geometry.poses import pose_offsets
from vision_uq.relocalisation.geometric.fit import PoseFit
from vision_uq.relocalisation.geometric.matches import Matches
from vision_uq.relocalisation.geometric.settings import GeometryOptions
from vision_uq.relocalisation.uncertainty.evidence import REGIONS
from vision_uq.sampling.masks import keep_mask

# Now and then a sample's few matches give a wild pose. Its offset counts as at most this many times the median.
FARTHEST_SAMPLE = 3


def refitted_offsets(fit: PoseFit, options: GeometryOptions, samples: int, seed: int) -> np.ndarray:
    """The offsets (T, 6 + free) after one least-squares step, of those samples that keep enough inliers."""
    kept = _kept_matches(fit.matches, options, samples, seed)[:, fit.inlier_rows]
    keypoint = fit.matches.keypoint[fit.inlier_rows]
    counts = np.array([np.count_nonzero(np.bincount(keypoint[rows])) for rows in kept])
    return fit.steps(kept[counts >= options.least_inliers // 2])


def ransac_offsets(fit: PoseFit, options: GeometryOptions, samples: int, seed: int) -> np.ndarray:
    """The offsets (T, 6) after a RANSAC of their own, of those samples that find a pose."""
    subsets = _kept_matches(fit.matches, options, samples, seed)
    poses = (fit.matches.solve(options.inlier_pixels, options.least_inliers // 2, x, fit.zoom) for x in subsets)
    solved = np.array([pose for pose in poses if pose is not None])
    if not len(solved):
        return np.zeros((0, 6))
    return pose_offsets(torch.from_numpy(solved), torch.from_numpy(fit.pose)).numpy()


def capped(offsets: np.ndarray) -> np.ndarray:
    """Offsets (T, D), with the wild ones shortened."""
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1e-300)
    return offsets * np.minimum(1, FARTHEST_SAMPLE * np.median(lengths) / lengths)


def _kept_matches(matches: Matches, options: GeometryOptions, samples: int, seed: int) -> np.ndarray:
    """Which matches each sample keeps, (T, M)."""
    column, row = (matches.photo.fractions[matches.keypoint] * REGIONS[::-1]).astype(int).T
    views = _masks(seed, samples, 0, (options.views,), options.view_dropout)
    regions = _masks(seed, samples, 1, REGIONS, options.region_dropout)
    return views[:, matches.view] & regions[:, row, column]


@lru_cache(maxsize=8)
def _masks(seed: int, samples: int, layer: int, shape: tuple[int, ...], rate: float) -> np.ndarray:
    return np.array([keep_mask(seed, sample, layer, shape, rate).numpy() for sample in range(samples)])
