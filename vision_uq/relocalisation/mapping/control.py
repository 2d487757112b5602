"""A scale and a world frame for a reconstruction, from what the user has measured, and the error that they leave."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from vision_uq.data.readers.poses import UNSCALED
from vision_uq.geometry.ground import DIRECTIONS, ground_plane
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.mapping.anchoring import extent
from vision_uq.relocalisation.mapping.odometry import fit_odometry
from vision_uq.relocalisation.mapping.positions import LEAST_WIDTH
from vision_uq.relocalisation.mapping.records import Piece, covariances_of, errors_of, moved, poses_of
from vision_uq.relocalisation.uncertainty.map_error import SIMILARITY_SIZE, MapError, similarity_derivatives
from vision_uq.runtime.errors import ConfigError, DataError

METRES = "metres"
Z_UP = DIRECTIONS["z"]
# A distance of unstated accuracy is taken to err by this many metres, or by this share of itself if that is less.
DISTANCE_STD = 0.02
# In a frame of the map's own choosing, a turn of one radian counts as a shift by this share of the path's extent.
_TURN_LENGTH = 0.1


@dataclass(frozen=True, eq=False)
class AnchoredPiece:
    """A piece in its world frame. Its errors are now those of the bending alone.

    Attributes:
        piece: The photos.
        units: Of every length.
        frame: How the frame and the scale were set, in a sentence or two.
        up: The direction that points up, if that is known.
        centre: (3,), as in `MapError`.
        similarity_covariance: (7, 7), likewise.
        known: The known positions (3,) that it was fitted to, by name.
    """

    piece: Piece
    units: str
    frame: str
    up: tuple[float, float, float] | None
    centre: np.ndarray
    similarity_covariance: np.ndarray
    known: Mapping[str, np.ndarray] = field(default_factory=dict)

    def map_error(self, reach: float) -> MapError:
        whole = MapError.of_whole(self.centre, self.similarity_covariance, reach)
        return whole.with_views(poses_of(self.piece), covariances_of(self.piece))


class Control(Protocol):
    """What sets a map's frame. Its `repr` tells it from any other."""

    @property
    def names(self) -> Sequence[str]:
        """The frames that must be kept for it."""

    def anchor(self, piece: Piece) -> AnchoredPiece:
        """Move the piece into the world frame. It is a `DataError` if the photos contradict the measurements."""


@dataclass(frozen=True)
class NoControl:
    """The first camera is the origin, z is up, and the scale is arbitrary."""

    names: Sequence[str] = ()

    def anchor(self, piece: Piece) -> AnchoredPiece:
        piece = about_best_fit(moved(piece, _levelled(piece, scale=1.0)))
        frame = f"The scale is arbitrary. The origin is where {next(iter(piece))} was taken, and z is up."
        return AnchoredPiece(piece, UNSCALED, frame, Z_UP, np.zeros(3), _of_scale(0.0))


@dataclass(frozen=True)
class DistanceControl:
    """As `NoControl`, but the two named photos lie so many `metres` apart, with a standard deviation `accuracy`."""

    names: Sequence[str]
    metres: float
    accuracy: float

    @classmethod
    def parse(
        cls, distance: Sequence[str], frame_called: Callable[[str], str], accuracy: float | None
    ) -> "DistanceControl":
        """From the setting `distance`. `frame_called` finds the frame that a user's name means."""
        try:
            first, second, metres = distance
            length = float(metres)
        except ValueError:
            length = np.nan
        if not 0 < length < np.inf or frame_called(first) == frame_called(second):
            raise ConfigError("distance names two different photos and the metres between them: [a.jpg,b.jpg,1.5].")
        return cls((frame_called(first), frame_called(second)), length, accuracy or DISTANCE_STD * min(1, length))

    def anchor(self, piece: Piece) -> AnchoredPiece:
        require_placed(self.names, piece, least=2)
        rows = [list(piece).index(name) for name in self.names]
        centres = poses_of(piece)[:, :3, 3]
        line = np.subtract(*centres[rows])
        apart = float(np.linalg.norm(line))
        if apart < LEAST_WIDTH * extent(centres):
            raise DataError("The two photos of distance= were taken from nearly one place. Name two far apart.")
        piece = about_best_fit(piece)
        stretches = np.subtract(*errors_of(piece)[:, rows, :3].swapaxes(0, 1)) @ line / apart**2
        scale_std = float(np.sqrt((self.accuracy / self.metres) ** 2 + np.square(stretches).mean()))
        frame = (
            f"{self.names[0]} and {self.names[1]} lie {self.metres:g} m apart, which gives the scale to "
            f"{scale_std:.1%}. The origin is where {next(iter(piece))} was taken, and z is up."
        )
        piece = moved(piece, _levelled(piece, self.metres / apart))
        return AnchoredPiece(piece, METRES, frame, Z_UP, np.zeros(3), _of_scale(scale_std))


