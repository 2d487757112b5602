"""A photo with its keypoints, coloured by what became of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vision_uq.drawing.overlays import captioned

NONE, UNMATCHED, OUTLIER, INLIER = range(4)
COLOURS = {UNMATCHED: (200, 200, 200), OUTLIER: (240, 60, 40), INLIER: (40, 230, 80)}
LONG_SIDE = 800


@dataclass(frozen=True, eq=False)
class MatchPicture:
    """The photo is kept small and as JPEG, since users keep results by the thousand.

    Each row of `table` (N, 4) is a keypoint: its x and y as shares of the photo, its kind and, for an inlier, the
    depth of its point in the map's units.
    """

    jpeg: np.ndarray
    table: np.ndarray

    @classmethod
    def of(cls, photo: np.ndarray, table: np.ndarray) -> "MatchPicture":
        if (scale := LONG_SIDE / max(photo.shape)) < 1:
            size = [max(1, round(side * scale)) for side in photo.shape[1::-1]]
            photo = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
        return cls(cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, 85])[1], table)

    def draw(self, lines: Sequence[str]) -> np.ndarray:
        """RGB uint8 (H, W, 3), with these lines of text and the counts below it."""
        photo = cv2.imdecode(self.jpeg, cv2.IMREAD_COLOR)
        assert photo is not None
        scale = max(1, 640 / max(photo.shape))
        canvas = cv2.resize(photo, None, fx=scale, fy=scale)
        for x, y, kind in self.table[self.table[:, 2] > NONE, :3].tolist():
            centre = (int(x * canvas.shape[1]), int(y * canvas.shape[0]))
            cv2.circle(canvas, centre, 1 if kind == UNMATCHED else 3, COLOURS[int(kind)], 1, cv2.LINE_AA)
        unmatched, outliers, inliers = (int((self.table[:, 2] == kind).sum()) for kind in COLOURS)
        return captioned(
            canvas, [*lines, f"{inliers} inliers (green), {outliers} outliers (red), {unmatched} unmatched"]
        )
