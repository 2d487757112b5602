"""From a photo's matches to its pose and the evidence for it, with a check that its camera is the right one."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import torch

from vision_uq.geometry.cameras import Camera
from vision_uq.geometry.poses import pose_offsets
from vision_uq.relocalisation.geometric.fit import Fit
from vision_uq.relocalisation.geometric.solver import Matches
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.learned.networks import REGIONS
from vision_uq.relocalisation.settings import GeometricSettings
from vision_uq.relocalisation.uncertainty.trust import Doubt
from vision_uq.sampling.masks import keep_mask

# Now and then a sample's few matches settle on a wild pose. Its offset counts as at most this many times the median.
FARTHEST_SAMPLE = 3
# Where a smaller share of the samples finds a pose, their spread is no error bar, and the photo counts as a failure.
LEAST_SOLVED = 0.25
# Tried where few matches agree at the camera's own focal length. Least squares finds the way from the nearest.
ZOOMS = (0.5, 0.7, 1.4, 2.0)
FEW_AGREE = 0.3
# The camera is wrong if the best focal length is off by this share, and by this many of its standard deviations.
WRONG_FOCAL, WRONG_FOCAL_STDS = 0.05, 4
# In the logarithm of the focal length: a change that may not be the whole of it, and the next place to start from.
UNSETTLED, FARTHER = 0.03, 0.28
# The spread of the focal length is always taken over the same samples, so that the pose does not depend on them.
FOCAL_SAMPLES = 24


@dataclass(frozen=True, eq=False)
class Location:
    """A photo's `fit`, or None, with the samples' covariance `raw` (6, 6) and what unsure intrinsics add to it."""

    matches: Matches
    fit: Fit | None = None
    doubt: Doubt = Doubt.NO_MATCH
    raw: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))
    by_intrinsics: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))

    @property
    def found(self) -> bool:
        return self.doubt not in (Doubt.NO_MATCH, Doubt.UNSTABLE)

    @property
    def pose(self) -> np.ndarray:
        """Without a fit, that of the first view."""
        return self.fit.pose if self.fit else self.matches.poses[0]

    def evidence(self) -> dict[str, np.ndarray | float]:
        """The fields that a geometric model adds to `Evidence`."""
        if not (fit := self.fit):
            return {"inliers": 0.0, "depth": 1.0, "viewpoint_change": 0.0, "geometry": np.eye(6)}
        return {
            "inliers": float(fit.inliers),
            "depth": fit.depth,
            "viewpoint_change": fit.viewpoint_change,
            "geometry": fit.covariance()[:6, :6],
        }


def locate(matches: Matches, intrinsics: Intrinsics, settings: GeometricSettings, samples: int, seed: int) -> Location:
    """Under two samples, the covariance is zero."""
    fits = [fit for camera in intrinsics.cameras if (fit := _first_fit(matches, camera, settings, intrinsics.guessed))]
    if not fits:
        return Location(matches)
    fit, doubt, added = _settle_focal(max(fits, key=lambda fit: fit.inliers), intrinsics, settings)
    if fit.inliers < settings.least_inliers * (2 if fit.free_focal else 1):
        return Location(matches)
    across = fit.pose[:3, :2]
    added[3:, 3:] += intrinsics.axis_std**2 * across @ across.T
    if samples < 2:
        return Location(matches, fit, doubt, by_intrinsics=added)
    sampling = _refitted if settings.refit or fit.free_focal else _solved_anew
    if len(offsets := sampling(fit, settings, samples, seed)[:, :6]) < LEAST_SOLVED * samples:
        return Location(matches, fit, Doubt.UNSTABLE)
    offsets = np.concatenate([_capped(part) for part in np.split(offsets, 2, axis=1)], axis=1)
    return Location(matches, fit, doubt, offsets.T @ offsets / len(offsets), added)


def _first_fit(matches: Matches, camera: Camera, settings: GeometricSettings, any_focal: bool) -> Fit | None:
    matches = replace(matches, photo=matches.photo.through(camera))

    def at(zoom: float) -> Fit | None:
        # More is asked of a pose that had more tries.
        pose = matches.solve(settings.inlier_pixels, settings.least_inliers * (1 if zoom == 1 else 2), zoom=zoom)
        return None if pose is None else Fit(matches, pose, settings.inlier_pixels, zoom)

    own = at(1.0)
    if own and not any_focal and len(own.rows) > FEW_AGREE * len(matches.keypoint):
        return own
    best = max(filter(None, map(at, ZOOMS)), key=lambda fit: fit.inliers, default=None)
    return best if best and (not own or best.inliers > 1.5 * own.inliers) else own


def _settle_focal(fit: Fit, intrinsics: Intrinsics, settings: GeometricSettings) -> tuple[Fit, Doubt, np.ndarray]:
    """The fit at the focal length to believe, and the covariance (6, 6) that the doubt about that length adds."""
    nothing, prior = np.zeros((6, 6)), intrinsics.focal_std
    free = _with_free_focal(fit, settings)
    if intrinsics.guessed or fit.zoom != 1:
        return free, Doubt.OTHER_SHAPE if intrinsics.guessed else Doubt.OTHER_FOCAL, nothing
    offsets, shift = _refitted(free, settings, FOCAL_SAMPLES, 0)[:, 6:], math.log(free.zoom)
    spread = float(np.sqrt(np.mean(_capped(offsets) ** 2))) if len(offsets) > 1 else math.inf
    if abs(shift) > max(WRONG_FOCAL, WRONG_FOCAL_STDS * math.hypot(spread, prior)) and free.inliers >= fit.inliers:
        return free, Doubt.OTHER_FOCAL, nothing
    if not prior:
        return fit.refined(free_focal=False) if settings.refit else fit, Doubt.NONE, nothing
    # The photo and the tags each have a say, by their precision. The pose moves with the focal length.
    say, covariance = prior**2 / (prior**2 + spread**2), free.covariance()
    direction = covariance[:6, 6] / max(covariance[6, 6], 1e-300)
    fit = replace(free if say > 0.5 else fit, zoom=math.exp(say * shift)).refined(free_focal=False)
    return fit, Doubt.NONE, (1 - say) * prior**2 * np.outer(direction, direction)


def _with_free_focal(fit: Fit, settings: GeometricSettings) -> Fit:
    """Far from the true length, least squares creeps. So one that is on the move is also tried from farther on."""
    free = fit.refined(free_focal=True)
    if abs(shift := math.log(free.zoom / fit.zoom)) < UNSETTLED:
        return free
    starts, zoom = [free], fit.zoom * math.exp(math.copysign(FARTHER, shift))
    if (pose := fit.matches.solve(settings.inlier_pixels, 2 * settings.least_inliers, zoom=zoom)) is not None:
        starts.append(Fit(fit.matches, pose, settings.inlier_pixels, zoom))
    return max((start.refined(free_focal=True) for start in starts), key=lambda own: own.support)


def _refitted(fit: Fit, settings: GeometricSettings, samples: int, seed: int) -> np.ndarray:
    """The offsets (T, 7) of those samples that keep enough inliers."""
    kept, keypoint = _kept(fit.matches, settings, samples, seed)[:, fit.rows], fit.matches.keypoint[fit.rows]
    counts = np.array([np.count_nonzero(np.bincount(keypoint[rows])) for rows in kept])
    return fit.steps(kept[counts >= settings.least_inliers // 2])


def _solved_anew(fit: Fit, settings: GeometricSettings, samples: int, seed: int) -> np.ndarray:
    """The offsets (T, 6) of those samples that find a pose."""
    subsets = _kept(fit.matches, settings, samples, seed)
    poses = (fit.matches.solve(settings.inlier_pixels, settings.least_inliers // 2, x, fit.zoom) for x in subsets)
    solved = np.array([pose for pose in poses if pose is not None]).reshape(-1, 4, 4)
    return (
        pose_offsets(torch.from_numpy(solved), torch.from_numpy(fit.pose)).numpy() if len(solved) else np.zeros((0, 6))
    )


def _capped(offsets: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1e-300)
    return offsets * np.minimum(1, FARTHEST_SAMPLE * np.median(lengths) / lengths)


def _kept(matches: Matches, settings: GeometricSettings, samples: int, seed: int) -> np.ndarray:
    """Which matches each sample keeps, (T, M)."""
    column, row = (matches.photo.places[matches.keypoint] * REGIONS[::-1]).astype(int).T
    views = _masks(seed, samples, 0, (settings.views,), settings.view_dropout)
    return views[:, matches.view] & _masks(seed, samples, 1, REGIONS, settings.region_dropout)[:, row, column]


@lru_cache(maxsize=8)
def _masks(seed: int, samples: int, layer: int, shape: tuple[int, ...], rate: float) -> np.ndarray:
    return np.array([keep_mask(seed, sample, layer, shape, rate).numpy() for sample in range(samples)])
