"""The connected regions of a mask of unknown pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

# Smaller regions, as a share of the photo, are specks: 86 pixels of 480x360.
LEAST_AREA = 1 / 2000


@dataclass(frozen=True)
class UnknownObject:
    """`box` is (left, top, right, bottom) in the photo's pixels, so that `photo[top:bottom, left:right]` holds it.

    `area` counts its pixels, and `score` is the mean of `unknown` over them.
    """

    box: tuple[int, int, int, int]
    area: int
    score: float


def objects_in(mask: np.ndarray, unknown: np.ndarray, min_area: int | None = None) -> list[UnknownObject]:
    """From a mask and the map, both (H, W). The one with most of the map in it comes first."""
    regions, shapes, kept = _regions(mask, min_area)
    sums = np.bincount(regions.ravel(), unknown.ravel())
    return [
        UnknownObject((left, top, left + width, top + height), area, float(sums[index] / area))
        for index in sorted(np.flatnonzero(kept), key=lambda index: -sums[index])
        for left, top, width, height, area in [shapes[index].tolist()]
    ]


def count_objects(mask: np.ndarray) -> int:
    return int(_regions(mask)[2].sum())


def without_specks(mask: np.ndarray) -> np.ndarray:
    regions, _, kept = _regions(mask)
    return kept[regions]


def _regions(mask: np.ndarray, min_area: int | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's region; each region's left, top, width, height and area; and whether it is an object."""
    _, regions, shapes, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    kept = shapes[:, cv2.CC_STAT_AREA] >= (LEAST_AREA * mask.size if min_area is None else min_area)
    kept[0] = False  # all that the mask leaves out
    return regions, shapes, kept
