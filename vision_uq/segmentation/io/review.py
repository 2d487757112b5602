"""The review queue of `predict`: a table of every frame, and a page of the worst."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vision_uq.data.images import read_image
from vision_uq.drawing.colours import Colour
from vision_uq.report.page import Picture, Section, render_page
from vision_uq.runtime.files import write_csv, write_text
from vision_uq.segmentation.quality.calibration import QualityCalibration
from vision_uq.segmentation.quality.scoring import foreground

THUMBNAILS = "thumbnails"
SHOWN, _SIDE = 200, 256
_COLUMNS = ("name", "frame", "time_s", "expected_", "area_", "familiar")
# A caption names this many classes.
_NAMED = 2


def thumbnail(image: np.ndarray, labels: np.ndarray, classes: Sequence[str], colours: Sequence[Colour]) -> np.ndarray:
    """RGB uint8: the photo, small, with each class but the background tinted and outlined. Thin things stay visible."""
    size = tuple(max(1, round(side * _SIDE / max(labels.shape))) for side in labels.shape[::-1])
    small = cv2.resize(np.ascontiguousarray(image), size, interpolation=cv2.INTER_AREA)
    for index in foreground(classes):
        inside = cv2.resize((labels == index) * np.uint8(255), size, interpolation=cv2.INTER_AREA) > 32
        core = cv2.erode(inside.astype(np.uint8), np.ones((3, 3), np.uint8)).astype(bool)
        small[core] = 0.7 * small[core] + 0.3 * np.array(colours[index])
        # A white rim shows the outline on a photo of the class's own colour.
        small[cv2.dilate(core.astype(np.uint8), np.ones((5, 5), np.uint8)).astype(bool) & ~inside] = 255
        small[inside & ~core] = colours[index]
    return small


def write_review(
    rows: Iterable[dict[str, Any]],
    classes: Sequence[str],
    colours: Sequence[Colour],
    calibration: QualityCalibration,
    area_level: float | None,
    out: Path,
) -> None:
    """`review.csv` and `review.html` in `out`, from the rows of `frames.csv` and the thumbnails there."""
    queue = sorted(
        ({key: x for key, x in row.items() if key.startswith(_COLUMNS)} for row in rows),
        key=lambda row: row["expected_quality"],
    )
    write_csv(out / "review.csv", ({"rank": rank, **row} for rank, row in enumerate(queue, start=1)))
    names, pictures = [classes[index] for index in foreground(classes)], []
    for rank, row in enumerate(queue[:SHOWN], start=1):
        name = row["name"] if row["frame"] is None else f"{row['name']}/{row['frame']:06d}"
        path = out / THUMBNAILS / f"{name}.png"
        image = read_image(path) if path.is_file() else np.full((_SIDE // 2, _SIDE, 3), 230, np.uint8)
        pictures.append(Picture.of_photo(image, f"{rank}. {name}: {_verdict(row, names)}", small=True))
    facts = {
        "frames": f"{len(queue)}, all in review.csv" + (f"; the worst {SHOWN} are shown" if queue[SHOWN:] else ""),
        "calibration": f"{calibration.frames} frames, whose mean Dice was {calibration.mean_dice:.2f}",
    }
    text = (
        "Expected quality is the mean Dice that the classes present are expected to have, background aside. It is an "
        "estimate for photos like the calibration frames, so check the unfamiliar ones too. A blank frame has 0."
    )
    text += f" Areas are in pixels, with their {area_level:.0%} interval." if area_level else ""
    legend = {name: colours[classes.index(name)] for name in names}
    section = Section("Worst expected quality first", text, pictures=pictures, legend=legend)
    write_text(out / "review.html", render_page("Review queue", facts, [section]))


def _verdict(row: dict[str, Any], names: Sequence[str]) -> str:
    parts = [f"expected quality {row['expected_quality']:.2f}" + ("" if row.get("familiar", True) else ", unfamiliar")]
    found = sorted((name for name in names if row[f"area_of_{name}"]), key=lambda name: row[f"expected_dice_{name}"])
    for name in found[:_NAMED]:
        text = f"{name}: " + (f"Dice {row[f'expected_dice_{name}']:.2f}, " if len(names) > 1 else "")
        text += f"area {row[f'area_of_{name}']:,}"
        if f"area_low_{name}" in row:
            text += f" ({row[f'area_low_{name}']:,.0f} to {row[f'area_high_{name}']:,.0f})"
        parts.append(text)
    return "; ".join(parts if found else [*parts, "nothing found"])