@dataclass(frozen=True)
class OdometryControl:
    """The cameras' poses by a robot's odometry, as the rows of (4, 4), by name and in the order of capture."""

    in_odom: Mapping[str, list[list[float]]]
    names: Sequence[str] = ()

    def anchor(self, piece: Piece) -> AnchoredPiece:
        covered = {name: piece[name] for name in self.in_odom if name in piece}
        in_odom = np.reshape([self.in_odom[name] for name in covered], (-1, 4, 4))
        similarity, scale_std = fit_odometry(poses_of(covered).reshape(-1, 4, 4), in_odom)
        frame = (
            f"The frame is the odometry's at {next(iter(covered))}, with z up. It gives the scale to {scale_std:.1%}."
        )
        piece = about_best_fit(moved(piece, similarity))
        return AnchoredPiece(piece, METRES, frame, Z_UP, in_odom[0, :3, 3], _of_scale(scale_std))


def require_placed(names: Sequence[str], piece: Piece, least: int) -> None:
    lost = [name for name in names if name not in piece]
    if len(names) - len(lost) < least:
        first, *_, last = piece
        raise DataError(
            f"{lost[0]} could not be placed in the map, so it sets no scale. Name another photo: {len(piece)} were "
            f"placed, from {first} to {last}."
        )


def _levelled(piece: Piece, scale: float) -> Similarity:
    """Into the frame that has the first camera at its origin, and z up."""
    poses = poses_of(piece)
    plane = ground_plane(poses)
    rotation = np.r_[plane, np.cross(*plane)[None]]
    return Similarity(scale, rotation, -scale * rotation @ poses[0, :3, 3])


def _of_scale(std: float) -> np.ndarray:
    """The covariance (7, 7) of a similarity of which only the logarithm of the scale is unsure."""
    return np.diag([0.0] * (SIMILARITY_SIZE - 1) + [std**2])


def about_best_fit(piece: Piece) -> Piece:
    """With its errors taken against the world as that fits all of its poses best."""
    turn_length = _TURN_LENGTH * extent(poses_of(piece)[:, :3, 3])
    return after_fit(piece, np.tile(np.repeat([1.0, turn_length**2], 3), (len(piece), 1)))


def after_fit(piece: Piece, weights: np.ndarray) -> Piece:
    """With the errors that are left once a similarity is fitted to its poses' coordinates, with weights (N, 6)."""
    centres = poses_of(piece)[:, :3, 3]
    by_similarity = similarity_derivatives(centres - centres.mean(axis=0)).reshape(-1, SIMILARITY_SIZE)
    errors = errors_of(piece).reshape(-1, weights.size)
    roots = np.sqrt(weights).reshape(-1, 1)
    fitted = by_similarity @ np.linalg.lstsq(roots * by_similarity, roots * errors.T, rcond=None)[0]
    left = (errors - fitted.T).reshape(len(errors), -1, 6)
    return {name: replace(x, errors=left[:, row].tolist()) for row, (name, x) in enumerate(piece.items())}
