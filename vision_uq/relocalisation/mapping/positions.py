"""Where some photos were taken, from the user's table or from the photos' GPS tags."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vision_uq.data.exif import read_gps
from vision_uq.data.readers.tables import Header
from vision_uq.data.readers.text import Line, read_lines
from vision_uq.geometry.geodesy import east_north_up, look_like_degrees
from vision_uq.runtime.errors import ConfigError, DataError

logger = logging.getLogger(__name__)

LEAST_POSITIONS = 3
# Positions that stray from one line by less than this share of their extent leave the roll about it open.
LEAST_WIDTH = 0.02
# What each column of a table of positions may be called.
_IMAGE = ("image", "file", "filename", "sourcefile", "name", "path", "photo", "frame")
_METRES = [("x",), ("y",), ("z",)]
_DEGREES = [
    ("latitude", "lat", "gpslatitude", "latitudedeg"),
    ("longitude", "lon", "lng", "long", "gpslongitude", "longitudedeg"),
    ("altitude", "alt", "gpsaltitude", "elevation", "ele", "z"),
]
_ACCURACY = ("accuracy", "sigma", "std", "gpshpositioningerror")


@dataclass(frozen=True)
class Position:
    """x, y and z in metres, and the standard deviation of each, if that is stated."""

    point: tuple[float, ...]
    accuracy: float | None = None


@dataclass(frozen=True)
class KnownPositions:
    """The positions of some photos.

    Attributes:
        by_name: In the order in which they were given.
        is_geodetic: Whether they are east, north and up from the first.
        from_tags: Whether the photos' tags gave them, in which a user cannot correct a blunder.
    """

    by_name: Mapping[str, Position]
    is_geodetic: bool = False
    from_tags: bool = False

    @classmethod
    def read_table(cls, path: Path, frame_called: Callable[[str], str], accuracy: float | None) -> "KnownPositions":
        """`frame_called` finds the frame that a user's name means. `accuracy` is for the rows that state none."""
        lines = read_lines(path, comments=True)
        header, axes = _find_header(path, lines)
        is_geodetic = axes[0] == "latitude"
        rows: dict[str, Position] = {}
        for line in header.rows(lines):
            cells = header.cells(line)
            name = frame_called(cells["image"])
            position = _read_row(line, cells, axes)
            if name in rows or not np.isfinite(position.point).all():
                raise DataError(f"{line}: each photo needs one row, with a finite position.")
            if is_geodetic and not (abs(position.point[0]) <= 90 and abs(position.point[1]) <= 360):
                raise DataError(f"{line}: latitude and longitude are decimal degrees, the latitude from -90 to 90.")
            rows[name] = position
        if len(rows) < LEAST_POSITIONS:
            raise DataError(f"{path} places {len(rows)} photo(s), and three are needed. With two, use distance=.")
        if not is_geodetic and look_like_degrees(np.array([x.point for x in rows.values()])):
            raise DataError(
                f"x and y in {path} look like GPS degrees. Name the columns latitude, longitude and altitude. If they "
                "are metres, move their origin near the photos."
            )
        unstated = [name for name, position in rows.items() if position.accuracy is None]
        if accuracy and not unstated:
            raise ConfigError(f"Every row of {path} states its own accuracy. Leave accuracy= out.")
        if not accuracy and 0 < len(unstated) < len(rows):
            raise DataError(f"{path} states no accuracy for {unstated[0]}. Add it, or give accuracy= for such rows.")
        accuracies = [accuracy if x.accuracy is None else x.accuracy for x in rows.values()]
        return cls(_in_metres(rows, accuracies, is_geodetic, f"The positions in {path}"), is_geodetic)

    @classmethod
    def read_tags(cls, files: Mapping[str, Path], accuracy: float | None) -> "KnownPositions":
        """From those of the named photos that have a latitude, a longitude and an altitude."""
        fixes = {name: fix for name, path in files.items() if (fix := read_gps(path))}
        if len(fixes) < LEAST_POSITIONS:
            raise DataError(
                f"{len(fixes)} of the {len(files)} photos have a GPS position with an altitude in their tags, and "
                "three are needed. Give positions=FILE.csv or distance=."
            )
        rows = {name: Position((fix.latitude, fix.longitude, fix.altitude)) for name, fix in fixes.items()}
        worst = max((fix.accuracy for fix in fixes.values() if fix.accuracy), default=None)
        accuracies = [accuracy or fix.accuracy or worst for fix in fixes.values()]
        return cls(_in_metres(rows, accuracies, True, "The photos' GPS positions"), is_geodetic=True, from_tags=True)


def require_width(points: np.ndarray, what: str) -> None:
    """It is an error if points (N, 3) lie on a line. A wild one makes any set look so, and is for the fit to name."""
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    central = points[np.argsort(distances)[: max(LEAST_POSITIONS, 3 * len(points) // 4)]]
    spreads = (np.linalg.svd(own - own.mean(axis=0), compute_uv=False) for own in (points, central))
    if all(width <= LEAST_WIDTH * length for length, width, _ in spreads):
        raise DataError(f"{what} lie on a line, which leaves the roll open. Add one to the side, or use distance=.")


def _find_header(path: Path, lines: list[Line]) -> tuple[Header, list[str]]:
    """And the names of the three coordinates."""
    for columns in (_METRES, _DEGREES):
        axes = [names[0] for names in columns]
        if header := Header.find(lines, [_IMAGE, *columns, _ACCURACY], {"image", *axes}.issubset):
            return header, axes
    raise DataError(f"{path} needs a header with the columns image,x,y,z or image,latitude,longitude,altitude.")


def _read_row(line: Line, cells: Mapping[str, str], axes: list[str]) -> Position:
    columns = [*axes, "accuracy"] if cells.get("accuracy") else axes
    with_points = [re.sub(r"^([^.,]*),([^.,]*)$", r"\1.\2", cells[column]) for column in columns]  # decimal commas
    x, y, z, *accuracy = line.numbers(with_points, columns)
    if accuracy and not 0 <= accuracy[0] < np.inf:
        raise DataError(f"{line}: the accuracy is a standard deviation in metres, not {cells['accuracy']}.")
    return Position((x, y, z), *accuracy)


def _in_metres(
    rows: Mapping[str, Position], accuracies: list[float | None], is_geodetic: bool, what: str
) -> dict[str, Position]:
    points = np.array([position.point for position in rows.values()])
    if is_geodetic:
        logger.info("The map's x is east, y north and z up, in metres from the position of %s.", next(iter(rows)))
        points = east_north_up(points)
    require_width(points, what)
    return {name: Position(tuple(x), own) for name, x, own in zip(rows, points.tolist(), accuracies, strict=True)}
