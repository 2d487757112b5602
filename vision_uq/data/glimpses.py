"""Telling a new view from one that a camera has just seen, whatever its noise and exposure."""

import cv2
import numpy as np

_SIDE = 24
# Views that correlate this well are the same one. Sensor noise leaves above 0.99, and a shake of 1% of the width
# about 0.9. A car in town gets to a new view three or four times a second.
SAME_VIEW = 0.8


def glimpse_of(photo: np.ndarray) -> np.ndarray:
    """The coarse detail of an RGB uint8 photo (H, W, 3), as a vector of int8. That of a blank photo is all 0."""
    thumbnail = cv2.resize(np.ascontiguousarray(photo), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).mean(axis=2)
    detail = (thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), 2)).ravel()
    return np.round(127 * detail / max(1.0, np.abs(detail).max())).astype(np.int8)


def are_one_view(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = first.astype(float), second.astype(float)
    if not (first.any() and second.any()):
        return first.any() == second.any()
    return bool(first @ second >= SAME_VIEW * np.linalg.norm(first) * np.linalg.norm(second))
