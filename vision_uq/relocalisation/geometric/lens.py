"""How a photo's real camera differs from the one that it was said to have, and what its inliers tell of that.

A *lens* is six numbers, all 0 for the stated camera: the logarithm of the zoom, the shift of the principal point along
x and y (in focal lengths), a squeeze, a shear and a radial distortion. Most photos are from the stated camera, and a
few were zoomed, cut or distorted. So the prior on the lens is a mixture, with a component for each of those cases.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.intrinsics import Intrinsics

LENS_SIZE = 6
ZOOM, SHIFT, SQUEEZE, SHEAR, RADIAL = 0, slice(1, 3), 3, 4, 5
# Each case's prior probability, and the standard deviations that it adds to those of the stated camera.
CASES = {
    "stated": (0.64, (0, 0, 0, 0, 0, 0)),
    "slightly zoomed": (0.22, (0.015, 0, 0, 0, 0, 0)),
    "slightly distorted": (0.05, (0.015, 0.005, 0.005, 0.005, 0.005, 0.03)),
    "zoomed": (0.03, (0.2, 0, 0, 0, 0, 0)),
    "shifted": (0.02, (0.01, 0.12, 0.12, 0, 0, 0)),
    "cut": (0.02, (0.1, 0.05, 0.05, 0.005, 0, 0)),
    "distorted": (0.02, (0.1, 0.02, 0.02, 0.02, 0.02, 0.1)),
}
# Fitted lenses err as Student's t does, so that one odd fit is no proof of another camera.
DEGREES_OF_FREEDOM = 20
# An error in the map's depths looks like a zoom, and leaves no pattern. So fitted lenses have about this many times the
# variance that their patterns suggest, as the training photos of five real scenes showed.
UNSEEN_VARIANCE = 2.0
# Where the prior overrules a zoom that the inliers suggest, this share of its square still counts as doubt. Otherwise a
# photo that shows its zoom only faintly would be trusted because most photos are not zoomed.
OVERRULED_SHARE = 0.5
# Apart from its prior, a case is ruled out if it explains the inliers this many times less well than the believed one.
RULED_OUT = 20


def through_lens(rays: np.ndarray, lens: np.ndarray) -> np.ndarray:
    """Where rays (M, 2) on the plane z = 1 seem to be, if their pixels are read with the stated camera."""
    bent = rays * (1 + lens[RADIAL] * np.square(rays).sum(axis=1, keepdims=True))
    return bent @ _linear_part(lens).T + lens[SHIFT]


def lens_derivatives(rays: np.ndarray, lens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of `through_lens`: by the rays (M, 2, 2), and by the lens (M, 2, 6)."""
    linear = _linear_part(lens)
    radii_squared = np.square(rays).sum(axis=1, keepdims=True)
    bend = 1 + lens[RADIAL] * radii_squared
    straight = rays @ linear.T
    by_ray = bend[:, :, None] * linear + 2 * lens[RADIAL] * straight[:, :, None] * rays[:, None]
    zoomed = np.exp(lens[ZOOM]) * bend * rays
    by_lens = np.zeros((len(rays), 2, LENS_SIZE))
    by_lens[:, :, ZOOM] = bend * straight
    by_lens[:, :, SHIFT] = np.eye(2)
    by_lens[:, :, SQUEEZE] = zoomed * (1, -1)
    by_lens[:, 0, SHEAR] = zoomed[:, 1]
    by_lens[:, :, RADIAL] = radii_squared * straight
    return by_ray, by_lens


def _linear_part(lens: np.ndarray) -> np.ndarray:
    squeeze, shear = lens[SQUEEZE], lens[SHEAR]
    return np.exp(lens[ZOOM]) * np.array([[1 + squeeze, shear], [0, 1 - squeeze]])


@dataclass(frozen=True, eq=False)
class LensBelief:
    """The posterior on a photo's lens.

    Attributes:
        lens: (6,), the most probable lens in the most probable of the `CASES`.
        second_moment: (6, 6), of the true lens about that one, over all cases.
        possible_shift: The largest shift, along x or y, that a case finds which the inliers do not rule out.
    """

    lens: np.ndarray
    second_moment: np.ndarray
    possible_shift: float

    @classmethod
    def after(cls, fitted: np.ndarray, covariance: np.ndarray, intrinsics: Intrinsics, camera: Camera) -> "LensBelief":
        """From the lens (6,) that fits the inliers best with this `camera`, and the covariance (6, 6) of that fit."""
        chances = np.array([chance for chance, _ in CASES.values()])
        priors = _priors(intrinsics, camera)
        precisions = np.linalg.inv(priors + covariance)
        misfits = np.log1p(fitted @ precisions @ fitted / DEGREES_OF_FREEDOM) * (DEGREES_OF_FREEDOM + LENS_SIZE)
        log_likelihoods = (np.linalg.slogdet(precisions)[1] - misfits) / 2
        weights = special.softmax(np.log(chances) + log_likelihoods)
        gains = priors @ precisions
        means = gains @ fitted
        lens = means[weights.argmax()]
        is_possible = log_likelihoods > log_likelihoods[weights.argmax()] - np.log(RULED_OUT)

        # Each case's posterior covariance, and then the spread between the cases.
        posteriors = priors - gains @ priors + (UNSEEN_VARIANCE - 1) * gains @ covariance @ gains.swapaxes(1, 2)
        offsets = means - lens
        second_moment = np.tensordot(weights, posteriors + offsets[:, :, None] * offsets[:, None], 1)

        # The zoom that the inliers would add, if the rest of the lens were as believed.
        zoom_row = np.linalg.inv(covariance)[ZOOM]
        overruled_zoom = zoom_row @ (fitted - lens) / zoom_row[ZOOM]
        second_moment[ZOOM, ZOOM] = max(second_moment[ZOOM, ZOOM], OVERRULED_SHARE * overruled_zoom**2)
        return cls(lens, second_moment, float(np.abs(means[is_possible, SHIFT]).max()))


def pattern_of(fitted: np.ndarray, covariance: np.ndarray, intrinsics: Intrinsics) -> float:
    """The squared Mahalanobis length of a fitted lens (6,), apart from its zoom. Chance gives about 5."""
    allowed = covariance + np.diag(_stated_variances(intrinsics))
    return float(fitted[1:] @ np.linalg.solve(allowed[1:, 1:], fitted[1:]))


def variance_factor(patterns: np.ndarray) -> float:
    """How many times their predicted variance a map's lenses have, by its own photos' patterns. NaN is unknown.

    It is at least 1, since a photo from another camera fits no better than the inliers' own errors allow.
    """
    if np.isnan(patterns).all():
        return 1.0
    return max(float(np.nanmedian(patterns) / stats.chi2.median(LENS_SIZE - 1)), 1.0)


def _priors(intrinsics: Intrinsics, camera: Camera) -> np.ndarray:
    """The covariance of the lens in each of the `CASES`, (K, 6, 6)."""
    variances = np.square([deviations for _, deviations in CASES.values()]) + _stated_variances(intrinsics)
    # A photo is zoomed about its middle, which carries the principal point outwards.
    effects = np.eye(LENS_SIZE)
    effects[1, ZOOM] = (camera.cx - (camera.width - 1) / 2) / camera.fx
    effects[2, ZOOM] = (camera.cy - (camera.height - 1) / 2) / camera.fy
    return (effects * variances[:, None]) @ effects.T


def _stated_variances(intrinsics: Intrinsics) -> np.ndarray:
    return np.square([intrinsics.focal_std, intrinsics.axis_std, intrinsics.axis_std, 0, 0, 0])
