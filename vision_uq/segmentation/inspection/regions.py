"""The connected regions of each class in a photo's labels, and their outlines and lengths."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

# A region with more pixels is shrunk to about this many before its length is measured.
_MOST_PIXELS = 10_000
# Rows down and columns across, to four of a pixel's eight neighbours. The others lead back.
_STEPS = ((0, 1), (1, -1), (1, 0), (1, 1))


@dataclass(frozen=True, eq=False)
class Region:
    """Touching pixels of the class `label`. They are those `inside` (h, w) its `box` (left, top, right, bottom)."""

    label: int
    box: tuple[int, int, int, int]
    inside: np.ndarray

    @property
    def area(self) -> int:
        return int(self.inside.sum())

    def values(self, pixels: np.ndarray) -> np.ndarray:
        """Its own entries of a map (H, W)."""
        left, top, right, bottom = self.box
        return pixels[top:bottom, left:right][self.inside]

    def outline(self) -> np.ndarray:
        """The corners (N, 2) of its outer edge, as x and y of the pixels there."""
        (edge,), _ = cv2.findContours(self.inside.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return edge[:, 0] + self.box[:2]

    def length(self) -> float:
        """The way between its two farthest pixels that stays inside it: a crack's course, or a spot's diameter."""
        step = max(1, round((self.area / _MOST_PIXELS) ** 0.5))
        inside = _shrunk(self.inside, step)
        # A pixel's slack lets a straight line follow the staircase that stands for it.
        allowed = cv2.dilate(inside.astype(np.uint8), np.ones((3, 3), np.uint8))
        return step * (_taut_length(_longest_path(inside), allowed) + 1)


def regions_of(labels: np.ndarray, classes: Sequence[int]) -> list[Region]:
    """Those of these classes in labels (H, W). Pixels that meet at a corner touch."""
    regions = []
    for label in np.intersect1d(classes, np.flatnonzero(np.bincount(labels.ravel()))).tolist():
        _, numbers, shapes, _ = cv2.connectedComponentsWithStats((labels == label).astype(np.uint8))
        for number, (left, top, width, height, _) in enumerate(shapes[1:].tolist(), start=1):
            inside = numbers[top : top + height, left : left + width] == number
            regions.append(Region(label, (left, top, left + width, top + height), inside))
    return regions


def _shrunk(inside: np.ndarray, step: int) -> np.ndarray:
    """One pixel for each block of `step` a side, which is set if any in the block is. So a thin line stays whole."""
    rows = np.logical_or.reduceat(inside, range(0, inside.shape[0], step), axis=0)
    return np.logical_or.reduceat(rows, range(0, inside.shape[1], step), axis=1)


def _longest_path(inside: np.ndarray) -> np.ndarray:
    """The pixels (N, 2) of the shortest way from the pixel farthest from the first to the one farthest from that."""
    pixels = np.argwhere(inside)
    numbers = np.full(np.add(inside.shape, 2), -1)
    numbers[1:-1, 1:-1][inside] = np.arange(len(pixels))
    neighbours = np.stack([numbers[tuple((pixels + 1 + step).T)] for step in _STEPS])
    kinds, starts = np.nonzero(neighbours >= 0)
    lengths = np.linalg.norm(_STEPS, axis=1)[kinds]
    graph = sparse.csr_matrix((lengths, (starts, neighbours[kinds, starts])), shape=(len(pixels), len(pixels)))
    first = int(dijkstra(graph, directed=False, indices=0).argmax())
    distances, previous = dijkstra(graph, directed=False, indices=first, return_predecessors=True)
    path = [int(distances.argmax())]
    while path[-1] != first:
        path.append(previous[path[-1]])
    return pixels[path]


def _taut_length(path: np.ndarray, allowed: np.ndarray) -> float:
    """Of a path (N, 2) that is pulled straight wherever it can stay on the `allowed` pixels (h, w)."""
    length = 0.0
    pieces = [path]
    while pieces:
        piece = pieces.pop()
        line = np.linspace(piece[0], piece[-1], len(piece))
        if allowed[tuple(line.round().astype(int).T)].all():
            length += float(np.linalg.norm(piece[-1] - piece[0]))
        else:
            bend = int(np.linalg.norm(piece - line, axis=1).argmax())
            pieces += [piece[: bend + 1], piece[bend:]]
    return length
