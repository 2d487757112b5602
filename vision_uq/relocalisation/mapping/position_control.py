"""The world frame of known positions, and the refusal of those that the photos contradict."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vision_uq.geometry.ground import DIRECTIONS, up_direction
from vision_uq.relocalisation.mapping.anchoring import PositionFit, robust_extent
from vision_uq.relocalisation.mapping.control import (
    METRES,
    AnchoredPiece,
    about_best_fit,
    after_fit,
    require_placed,
)
from vision_uq.relocalisation.mapping.positions import LEAST_POSITIONS, KnownPositions, require_width
from vision_uq.relocalisation.mapping.records import Piece, errors_of, moved, poses_of
from vision_uq.relocalisation.vertical import LOOKING_DOWN
from vision_uq.runtime.errors import ConfigError, DataError, warn

logger = logging.getLogger(__name__)

# An axis of the user's frame is taken to be vertical if it is within 15 degrees of the cameras' own up.
LEVEL_COSINE = np.cos(np.radians(15))
# Positions are too rough for the place if they leave its turn in radians, or its scale, less sure than this.
MOST_TURN_STD = 0.4
# Photos are upside down if their mean downward direction has at least this cosine with up.
UPSIDE_DOWN = 0.5
# A message names at most this many wrong positions.
MOST_NAMED = 3


@dataclass(frozen=True)
class PositionControl:
    """The frame is that of the known positions. `up` names its axis that points up, if the user has stated it."""

    positions: KnownPositions
    up: str | None = None

    def __post_init__(self) -> None:
        if self.up and self.positions.is_geodetic:
            raise ConfigError("GPS positions always give a map whose z points up. Leave up= out.")

    @property
    def names(self) -> Sequence[str]:
        """Where every photo has a position, none needs to be kept for it."""
        return () if self.positions.from_tags else list(self.positions.by_name)

    def anchor(self, piece: Piece) -> AnchoredPiece:
        require_placed(list(self.positions.by_name), piece, LEAST_POSITIONS)
        if lost := [name for name in self.names if name not in piece]:
            warn(f"{len(lost)} photo(s) with a known position could not be placed, such as {lost[0]}.")
        names = self._sound_names([name for name in self.positions.by_name if name in piece], piece)
        fit = self._fit(names, piece)
        # The misses also hold the reconstruction's own error, which is thus counted twice. Without that margin, the
        # rotation radii of a self-calibrated video were too narrow.
        centre, covariance = fit.similarity_covariance()
        if np.linalg.eigvalsh(covariance[3:, 3:]).max() > MOST_TURN_STD**2:
            raise DataError(
                "The positions are too rough for a place of this size, or too nearly on a line, to tell how the map "
                "lies. Give more exact ones that lie farther apart, or use distance=."
            )
        self._check_way_up(fit, poses_of(piece))
        similarity = fit.similarity()
        by_name = dict(zip(names, fit.robust_weights(), strict=True))
        weights = np.array([[by_name.get(name, 0.0)] * 3 + [0.0] * 3 for name in piece])
        anchored = after_fit(moved(piece, similarity), weights)
        up = self._up(poses_of(anchored))
        frame = f"It meets {len(names)} known positions to within {fit.misses(similarity).max():.3f} m. "
        frame += self._describe_axes(up)
        known = dict(zip(names, fit.known, strict=True))
        return AnchoredPiece(anchored, METRES, frame, up, centre, covariance, known)

    def _fit(self, names: list[str], piece: Piece) -> PositionFit:
        found = poses_of({name: piece[name] for name in names})[:, :3, 3]
        known = np.array([self.positions.by_name[name].point for name in names])
        require_width(known, "The known positions of the placed photos")
        accuracies = [self.positions.by_name[name].accuracy for name in names]
        if None in accuracies:
            return PositionFit(found, known)
        # However exact a position is, the reconstruction cannot meet it more closely than its own error allows.
        metres_per_unit = robust_extent(known) / robust_extent(found)
        own_std = metres_per_unit * np.median(errors_of(about_best_fit(piece))[..., :3].std(axis=0))
        return PositionFit(found, known, np.hypot(np.array(accuracies), own_std))

    def _sound_names(self, names: list[str], piece: Piece) -> list[str]:
        """Those whose positions agree with the photos. A blunder in a table is an error, since it can be corrected."""
        fit = self._fit(names, piece)
        if fit.is_mirrored():
            raise DataError(f"The positions are a mirror image of the places where the photos were taken. {self._swap}")
        blunders = fit.blunders()
        rest = fit.without(blunders)
        if rest.is_too_rough():
            worst = fit.worst()
            raise DataError(
                f"The positions contradict the photos, and {names[worst]} most: it is missed by "
                f"{fit.misses(fit.similarity())[worst]:.2f} m. Check their rows, units and axes. If they are all that "
                "rough, state it in metres with accuracy=."
            )
        misses = fit.misses(rest.similarity())
        culprits = ", ".join(f"{names[row]} is missed by {misses[row]:.2f} m" for row in blunders[:MOST_NAMED])
        if len(blunders) > MOST_NAMED:
            culprits += f" and {len(blunders) - MOST_NAMED} more"
        if blunders and not self.positions.from_tags:
            raise DataError(
                f"The positions contradict the photos: {culprits}, and the others by at most "
                f"{np.delete(misses, blunders).max():.2f} m. Correct or remove what is named."
            )
        if blunders:
            logger.info("Some GPS positions contradict the photos, and are not used: %s.", culprits)
        return [name for row, name in enumerate(names) if row not in blunders]

    def _check_way_up(self, fit: PositionFit, poses: np.ndarray) -> None:
        """Positions in one plane cannot show that they are mirrored, since the map fits them when it is turned over.

        So only the cameras' `poses` (N, 4, 4), in the reconstruction's frame, can tell, and only if it is known which
        way is up. Many frames have z down or ahead, so z is no more than a guess.
        """
        axis = self.up or "z"
        up = np.array(DIRECTIONS[axis])
        level_axis = np.abs(np.roll(up, 1))
        mirrored = replace(fit, known=fit.known * (1 - 2 * level_axis))

        def is_upside_down(candidate: PositionFit) -> bool:
            _, downwards, ahead = up @ candidate.similarity().rotation @ poses[:, :3, :3].mean(axis=0)
            # A drone's camera that is turned over looks at the sky. Indoors, one may really look at the ceiling.
            return downwards > UPSIDE_DOWN or (ahead > LOOKING_DOWN and self.positions.is_geodetic)

        if not is_upside_down(fit) or is_upside_down(mirrored) or mirrored.is_mirrored():
            return
        finding = f"With {axis} up, the positions turn the map upside down."
        if self.up or self.positions.is_geodetic:
            raise DataError(f"{finding} {self._swap} Or the photos are not upright.")
        warn(f"{finding} That is right if z points down in your frame, which up=-z confirms. Otherwise {self._swap}")

    def _up(self, poses: np.ndarray) -> tuple[float, float, float] | None:
        """The axis that is stated, or else the one that the cameras were held by."""
        if self.up or self.positions.is_geodetic:
            return DIRECTIONS[self.up or "z"]
        if poses[:, 2, 2].mean() < -LOOKING_DOWN:  # a drone's camera says nothing by how it is held
            return None
        held_up = up_direction(poses)
        return next((axis for axis in DIRECTIONS.values() if held_up @ axis > LEVEL_COSINE), None)

    def _describe_axes(self, up: tuple[float, float, float] | None) -> str:
        if self.positions.is_geodetic:
            return f"x is east, y north and z up, from the position of {next(iter(self.positions.by_name))}."
        if up is None:
            return "The frame is theirs."
        axis = next(name for name, direction in DIRECTIONS.items() if direction == up)
        return f"The frame is theirs, with {axis} up."

    @property
    def _swap(self) -> str:
        if self.positions.is_geodetic:
            return "Latitude and longitude may be swapped, or one of them may have lost its sign."
        return "x and y are swapped, or one axis points the other way. The frame must be right-handed."
