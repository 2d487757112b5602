"""The review queue of `predict`: a table of every frame, and a page of the first."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vision_uq.data.images import read_image
from vision_uq.drawing.colours import Colour
from vision_uq.report.page import Picture, Section, render_page
from vision_uq.report.verdict import Finding, Verdict
from vision_uq.runtime.files import write_csv, write_text
from vision_uq.segmentation.inspection.inspector import Inspector
from vision_uq.segmentation.inspection.queue import risk_of, urgency
from vision_uq.segmentation.inspection.rates import USUAL_RATE
from vision_uq.segmentation.quality.calibration import QualityCalibration
from vision_uq.segmentation.quality.scoring import foreground

Row = Mapping[str, Any]
THUMBNAILS = "thumbnails"
SHOWN, _SIDE = 200, 256
# review.csv has the columns of frames.csv that start with these.
_COLUMNS = (
    "name", "frame", "time_s", "decision", "presence", "objects", "expected_", "area_", "familiar",
    "within_calibration", "drifted",
)  # fmt: skip
_RING_COLOUR = (255, 220, 0)
# A caption names this many classes.
_NAMED = 2


@dataclass(frozen=True)
class Order:
    """One way to order the queue, by a `key` of each row. `cells` adds to a row, and `caption` describes its frame."""

    title: str
    text: str
    facts: dict[str, str]
    key: Callable[[Row], Any]
    caption: Callable[[Row], str]
    cells: Callable[[Row], Row] = lambda _: {}


def thumbnail(
    image: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    colours: Sequence[Colour],
    anomaly: np.ndarray | None = None,
) -> np.ndarray:
    """RGB uint8: the photo, small, with each class but the background tinted and outlined. Thin things stay visible.

    With an `anomaly` map (H, W), a ring shows its highest place.
    """
    size = tuple(max(1, round(side * _SIDE / max(labels.shape))) for side in labels.shape[::-1])
    small = cv2.resize(np.ascontiguousarray(image), size, interpolation=cv2.INTER_AREA)
    for index in foreground(classes):
        inside = cv2.resize((labels == index) * np.uint8(255), size, interpolation=cv2.INTER_AREA) > 0
        core = cv2.erode(inside.astype(np.uint8), np.ones((3, 3), np.uint8)).astype(bool)
        small[core] = 0.7 * small[core] + 0.3 * np.array(colours[index])
        # A white rim shows the outline on a photo of the class's own colour.
        small[cv2.dilate(core.astype(np.uint8), np.ones((5, 5), np.uint8)).astype(bool) & ~inside] = 255
        small[inside & ~core] = colours[index]
    if anomaly is not None:
        row, column = np.multiply(np.unravel_index(anomaly.argmax(), anomaly.shape), _SIDE / max(labels.shape))
        cv2.circle(small, (round(column), round(row)), _SIDE // 12, _RING_COLOUR, 2, cv2.LINE_AA)
    return small


def write_review(
    rows: Iterable[Row], order: Order, classes: Sequence[str], colours: Sequence[Colour], out: Path
) -> None:
    """`review.csv` and `review.html` in `out`, from the rows of `frames.csv` and the thumbnails there."""
    rows = list(rows)
    drifted = next((row for row in rows if row.get("drifted")), None)
    queue = [{key: x for key, x in row.items() if key.startswith(_COLUMNS)} for row in sorted(rows, key=order.key)]
    write_csv(out / "review.csv", ({"rank": i, **row, **order.cells(row)} for i, row in enumerate(queue, start=1)))
    pictures = []
    for rank, row in enumerate(queue[:SHOWN], start=1):
        path = out / THUMBNAILS / f"{_name(row)}.png"
        image = read_image(path) if path.is_file() else np.full((_SIDE // 2, _SIDE, 3), 230, np.uint8)
        caption = "; ".join([order.caption(row), *_cautions(row)])
        pictures.append(Picture.of_photo(image, f"{rank}. {_name(row)}: {caption}", small=True))
    frames = f"{len(queue)}, all in review.csv" + (f"; the first {SHOWN} are shown" if queue[SHOWN:] else "")
    legend = {classes[index]: colours[index] for index in foreground(classes)}
    section = Section(order.title, order.text, pictures=pictures, legend=legend)
    alarm = _drift_alarm(drifted) if drifted else None
    write_text(out / "review.html", render_page("Review queue", {"frames": frames, **order.facts}, [section], alarm))


def by_expected_quality(calibration: QualityCalibration, area_level: float | None, classes: Sequence[str]) -> Order:
    text = (
        "Expected quality is the mean Dice that the classes present are expected to have, background aside. It is an "
        "estimate, and it is 0 for a frame outside the calibration, such as a blank one."
    )
    text += f" Areas are in pixels, with their {area_level:.0%} interval." if area_level else ""
    return Order(
        title="Worst expected quality first",
        text=text,
        facts={"calibration": f"{calibration.frames} frames, whose mean Dice was {calibration.mean_dice:.2f}"},
        key=itemgetter("expected_quality"),
        caption=partial(_quality_caption, names=[classes[index] for index in foreground(classes)]),
    )


def by_risk_of_error(inspector: Inspector, rows: Sequence[Row]) -> Order:
    text = (
        "First come the photos that need a person: those sent to review, and those that do not pass although no defect "
        "was marked. A yellow ring on those shows the place least like the good parts. Then come the others. In each "
        "part of the queue, the decision that is likeliest to be wrong comes first."
    )
    decisions = (
        f"There are no decisions, since the usual rates of {USUAL_RATE} take more parts. "
        + inspector.calibration.summary()
    )
    if gates := inspector.gates:
        counts = Counter(row["decision"] for row in rows)
        decisions = (
            f"{counts['pass']} pass, {counts['fail']} fail and {counts['review']} to review, at "
            f"escapes={gates.escapes:g} and false_rejects={gates.false_rejects:g}."
        )
    return Order(
        title="Riskiest decision first",
        text=text,
        facts={"decisions": decisions},
        key=urgency,
        caption=partial(_decision_caption, names=[inspector.classes[i] for i in foreground(inspector.classes)]),
        cells=lambda row: {"risk": risk_of(row)},
    )


def _name(row: Row) -> str:
    return row["name"] if row["frame"] is None else f"{row['name']}/{row['frame']:06d}"


def _drift_alarm(first: Row) -> Verdict:
    findings = [
        Finding("From where?", f"The alarm came at {_name(first)}. The column drifted marks the frames from there on."),
        Finding("What next?", "Check the camera and the light. If the change is meant, calibrate on new frames."),
    ]
    return Verdict("Drift alarm: these photos have become unlike the training data.", "bad", findings)


def _cautions(row: Row) -> list[str]:
    applies = {
        "outside the calibration": not row["within_calibration"],
        "unfamiliar": not row.get("familiar", True),
        "after the drift alarm": row.get("drifted", False),
    }
    return [caution for caution, is_true in applies.items() if is_true]


def _decision_caption(row: Row, names: Sequence[str]) -> str:
    parts = [row["decision"].upper()] if "decision" in row else []
    parts.append(f"presence {row['presence']:.2f}")
    marked = sorted((name for name in names if row[f"area_of_{name}"]), key=lambda name: -row[f"presence_{name}"])
    parts.append(f"{row['objects']} object(s), most likely {marked[0]}" if row["objects"] else "no likely object")
    return ", ".join(parts)


def _quality_caption(row: Row, names: Sequence[str]) -> str:
    parts = [f"expected quality {row['expected_quality']:.2f}"]
    found = sorted((name for name in names if row[f"area_of_{name}"]), key=lambda name: row[f"expected_dice_{name}"])
    for name in found[:_NAMED]:
        text = f"{name}: " + (f"Dice {row[f'expected_dice_{name}']:.2f}, " if len(names) > 1 else "")
        text += f"area {row[f'area_of_{name}']:,}"
        if f"area_low_{name}" in row:
            text += f" ({row[f'area_low_{name}']:,.0f} to {row[f'area_high_{name}']:,.0f})"
        parts.append(text)
    return "; ".join(parts if found else [*parts, "nothing found"])
