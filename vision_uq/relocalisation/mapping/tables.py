"""What mapping says of each frame: its pose, or why it has none."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.relocalisation.mapping.structure import Piece
from vision_uq.runtime.files import write_csv, write_text

logger = logging.getLogger(__name__)

HOW_TO_FILM = (
    "Walk sideways rather than turning on the spot, move slowly, keep textured things in view, and let each view "
    "overlap the last by two thirds."
)
UNPLACED = "too few of its keypoints match those of the placed photos"
OTHER_PIECE = "it is in a smaller piece, which does not connect with the map"


def write_poses(path: Path, piece: Piece, units: str) -> None:
    """In the format that `open_dataset` reads, with all photos in the training split."""
    rows = []
    for name, placed in piece.items():
        pose, camera = np.array(placed.pose), placed.camera
        numbers = [*pose[:3, 3].tolist(), *np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1).tolist()]
        rows.append(
            # A name that begins like a formula would be marked as text, and then name no file.
            {"image": name if name[0] not in "=+-@" else f"./{name}"}
            | dict(zip(("x", "y", "z", "qw", "qx", "qy", "qz"), numbers, strict=True))
            | {key: getattr(camera, key) for key in ("fx", "fy", "cx", "cy", "width", "height")}
            | dict(zip(("k1", "k2", "p1", "p2", "k3"), (*camera.distortion, *[0.0] * 5), strict=False))
            | {"split": "train", "units": units}
        )
    write_csv(path, rows)


def report_left_out(path: Path, chosen: Mapping[str, str], pieces: Sequence[Piece]) -> None:
    """`chosen` is what `Capture.keep_frames` returned, and the first of the `pieces` is the map."""
    others = {name for piece in pieces[1:] for name in piece}
    reasons = {
        name: reason or (OTHER_PIECE if name in others else UNPLACED)
        for name, reason in chosen.items()
        if not (pieces and name in pieces[0])
    }
    if reasons:
        write_csv(path, ({"image": name, "reason": reason} for name, reason in reasons.items()))
    else:
        write_text(path, "image,reason\n")
    logger.info("%d of %d frames are placed. %s lists the others.", len(chosen) - len(reasons), len(chosen), path)
    for reason, count in Counter(reasons.values()).most_common():
        logger.info("  %d left out: %s.", count, reason)
