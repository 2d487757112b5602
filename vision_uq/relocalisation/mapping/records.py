"""What goes into structure from motion and what comes out. COLMAP's process reads this, so it imports no torch."""

from dataclasses import dataclass

import numpy as np

from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.features.keypoints import Keypoints

# The fewest photos that count as a reconstruction.
LEAST_PHOTOS = 3
# COLMAP's process sends a pair (kind, content) for each step of its two phases, and last its result.
VERIFYING, PLACING, RESULT = "Verifying matches", "Placing photos", "result"


@dataclass(frozen=True, eq=False)
class UnposedPhoto:
    """A photo to be placed.

    Attributes:
        name: Unique within the reconstruction.
        keypoints: Its keypoints.
        camera: At the photo's full size. Photos that have equal cameras share one in the adjustment.
        exact: Whether the camera is known, and must not be adjusted.
        guessed: Whether nothing at all is known of the focal length.
    """

    name: str
    keypoints: Keypoints
    camera: Camera
    exact: bool = False
    guessed: bool = False


@dataclass(frozen=True)
class PosedCamera:
    """A camera-to-world pose, as the rows of (4, 4), and the photo's intrinsics."""

    pose: list[list[float]]
    camera: Camera


# Photos that are connected by matches, by name, in a frame and a scale of their own.
Piece = dict[str, PosedCamera]
# For pairs of photos, by their indices: the indices (M, 2) of the keypoints that match.
PairMatches = dict[tuple[int, int], np.ndarray]
