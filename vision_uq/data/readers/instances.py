"""Telling masks that number their objects from masks whose values are classes."""

from collections.abc import Sequence

import cv2
import numpy as np

from vision_uq.data.dataset import Frame
from vision_uq.data.images import read_pixels
from vision_uq.data.masks import VOID, MaskPixels
from vision_uq.data.readers.reading import Problems

SAMPLED_FRAMES = 24
# Classes explain at least this share of the variance of their regions' colours, or else of their places.
LEAST_EXPLAINED = 0.7


def number_their_objects(frames: Sequence[Frame], ignore_index: int | None) -> bool:
    """Whether each value of a mask is one connected object, and says nothing of how that looks or where it lies."""
    sample = [frame for frame in frames[:: 1 + len(frames) // SAMPLED_FRAMES] if frame.masks]
    # A frame that cannot be read is named later.
    photos = [regions for regions in Problems().each(lambda frame: _regions(frame, ignore_index), sample) if regions]
    counts = [len(regions) for regions in photos]
    if len(photos) < 2 or max(counts) < 3 or np.median(counts) < 2:
        return False
    values, pieces, colours, places = map(np.array, zip(*(row for regions in photos for row in regions), strict=True))
    if (pieces == 1).mean() < 0.8 or _explained(colours, values) > LEAST_EXPLAINED:
        return False
    are_counted = len(set(counts)) > 2 and all(regions[-1][0] == len(regions) for regions in photos)
    return are_counted or _explained(places, values) < LEAST_EXPLAINED


def _regions(frame: Frame, ignore_index: int | None) -> list[tuple[int, int, np.ndarray, np.ndarray]]:
    """For each value but the background's: the value, its count of pieces, its colour in the photo, and its centre."""
    mask = MaskPixels.read(frame.masks[0].path).values
    photo = np.atleast_3d(read_pixels(frame.image_path))
    if photo.shape[:2] != mask.shape:
        return []
    mean_colour = photo.mean(axis=(0, 1))
    regions = []
    for value in sorted({*np.unique(mask).tolist()} - {0, VOID, ignore_index})[:VOID]:
        inside = mask == value
        pieces = cv2.connectedComponents(inside.view(np.uint8))[0] - 1
        colour = np.resize(photo[inside].mean(axis=0) - mean_colour, 3)
        regions.append((value, pieces, colour, np.argwhere(inside).mean(axis=0) / mask.shape))
    return regions


def _explained(features: np.ndarray, values: np.ndarray) -> float:
    """The adjusted R squared of features (N, F), when each is predicted by the mean of those with its value (N,)."""
    groups = [features[values == value] for value in np.unique(values)]
    within = sum(len(group) * group.var(axis=0).sum() for group in groups)
    total = features.var(axis=0, ddof=1).sum()
    freedom = len(features) - len(groups)
    return 1 - within / freedom / total if freedom and total > 1e-9 else 0.0
