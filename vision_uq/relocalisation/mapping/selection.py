"""Sharp, well-spaced frames from a stream, of which only two are in memory at a time."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

LONG_SIDE = 320
CORNERS = 150
LEAST_CORNERS = 10
# A stretch ends when a smaller share of its corners can still be followed, even if those have hardly moved.
LEAST_FOLLOWED = 0.5
BLANK = "it shows almost no texture"
ALIKE = "a neighbour shows the same view, as sharp or sharper"


@dataclass(frozen=True, eq=False)
class Choice:
    """A frame that is kept has its `image`, and any other the reason why it is `left_out`."""

    name: str
    image: np.ndarray | None = None
    left_out: str = ""


class _Stretch:
    """Frames that show much the same. Corners are followed from the first, and the sharpest frame is held."""

    def __init__(self, grey: np.ndarray, corners: np.ndarray) -> None:
        self._grey = grey
        self._start = self._now = corners
        self._count = len(corners)
        self.best: Choice | None = None
        self.sharpness = -1.0

    def reaches(self, grey: np.ndarray, spacing: float) -> bool:
        """Follow the corners into the next frame, and say whether that still belongs to the stretch."""
        if grey.shape != self._grey.shape:
            return False
        there, found, _ = cv2.calcOpticalFlowPyrLK(self._grey, grey, self._now, self._now.copy())
        back = cv2.calcOpticalFlowPyrLK(grey, self._grey, there, there.copy())[0]
        followed = found[:, 0].astype(bool) & (np.linalg.norm(back - self._now, axis=2)[:, 0] < 1)
        self._grey = grey
        self._start, self._now = self._start[followed], there[followed]
        if len(self._now) < LEAST_FOLLOWED * self._count:
            return False
        return bool(np.median(np.linalg.norm(self._now - self._start, axis=2)) < spacing * LONG_SIDE)


def select_frames(frames: Iterable[tuple[str, np.ndarray]], spacing: float, wanted: Container[str]) -> Iterator[Choice]:
    """A choice for each named RGB frame, not in order. `spacing` is a share of the long side; `wanted` ones stay."""
    stretch = None
    for name, image in frames:
        size = [max(1, round(side * LONG_SIDE / max(image.shape[:2]))) for side in image.shape[1::-1]]
        grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        if not (stretch and stretch.reaches(grey, spacing)):
            if stretch and stretch.best:
                yield stretch.best
            corners = cv2.goodFeaturesToTrack(grey, CORNERS, 0.01, 5)
            stretch = _Stretch(grey, corners) if corners is not None and len(corners) >= LEAST_CORNERS else None
        if name in wanted:
            yield Choice(name, image)
        elif not stretch:
            yield Choice(name, left_out=BLANK)
        elif (sharpness := float(cv2.Laplacian(grey, cv2.CV_32F).var())) > stretch.sharpness:
            if stretch.best:
                yield Choice(stretch.best.name, left_out=ALIKE)
            stretch.best = Choice(name, image)
            stretch.sharpness = sharpness
        else:
            yield Choice(name, left_out=ALIKE)
    if stretch and stretch.best:
        yield stretch.best
