"""A scale and a world frame for a reconstruction, from what the user has measured."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vision_uq.data.readers.poses import UNSCALED
from vision_uq.data.readers.tables import Header
from vision_uq.data.readers.text import read_lines
from vision_uq.geometry.ground import ground_plane
from vision_uq.geometry.similarity import Similarity
from vision_uq.runtime.errors import ConfigError, DataError, warn

logger = logging.getLogger(__name__)

# Positions that stray from one line by less than this share of their extent leave the roll about it open.
LEAST_WIDTH = 0.02
# They are probably wrong if the photos' own positions miss them by this share of their extent.
MOST_MISS = 0.1
_COLUMNS = [("image", "file", "filename", "name", "path", "photo", "frame"), ("x",), ("y",), ("z",)]


@dataclass(frozen=True)
class Survey:
    """Either the `positions` (3,) of some photos by name, or the `distance` between two. All are in metres."""

    positions: Mapping[str, np.ndarray] = field(default_factory=dict)
    distance: tuple[str, str, float] | None = None

    @classmethod
    def read(cls, table: str | None, distance: Sequence[str] | None, frame_called: Callable[[str], str]) -> "Survey":
        if table:
            return cls(_read_positions(Path(table).expanduser(), frame_called))
        if distance is None:
            return cls()
        try:
            first, second, metres = distance
            length = float(metres)
        except ValueError:
            length = np.nan
        if not 0 < length < np.inf or frame_called(first) == frame_called(second):
            raise ConfigError("distance names two different photos and the metres between them: [a.jpg,b.jpg,1.5].")
        return cls(distance=(frame_called(first), frame_called(second), length))

    @property
    def names(self) -> list[str]:
        return list(self.distance[:2] if self.distance else self.positions)

    @property
    def units(self) -> str:
        return "metres" if self.names else UNSCALED

    def to_world(self, poses: Mapping[str, np.ndarray]) -> Similarity:
        """For camera-to-world poses (4, 4) by name. Without positions, the first is the origin, and z is up."""
        lost = [name for name in self.names if name not in poses]
        if lost and len(self.names) - len(lost) < 3:
            raise DataError(f"{lost[0]} could not be placed, so it sets no scale. Name one that left_out.csv lacks.")
        if lost:
            warn(f"{len(lost)} photo(s) with a known position could not be placed, such as {lost[0]}.")
        centres = np.array([poses[name][:3, 3] for name in self.names if name in poses])
        if self.positions:
            return _by_positions(centres, np.array([x for name, x in self.positions.items() if name in poses]))
        every, scale = np.array(list(poses.values())), 1.0
        if self.distance:
            if (apart := np.linalg.norm(centres[0] - centres[1])) < LEAST_WIDTH * _extent(every[:, :3, 3]):
                raise DataError("The two photos of distance= were taken from nearly one place. Name two far apart.")
            scale = self.distance[2] / float(apart)
        plane = ground_plane(every)
        rotation = np.r_[plane, np.cross(*plane)[None]]
        return Similarity(scale, rotation, -scale * rotation @ every[0, :3, 3])


def _by_positions(centres: np.ndarray, positions: np.ndarray) -> Similarity:
    _require_width(positions, "The known positions of the placed photos")
    similarity = Similarity.between(centres, positions)
    miss = np.linalg.norm(similarity.points(centres) - positions, axis=1).max()
    logger.info("The %d known positions are met to within %.3f m.", len(positions), miss)
    if miss > MOST_MISS * _extent(positions):
        warn(f"The photos miss their known positions by up to {miss:.2f} m. Check those, and their axes.")
    return similarity


def _read_positions(path: Path, frame_called: Callable[[str], str]) -> dict[str, np.ndarray]:
    lines, positions = read_lines(path, comments=True), {}
    if not (header := Header.find(lines, _COLUMNS, lambda columns: len(columns) == len(_COLUMNS))):
        raise DataError(f"{path} needs a header with the columns image, x, y and z.")
    for line in header.rows(lines):
        cells = header.cells(line)
        position = np.array(line.numbers([cells[axis].replace(",", ".") for axis in "xyz"], "xyz"))
        if (name := frame_called(cells["image"])) in positions or not np.isfinite(position).all():
            raise DataError(f"{line}: each photo needs one row, with a finite position.")
        positions[name] = position
    if len(positions) < 3:
        raise DataError(f"{path} places {len(positions)} photo(s), and three are needed. With two, use distance=.")
    _require_width(np.array(list(positions.values())), f"The positions in {path}")
    return positions


def _require_width(positions: np.ndarray, what: str) -> None:
    length, width, _ = np.linalg.svd(positions - positions.mean(axis=0), compute_uv=False)
    if width <= LEAST_WIDTH * length:
        raise DataError(f"{what} lie on a line, which leaves the roll open. Add one to the side, or use distance=.")


def _extent(points: np.ndarray) -> float:
    return float(np.linalg.norm(np.ptp(points, axis=0)))
