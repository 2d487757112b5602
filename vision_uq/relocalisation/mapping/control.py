"""A scale and a world frame for a reconstruction, from what the user has measured."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vision_uq.data.readers.poses import UNSCALED
from vision_uq.data.readers.tables import Header
from vision_uq.data.readers.text import read_lines
from vision_uq.geometry.geodesy import east_north_up, look_like_degrees
from vision_uq.geometry.ground import ground_plane, up_direction
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.mapping.anchoring import error_left, extent, fit_positions
from vision_uq.relocalisation.uncertainty.map_error import MapError
from vision_uq.runtime.errors import ConfigError, DataError, warn

logger = logging.getLogger(__name__)

# Positions that stray from one line by less than this share of their extent leave the roll about it open.
LEAST_WIDTH = 0.02
# An axis of the user's frame is taken to be vertical if it is within 15 degrees of the cameras' own up.
LEVEL_COSINE = np.cos(np.radians(15))
# What each column of a table of positions may be called.
_IMAGE = ("image", "file", "filename", "sourcefile", "name", "path", "photo", "frame")
_METRES = [("x",), ("y",), ("z",)]
_DEGREES = [
    ("latitude", "lat", "gpslatitude", "latitudedeg"),
    ("longitude", "lon", "lng", "long", "gpslongitude", "longitudedeg"),
    ("altitude", "alt", "gpsaltitude", "elevation", "ele", "z"),
]


@dataclass(frozen=True)
class GroundControl:
    """Either the `positions` (x, y, z) of some photos by name, or the `distance` between two. All are in metres.

    `accuracy` is the standard deviation of each coordinate of the positions, if it is stated.
    """

    positions: Mapping[str, list[float]] = field(default_factory=dict)
    distance: tuple[str, str, float] | None = None
    accuracy: float | None = None
    is_geodetic: bool = False

    @classmethod
    def read(
        cls,
        table: str | None,
        distance: Sequence[str] | None,
        frame_called: Callable[[str], str],
        accuracy: float | None = None,
    ) -> "GroundControl":
        """From the settings `positions` and `distance`. `frame_called` finds the frame that a user's name means."""
        if table:
            positions, is_geodetic = _read_positions(Path(table).expanduser(), frame_called)
            return cls(positions, accuracy=accuracy, is_geodetic=is_geodetic)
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
        centres = {name: poses[name][:3, 3] for name in self.names if name in poses}
        lost = [name for name in self.names if name not in poses]
        if lost and len(centres) < 3:
            first, *_, last = poses
            raise DataError(
                f"{lost[0]} could not be placed, so it sets no scale. Name another photo: {len(poses)} were placed, "
                f"from {first} to {last}."
            )
        if lost:
            warn(f"{len(lost)} photo(s) with a known position could not be placed, such as {lost[0]}.")
        if self.positions:
            known = np.array([self.positions[name] for name in centres])
            _require_width(known, "The known positions of the placed photos")
            return fit_positions(list(centres), np.array(list(centres.values())), known, self.accuracy)
        every = np.array(list(poses.values()))
        scale = 1.0
        if self.distance:
            apart = float(np.linalg.norm(np.subtract(*centres.values())))
            if apart < LEAST_WIDTH * extent(every[:, :3, 3]):
                raise DataError("The two photos of distance= were taken from nearly one place. Name two far apart.")
            scale = self.distance[2] / apart
        plane = ground_plane(every)
        rotation = np.r_[plane, np.cross(*plane)[None]]
        return Similarity(scale, rotation, -scale * rotation @ every[0, :3, 3])

    def up(self, poses: np.ndarray) -> tuple[float, float, float] | None:
        """Which way is up, given poses (N, 4, 4) in the world frame. In the user's own frame, it must be an axis."""
        if self.is_geodetic or not self.positions:
            return (0.0, 0.0, 1.0)
        up = up_direction(poses)
        x, y, z = (np.round(up) + 0.0).tolist()
        return (x, y, z) if np.abs(up).max() > LEVEL_COSINE else None

    def map_error(self, poses: Mapping[str, np.ndarray], scene_size: float, camera_given: bool) -> MapError | None:
        """Of poses that are in the world frame already. Without positions, the map is its own frame."""
        names = [name for name in self.positions if name in poses]
        if not names:
            return None
        fitted = np.array([poses[name][:3, 3] for name in names])
        known = np.array([self.positions[name] for name in names])
        return error_left(fitted, known, self.accuracy, scene_size, camera_given)


def _read_positions(path: Path, frame_called: Callable[[str], str]) -> tuple[dict[str, list[float]], bool]:
    lines = read_lines(path, comments=True)
    for columns in (_METRES, _DEGREES):
        if header := Header.find(lines, [_IMAGE, *columns], lambda found: len(found) == 4):
            break
    else:
        raise DataError(f"{path} needs a header with the columns image,x,y,z or image,latitude,longitude,altitude.")
    axes = [names[0] for names in columns]
    rows = {}
    for line in header.rows(lines):
        cells = header.cells(line)
        name = frame_called(cells["image"])
        numbers = line.numbers([cells[axis].replace(",", ".") for axis in axes], axes)
        if name in rows or not np.isfinite(numbers).all():
            raise DataError(f"{line}: each photo needs one row, with a finite position.")
        if columns is _DEGREES and not (abs(numbers[0]) <= 90 and abs(numbers[1]) <= 360):
            raise DataError(f"{line}: latitude and longitude are decimal degrees, the latitude from -90 to 90.")
        rows[name] = numbers
    if len(rows) < 3:
        raise DataError(f"{path} places {len(rows)} photo(s), and three are needed. With two, use distance=.")
    positions = np.array(list(rows.values()))
    if columns is _DEGREES:
        logger.info("The map's x is east, y north and z up, in metres from the position of %s.", next(iter(rows)))
        positions = east_north_up(positions)
    elif look_like_degrees(positions):
        raise DataError(
            f"x and y in {path} look like GPS degrees. Name the columns latitude, longitude and altitude. If they are "
            "metres, move their origin near the photos."
        )
    _require_width(positions, f"The positions in {path}")
    return dict(zip(rows, positions.tolist(), strict=True)), columns is _DEGREES


def _require_width(positions: np.ndarray, what: str) -> None:
    length, width, _ = np.linalg.svd(positions - positions.mean(axis=0), compute_uv=False)
    if width <= LEAST_WIDTH * length:
        raise DataError(f"{what} lie on a line, which leaves the roll open. Add one to the side, or use distance=.")
