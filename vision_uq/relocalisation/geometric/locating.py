"""From a photo's matches to its pose and the evidence for it, without taking its camera for granted."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import stats

from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.geometric.fit import PoseFit
from vision_uq.relocalisation.geometric.lens import LENS_SIZE, ZOOM, LensBelief, pattern_of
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
# One of them is taken if it has this many times the inliers of the camera's own.
BETTER_ZOOM = 1.5
# Each further try raises the chance of a false pose, so its pose needs this many times the least inliers.
SECOND_TRY_INLIERS = 2
# The stated camera is wrong if its focal length is off by this share.
WRONG_FOCAL = 0.05
# It may be wrong if its principal point may be off by this many focal lengths. A shifted photo looks so much like a
# turn of the camera that the prior alone would overrule it. 98% of two rooms' training photos stayed under this.
WRONG_SHIFT = 0.06
# Where the camera is only roughly known, it must also be off by this many of its stated standard deviations.
WRONG_STDS = 4
# If the focal length's logarithm moves by more than this, the fit may not have converged, so it is restarted.
UNCONVERGED_SHIFT = 0.03
# How much further out the restart begins, in that logarithm.
RESTART_SHIFT = 0.28
# The lens's spread is always taken over the same samples, so that the pose does not depend on `samples`.
LENS_SAMPLES = 24
LENS_STEPS = 3
# A fit to a quarter of the matches strays from the fit to all by three times the variance of the latter.
SAMPLE_VARIANCE = 3
# However well its inliers agree, no fit is taken to be better than if each erred by this many pixels.
LEAST_PIXELS = 0.1


@dataclass(frozen=True, eq=False)
class Solution:
    """What came of one photo's matches.

    Attributes:
        matches: The matches.
        fit: The pose that was fitted to them, or None if there is none.
        doubt: What is wrong with it, if anything.
        sample_covariance: (6, 6), of the poses from subsets of the matches.
        intrinsics_covariance: (6, 6), what the doubt about the camera adds.
        pattern: As `pattern_of` gives it.
    """

    matches: Matches
    fit: PoseFit | None = None
    doubt: Doubt = Doubt.NO_MATCH
    sample_covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))
    intrinsics_covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))
    pattern: float = 0.0

    @property
    def inliers(self) -> int:
        return self.fit.inliers if self.fit else 0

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
            zeros = dict.fromkeys(("inliers", "viewpoint_change", "residual", "pattern"), 0.0)
            return {**zeros, "depth": 1.0, "fit_covariance": np.eye(6)}
        return {
            "inliers": float(self.fit.inliers),
            "depth": self.fit.depth,
            "viewpoint_change": self.fit.viewpoint_change,
            "fit_covariance": self.fit.covariance(),
            "residual": self.fit.residual,
            "pattern": self.pattern,
        }

    def keypoint_table(self, rows: int) -> np.ndarray:
        """(rows, 4): a keypoint's two fractions, its kind for `MatchPicture`, and an inlier's depth. The rest is 0."""
        fractions = self.matches.photo.fractions
        kinds = np.full(len(fractions), UNMATCHED)
        kinds[self.matches.keypoint] = OUTLIER
        depths = np.zeros(len(fractions))
        if self.fit:
            inliers = self.matches.keypoint[self.fit.inlier_rows]
            kinds[inliers] = INLIER
            depths[inliers] = self.fit.in_camera[self.fit.inlier_rows, 2]
        table = np.c_[fractions, kinds, depths][np.argsort(kinds)][-rows:].astype(np.float32)
        return np.pad(table, [(rows - len(table), 0), (0, 0)])


def locate(
    matches: Matches,
    intrinsics: Intrinsics,
    options: GeometryOptions,
    samples: int,
    seed: int,
    lens_variance_factor: float = 1.0,
) -> Solution:
    """Fit a pose to all matches, and take its spread from subsets of them. With one sample, that spread is zero."""
    fits = (_first_fit(matches, camera, options, intrinsics.guessed) for camera in intrinsics.cameras)
    first = max(filter(None, fits), key=lambda fit: fit.inliers, default=None)
    if first is None:
        return Solution(matches)
    solution = _with_likeliest_lens(first, intrinsics, options, lens_variance_factor)
    fit = solution.fit
    if fit is None or samples < 2:
        return solution
    # RANSAC knows only a plain lens, so the samples of any other are refitted.
    sample_offsets = refitted_offsets if options.refit or fit.lens.any() else ransac_offsets
    offsets = sample_offsets(fit, options, samples, seed)
    if len(offsets) < LEAST_SOLVED * samples:
        return Solution(matches, fit, Doubt.UNSTABLE)
    offsets = np.c_[capped(offsets[:, :3]), capped(offsets[:, 3:])]
    return replace(solution, sample_covariance=offsets.T @ offsets / len(offsets))


def _first_fit(matches: Matches, camera: Camera, options: GeometryOptions, any_focal: bool) -> PoseFit | None:
    """RANSAC's pose at the camera's focal length, unless another of the `ZOOMS` has far more inliers."""
    matches = replace(matches, photo=matches.photo.with_camera(camera))
    own = _ransac_fit(matches, options, 1.0)
    if own and not any_focal and len(own.inlier_rows) > FEW_INLIERS * len(matches.keypoint):
        return own
    zoomed = filter(None, (_ransac_fit(matches, options, zoom) for zoom in ZOOMS))
    best = max(zoomed, key=lambda fit: fit.inliers, default=None)
    return best if best and (not own or best.inliers > BETTER_ZOOM * own.inliers) else own


def _ransac_fit(matches: Matches, options: GeometryOptions, zoom: float) -> PoseFit | None:
    least_inliers = options.least_inliers * (1 if zoom == 1 else SECOND_TRY_INLIERS)
    pose = matches.solve(options.inlier_pixels, least_inliers, zoom=zoom)
    lens = math.log(zoom) * np.eye(LENS_SIZE)[ZOOM]
    return None if pose is None else PoseFit(matches, pose, options.inlier_pixels, lens)


def _with_likeliest_lens(
    first: PoseFit, intrinsics: Intrinsics, options: GeometryOptions, variance_factor: float
) -> Solution:
    """Fit the whole lens, weigh that against its prior, and fit the pose again at the lens to believe."""
    free = _with_free_lens(first, options)
    if free.inliers < options.least_inliers:
        return Solution(first.matches)
    fitted = free.lens + free.best_step()[6:]
    covariance = _lens_covariance(free, options)
    belief = LensBelief.after(fitted, variance_factor * covariance, intrinsics, first.matches.photo.camera)
    pose_per_lens = free.pose_per_lens()
    doubt = _doubt_about_camera(belief, intrinsics)

    # Near views are favoured only once the lens is settled, which takes all views.
    favour = options.favour_near_views
    if first.zoom == 1 and (intrinsics.certain or not belief.lens.any()):
        fit = replace(first, favour_near_views=favour).refined(free=0) if options.refit else first
    else:
        change = belief.lens - free.lens
        starts = (free.moved(np.r_[pose_per_lens @ change, change]), first)
        fits = (replace(start, lens=belief.lens, favour_near_views=favour).refined(free=0) for start in starts)
        fit = max(fits, key=lambda fit: fit.total_weight)
    is_other_focal = doubt in (Doubt.OTHER_SHAPE, Doubt.OTHER_FOCAL)
    if fit.inliers < options.least_inliers * (SECOND_TRY_INLIERS if is_other_focal else 1):
        return Solution(first.matches)
    added = pose_per_lens @ belief.second_moment @ pose_per_lens.T
    pattern = pattern_of(fitted, covariance, intrinsics)
    return Solution(first.matches, fit, doubt, intrinsics_covariance=added, pattern=pattern)


def _doubt_about_camera(belief: LensBelief, intrinsics: Intrinsics) -> Doubt:
    if intrinsics.guessed:
        return Doubt.OTHER_SHAPE
    if abs(belief.lens[ZOOM]) > max(WRONG_FOCAL, WRONG_STDS * intrinsics.focal_std):
        return Doubt.OTHER_FOCAL
    if not intrinsics.certain and belief.possible_shift > max(WRONG_SHIFT, WRONG_STDS * intrinsics.axis_std):
        return Doubt.OTHER_LENS
    return Doubt.NONE


def _lens_covariance(free: PoseFit, options: GeometryOptions) -> np.ndarray:
    """(6, 6). The inliers' layout gives its shape, and the samples its size, since inliers do not err on their own."""
    shape = free.covariance()[6:, 6:]
    offsets = refitted_offsets(free, options, LENS_SAMPLES, seed=0)[:, 6:]
    if len(offsets) < LEAST_SOLVED * LENS_SAMPLES:
        return shape * options.inlier_pixels**2
    distances = np.einsum("ti,ij,tj->t", offsets, np.linalg.pinv(shape), offsets)
    variance = np.median(distances) / stats.chi2.median(LENS_SIZE) / SAMPLE_VARIANCE
    return shape * max(variance, free.residual**2, LEAST_PIXELS**2)


def _with_free_lens(fit: PoseFit, options: GeometryOptions) -> PoseFit:
    """The fit with the whole lens among the unknowns. Where few inliers let it run away, it stays at its start."""
    zoomed = _with_free_focal(fit, options)
    candidates = (zoomed.refined(LENS_SIZE, LENS_STEPS), replace(zoomed, free=LENS_SIZE), replace(fit, free=LENS_SIZE))
    return max(candidates, key=lambda candidate: candidate.total_weight)


def _with_free_focal(fit: PoseFit, options: GeometryOptions) -> PoseFit:
    """The fit with its focal length among the unknowns. Far from the true length, least squares converges slowly."""
    free = fit.refined(free=1)
    shift = math.log(free.zoom / fit.zoom)
    if abs(shift) < UNCONVERGED_SHIFT:
        return free
    restart = _ransac_fit(fit.matches, options, fit.zoom * math.exp(math.copysign(RESTART_SHIFT, shift)))
    candidates = (start.refined(free=1) for start in (free, restart) if start)
    return max(candidates, key=lambda candidate: candidate.total_weight)
