"""From a photo's matches to its pose and the evidence for it, with a check that its camera is the right one."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.geometric.fit import PoseFit
from vision_uq.relocalisation.geometric.matches import Matches
from vision_uq.relocalisation.geometric.resampling import capped, ransac_offsets, refitted_offsets
from vision_uq.relocalisation.geometric.settings import GeometryOptions
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.io.match_picture import INLIER, OUTLIER, UNMATCHED
from vision_uq.relocalisation.uncertainty.trust import Doubt

# If a smaller share of the samples finds a pose, their spread is no error bar, and the photo counts as a failure.
LEAST_SOLVED = 0.25
# If under this share of the matches are inliers at the camera's own focal length, these multiples of it are tried.
FEW_INLIERS = 0.3
ZOOMS = (0.5, 0.7, 1.4, 2.0)
# The camera is wrong if the best focal length is off by this share, and also by this many standard deviations.
WRONG_FOCAL = 0.05
WRONG_FOCAL_STDS = 4
# If the focal length's logarithm moves by more than this, the fit may not have converged, so it is restarted.
UNCONVERGED_SHIFT = 0.03
# How much further out the restart begins, in that logarithm.
RESTART_SHIFT = 0.28
# The focal length's spread is always taken over the same samples, so that the pose does not depend on `samples`.
FOCAL_SAMPLES = 24


@dataclass(frozen=True, eq=False)
class Solution:
    """What came of one photo's matches.

    Attributes:
        matches: The matches.
        fit: The pose that was fitted to them, or None if there is none.
        doubt: What is wrong with it, if anything.
        sample_covariance: (6, 6), of the poses from subsets of the matches.
        intrinsics_covariance: (6, 6), what uncertain intrinsics add.
    """

    matches: Matches
    fit: PoseFit | None = None
    doubt: Doubt = Doubt.NO_MATCH
    sample_covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))
    intrinsics_covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))

    @property
    def pose(self) -> np.ndarray:
        """Camera-to-world (4, 4). Without a fit, it is that of the first view that was matched."""
        return self.fit.pose if self.fit else self.matches.poses[0]

    def focal(self, photo_width: int) -> float:
        """The focal length of the fit, in pixels of a photo of this width, or NaN."""
        if not self.fit:
            return math.nan
        camera = self.fit.matches.photo.camera
        return camera.fx * self.fit.zoom * photo_width / camera.width

    def inlier_evidence(self) -> dict[str, np.ndarray | float]:
        """The optional fields of `PoseEvidence`."""
        if not self.fit:
            return {"inliers": 0.0, "depth": 1.0, "viewpoint_change": 0.0, "fit_covariance": np.eye(6)}
        return {
            "inliers": float(self.fit.inliers),
            "depth": self.fit.depth,
            "viewpoint_change": self.fit.viewpoint_change,
            "fit_covariance": self.fit.covariance()[:6, :6],
        }

    def keypoint_table(self, rows: int) -> np.ndarray:
        """The table (rows, 3) that `MatchPicture` draws. Spare rows are zero."""
        fractions = self.matches.photo.fractions
        kinds = np.full(len(fractions), UNMATCHED)
        kinds[self.matches.keypoint] = OUTLIER
        if self.fit:
            kinds[self.matches.keypoint[self.fit.inlier_rows]] = INLIER
        table = np.c_[fractions, kinds][np.argsort(kinds)][-rows:].astype(np.float32)
        return np.pad(table, [(rows - len(table), 0), (0, 0)])


def locate(matches: Matches, intrinsics: Intrinsics, options: GeometryOptions, samples: int, seed: int) -> Solution:
    """Fit a pose to all matches, and take its spread from subsets of them. With one sample, that spread is zero."""
    fits = [fit for camera in intrinsics.cameras if (fit := _first_fit(matches, camera, options, intrinsics.guessed))]
    if not fits:
        return Solution(matches)
    fit, doubt, intrinsics_covariance = _choose_focal(max(fits, key=lambda fit: fit.inliers), intrinsics, options)
    if fit.inliers < options.least_inliers * (2 if fit.free_focal else 1):
        return Solution(matches)
    # An error in the optical axis turns the camera about its own x and y axes.
    image_axes = fit.pose[:3, :2]
    intrinsics_covariance[3:, 3:] += intrinsics.axis_std**2 * image_axes @ image_axes.T
    if samples < 2:
        return Solution(matches, fit, doubt, intrinsics_covariance=intrinsics_covariance)
    sample_offsets = refitted_offsets if options.refit or fit.free_focal else ransac_offsets
    offsets = sample_offsets(fit, options, samples, seed)
    if len(offsets) < LEAST_SOLVED * samples:
        return Solution(matches, fit, Doubt.UNSTABLE)
    offsets = np.c_[capped(offsets[:, :3]), capped(offsets[:, 3:6])]
    return Solution(matches, fit, doubt, offsets.T @ offsets / len(offsets), intrinsics_covariance)


def _first_fit(matches: Matches, camera: Camera, options: GeometryOptions, any_focal: bool) -> PoseFit | None:
    """RANSAC's pose at the camera's focal length, unless another of the `ZOOMS` has far more inliers."""
    matches = replace(matches, photo=matches.photo.with_camera(camera))
    own = _ransac_fit(matches, options, 1.0)
    if own and not any_focal and len(own.inlier_rows) > FEW_INLIERS * len(matches.keypoint):
        return own
    zoomed = filter(None, (_ransac_fit(matches, options, zoom) for zoom in ZOOMS))
    best = max(zoomed, key=lambda fit: fit.inliers, default=None)
    return best if best and (not own or best.inliers > 1.5 * own.inliers) else own


def _ransac_fit(matches: Matches, options: GeometryOptions, zoom: float) -> PoseFit | None:
    # Trying several focal lengths raises the chance of a false pose, so those need twice the inliers.
    pose = matches.solve(options.inlier_pixels, options.least_inliers * (1 if zoom == 1 else 2), zoom=zoom)
    return None if pose is None else PoseFit(matches, pose, options.inlier_pixels, zoom)


def _choose_focal(fit: PoseFit, intrinsics: Intrinsics, options: GeometryOptions) -> tuple[PoseFit, Doubt, np.ndarray]:
    """The fit at the focal length to believe, and the covariance (6, 6) that the doubt about that length adds."""
    free = _with_free_focal(fit, options)
    if intrinsics.guessed or fit.zoom != 1:
        return free, Doubt.OTHER_SHAPE if intrinsics.guessed else Doubt.OTHER_FOCAL, np.zeros((6, 6))
    # The shift and both standard deviations are in the logarithm of the focal length.
    shift = math.log(free.zoom)
    prior_std = intrinsics.focal_std
    offsets = refitted_offsets(free, options, FOCAL_SAMPLES, seed=0)[:, 6:]
    fit_std = float(np.sqrt(np.mean(capped(offsets) ** 2))) if len(offsets) > 1 else math.inf
    is_far_off = abs(shift) > max(WRONG_FOCAL, WRONG_FOCAL_STDS * math.hypot(fit_std, prior_std))
    if is_far_off and free.inliers >= fit.inliers:
        return free, Doubt.OTHER_FOCAL, np.zeros((6, 6))
    if not prior_std:
        return fit.refined(free_focal=False) if options.refit else fit, Doubt.NONE, np.zeros((6, 6))
    # The fitted focal length and that of the EXIF tags are averaged, each weighted by its precision.
    fit_weight = prior_std**2 / (prior_std**2 + fit_std**2)
    covariance = free.covariance()
    pose_per_focal = covariance[:6, 6] / max(covariance[6, 6], 1e-300)
    fit = replace(free if fit_weight > 0.5 else fit, zoom=math.exp(fit_weight * shift)).refined(free_focal=False)
    return fit, Doubt.NONE, (1 - fit_weight) * prior_std**2 * np.outer(pose_per_focal, pose_per_focal)


def _with_free_focal(fit: PoseFit, options: GeometryOptions) -> PoseFit:
    """The fit with its focal length among the unknowns. Far from the true length, least squares converges slowly."""
    free = fit.refined(free_focal=True)
    shift = math.log(free.zoom / fit.zoom)
    if abs(shift) < UNCONVERGED_SHIFT:
        return free
    restart = _ransac_fit(fit.matches, options, fit.zoom * math.exp(math.copysign(RESTART_SHIFT, shift)))
    candidates = (start.refined(free_focal=True) for start in (free, restart) if start)
    return max(candidates, key=lambda candidate: candidate.total_weight)
