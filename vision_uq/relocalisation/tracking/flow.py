"""Where a keyframe's points are in a later frame, by Lucas-Kanade optical flow.

Each frame is compared with the keyframe itself, and never with the frame before. So small errors do not add up, a point
is not dragged along by something that passes in front of it, and one that was hidden for a while is found again.
"""

import cv2
import numpy as np

from vision_uq.relocalisation.features.keypoints import working_size

# Frames are scaled down to this short side. All pixels here are of that size.
SHORT_SIDE = 240
MOST_POINTS = 100
# Points are taken evenly from a grid of this many columns and rows, and at most one from a square of this side.
GRID = (8, 6)
SPACING = 3
WINDOW = 15
PYRAMID_LEVELS = 3
# A point is found if the patch around it correlates this well with the keyframe's.
LEAST_CORRELATION = 0.75
MARGIN = 5
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
# The x and the y of a patch's samples, from its centre.
_PATCH = np.mgrid[-4:5:2, -4:5:2].reshape(2, -1).astype(np.float32)


def small_grey(photo: np.ndarray) -> np.ndarray:
    """An RGB uint8 photo (H, W, 3) as optical flow sees it."""
    size = working_size(photo.shape[1], photo.shape[0], SHORT_SIDE)
    return cv2.resize(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)


def is_inside(pixels: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """(N,): whether the patches around these pixels (N, 2) lie in the picture."""
    return ((pixels >= MARGIN) & (pixels < np.array(grey.shape[::-1]) - 1 - MARGIN)).all(axis=1)


def best_corners(grey: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The indices of those pixels (N, 2) that are best to follow: each cell's sharpest corner, then its next, ..."""
    inside = np.flatnonzero(is_inside(pixels, grey))
    columns, rows = pixels[inside].round().astype(int).T
    height, width = grey.shape
    sharpness = cv2.cornerMinEigenVal(grey, blockSize=7)[rows, columns]
    _, apart = np.unique(rows // SPACING * width + columns // SPACING, return_index=True)
    by_sharpness = apart[np.argsort(-sharpness[apart], kind="stable")]
    cells = (rows * GRID[1] // height * GRID[0] + columns * GRID[0] // width)[by_sharpness]
    rank_in_cell = np.tril(cells[:, None] == cells).sum(axis=1)
    return inside[by_sharpness[np.argsort(rank_in_cell, kind="stable")[:MOST_POINTS]]]


def find_points(
    keyframe: np.ndarray, grey: np.ndarray, pixels: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the keyframe's pixels (N, 2) are in `grey`, searching from the guesses, and which were found (N,)."""
    # Lucas-Kanade only shifts a patch, so the keyframe is first turned, scaled and lit as the frame is expected to be.
    warp = cv2.findHomography(pixels, guesses)[0]
    if warp is None:
        return guesses, np.zeros(len(guesses), bool)
    warped = cv2.warpPerspective(keyframe, warp, grey.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    starts = cv2.perspectiveTransform(pixels[None], warp)[0].astype(np.float32)
    ends = guesses.astype(np.float32)
    patches = _patches(warped, starts)
    gain = np.median(_patches(grey, ends).mean(axis=1) / patches.mean(axis=1).clip(min=1))
    ends, has_converged, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[assignment]
        cv2.convertScaleAbs(warped, alpha=float(gain)),
        grey,
        starts,
        ends,
        winSize=(WINDOW, WINDOW),
        maxLevel=PYRAMID_LEVELS,
        criteria=_STOP,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    ends = ends.reshape(-1, 2)
    looks_alike = _correlations(patches, _patches(grey, ends)) > LEAST_CORRELATION
    return ends.astype(np.float64), looks_alike & (has_converged.ravel() > 0)


def _patches(grey: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """A row of grey levels for each of the float32 pixels (N, 2)."""
    return cv2.remap(grey, pixels[:, :1] + _PATCH[0], pixels[:, 1:] + _PATCH[1], cv2.INTER_LINEAR).astype(np.float32)


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pearson's, row by row. It is 0 for a flat patch."""
    first = first - first.mean(axis=1, keepdims=True)
    second = second - second.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(axis=1) / norms.clip(min=1)
