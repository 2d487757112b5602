"""What goes into structure from motion and what comes out. COLMAP's process reads this, so it imports no torch."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from vision_uq.geometry.cameras import Camera
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.features.keypoints import Keypoints

# The fewest photos that count as a reconstruction.
LEAST_PHOTOS = 3
# Two photos of one wall fit two motions, and a model that began with the wrong one can take in more photos before it
# fails. So a capture of up to this many photos is placed from several starts, and the best fit is kept.
FEW_PHOTOS = 20
# COLMAP's process sends a pair (kind, content) for each step of its phases, and last its result.
VERIFYING = "Verifying matches"
PLACING = "Placing photos"
MENDING = "Placing them again, without the matches that folded the map"
RESULT = "result"


@dataclass(frozen=True, eq=False)
class UnposedPhoto:
    """A photo to be placed.

    Attributes:
        name: Unique within the reconstruction.
        keypoints: Its keypoints.
        camera: At the photo's full size. Photos that have equal cameras share one in the adjustment.
        exact: Whether the camera is known, and must not be adjusted.
        guessed: Whether nothing at all is known of the focal length.
        keypoints_sought: How many keypoints the extractor was asked for. It is 0 for a view of a map.
    """

    name: str
    keypoints: Keypoints
    camera: Camera
    exact: bool = False
    guessed: bool = False
    keypoints_sought: int = 0


@dataclass(frozen=True)
class PosedCamera:
    """A photo that has been placed.

    Attributes:
        pose: Camera-to-world, as the rows of (4, 4).
        camera: At the photo's full size.
        errors: Draws (K, 6) of the pose's error, ordered as its covariance. A piece's photos share each draw.
        points: How many of the reconstruction's points it sees.
        lookalike: The name of a photo that matched it, and was found to show another place.
    """

    pose: list[list[float]]
    camera: Camera
    errors: list[list[float]] = field(default_factory=list)
    points: int = 0
    lookalike: str = ""


# Photos that are connected by matches, by name, in a frame and a scale of their own.
Piece = dict[str, PosedCamera]
# For pairs of photos, by their indices: the indices (M, 2) of the keypoints that match.
PairMatches = dict[tuple[int, int], np.ndarray]


@dataclass(frozen=True, eq=False)
class Job:
    """What COLMAP's process is given. `known` holds camera-to-world poses (4, 4) by the index of their photo."""

    photos: list[UnposedPhoto]
    matches: PairMatches
    seed: int
    known: dict[int, np.ndarray]
    scratch: Path


def poses_of(piece: Piece) -> np.ndarray:
    """Camera-to-world, (N, 4, 4)."""
    return np.array([placed.pose for placed in piece.values()])


def errors_of(piece: Piece) -> np.ndarray:
    """The draws of all poses' errors, (K, N, 6)."""
    return np.stack([placed.errors for placed in piece.values()], axis=1)


def covariances_of(piece: Piece) -> np.ndarray:
    """Of each pose's errors, (N, 6, 6)."""
    errors = errors_of(piece)
    return np.einsum("kni,knj->nij", errors, errors) / len(errors)


def moved(piece: Piece, similarity: Similarity) -> Piece:
    """The piece in another frame."""
    to_new_axes = np.kron(np.diag([similarity.scale, 1]), similarity.rotation)
    return {
        name: replace(
            placed,
            pose=similarity.poses(np.array(placed.pose)).tolist(),
            errors=(np.reshape(placed.errors, (-1, 6)) @ to_new_axes.T).tolist(),
        )
        for name, placed in piece.items()
    }
