"""What mapping says of each frame: its pose, or why it has none."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from vision_uq.geometry.cameras import FISHEYE, PINHOLE
from vision_uq.relocalisation.features.registry import SIFT, LocalFeatures
from vision_uq.relocalisation.mapping.records import Piece
from vision_uq.runtime.files import write_csv, write_text

logger = logging.getLogger(__name__)

HOW_TO_FILM = (
    "Walk sideways rather than turning on the spot, move slowly, keep textured things in view, and let each view "
    "overlap the last by two thirds."
)
UNPLACED = "too few of its keypoints match those of the placed photos"
OTHER_PIECE = "it is in {}, which does not connect with the map"
_COEFFICIENTS = {PINHOLE: ("k1", "k2", "p1", "p2", "k3"), FISHEYE: ("k1", "k2", "k3", "k4")}


def piece_folder(row: int) -> str:
    """Where a map keeps this one of its other pieces. They are numbered from 2, since the map itself is the first."""
    return f"pieces/{row + 2}"


def features_advice(features: LocalFeatures) -> str:
    """For frames that do not connect."""
    is_sift = features.names[0] == SIFT
    return "If the light changes, or the frames are far apart, map with features=aliked." if is_sift else ""


def write_poses(path: Path, piece: Piece, units: str) -> None:
    """In the format that `open_dataset` reads, with all photos in the training split."""
    rows = []
    for name, placed in piece.items():
        pose = np.array(placed.pose)
        camera = placed.camera
        numbers = [*pose[:3, 3].tolist(), *np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1).tolist()]
        rows.append(
            # A name that begins like a formula would be marked as text, and then name no file.
            {"image": name if name[0] not in "=+-@" else f"./{name}"}
            | dict(zip(("x", "y", "z", "qw", "qx", "qy", "qz"), numbers, strict=True))
            | {key: getattr(camera, key) for key in ("fx", "fy", "cx", "cy", "width", "height")}
            | dict.fromkeys(_COEFFICIENTS[PINHOLE], 0.0)
            | {"split": "train", "units": units, "k4": 0.0, "camera_model": camera.model}
            | dict(zip(_COEFFICIENTS[camera.model], camera.distortion, strict=False))
        )
    write_csv(path, rows)


def explain_left_out(chosen: Mapping[str, str], pieces: Sequence[Piece]) -> dict[str, str]:
    """Why each frame that is not in the first piece is left out. `chosen` is from `Capture.choose_frames`."""
    others = {name: OTHER_PIECE.format(piece_folder(row)) for row, piece in enumerate(pieces[1:]) for name in piece}
    reasons = {
        name: reason or others.get(name, UNPLACED)
        for name, reason in chosen.items()
        if not (pieces and name in pieces[0])
    }
    kept = sum(not reason for reason in chosen.values())
    logger.info(
        "Of %d frames, %d were chosen, and %d of those are placed.", len(chosen), kept, len(chosen) - len(reasons)
    )
    for reason, count in Counter(reasons.values()).most_common():
        logger.info("  %d left out, such as %s: %s.", count, next(x for x in reasons if reasons[x] == reason), reason)
    return reasons


def write_left_out(path: Path, reasons: Mapping[str, str]) -> None:
    if reasons:
        write_csv(path, ({"image": name, "reason": reason} for name, reason in reasons.items()))
    else:
        write_text(path, "image,reason\n")
