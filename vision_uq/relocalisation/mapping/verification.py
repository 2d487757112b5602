"""Geometric verification: which matches of two photos one motion of the camera explains."""

import cv2
import numpy as np

from vision_uq.relocalisation.features.keypoints import Keypoints

# How far a match may lie from its epipolar line. It allows for some distortion that is not known yet.
EPIPOLAR_PIXELS = 2.5
# Any seven matches fit a fundamental matrix, and chance adds a few more.
LEAST_INLIERS = 15
LEAST_INLIER_SHARE = 0.25
MOST_TRIALS = 2000


def verified(first: Keypoints, second: Keypoints, matches: np.ndarray) -> np.ndarray:
    """Those of the matches (M, 2) that fit one fundamental matrix, or none if chance could explain them."""
    first_pixels = first.rays[matches[:, 0]] / first.pixel_size
    second_pixels = second.rays[matches[:, 1]] / second.pixel_size
    _, fits = cv2.findFundamentalMat(first_pixels, second_pixels, cv2.USAC_DEFAULT, EPIPOLAR_PIXELS, 0.999, MOST_TRIALS)
    inliers = matches[:0] if fits is None else matches[fits[:, 0] > 0]
    return inliers if len(inliers) >= max(LEAST_INLIERS, LEAST_INLIER_SHARE * len(matches)) else matches[:0]
