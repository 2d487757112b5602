"""The report's sections on inspection, and the verdict's findings on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vision_uq.report.page import Cell, Picture, Section, Table, new_plot
from vision_uq.report.verdict import Finding
from vision_uq.segmentation.inspection.rates import RATES, parts_needed
from vision_uq.segmentation.inspection.scoring import CONFIDENCE, InspectedFrame

Figures = Mapping[str, Any]
# The verdict goes by the decisions at this rate, or at the lowest above it that the calibration allows.
VERDICT_RATE = 0.1
# Under this AUROC, or with more than this share sent to review, the model saves a person little work.
LEAST_AUROC, MOST_REVIEW = 0.8, 0.5
MISSES_SHOWN = 12


def inspection_sections(
    figures: Figures,
    frames: Sequence[InspectedFrame],
    rows: Sequence[Mapping[str, Any]],
    misses: Sequence[Picture | None],
) -> list[Section]:
    """For each frame there is its row of `frames.csv`, and its picture if it has a defect with no object on it."""
    shown = sorted(((row["presence"], i) for i, row in enumerate(rows) if misses[i]))
    text = "No object lies on the defects that are outlined. The lowest presence comes first."
    if shown[MISSES_SHOWN:]:
        text += f" {MISSES_SHOWN} of {len(shown)} photos are shown."
    pictures = list(filter(None, (misses[index] for _, index in shown[:MISSES_SHOWN])))
    return [
        _decisions(figures, frames, rows),
        _objects(figures),
        *([Section("The missed defects", text, pictures=pictures)] if pictures else []),
    ]


def _decisions(figures: Figures, frames: Sequence[InspectedFrame], rows: Sequence[Mapping[str, Any]]) -> Section:
    parts = figures["calibration"]
    text = (
        f"On {figures['good_photos']} good and {figures['defective_photos']} defective photos. An escape is a "
        f"defective photo that passes, and a false reject a good one that fails. In brackets are {CONFIDENCE:.0%} "
        f"intervals, in which a part counts once. The calibration had {parts['good_parts']} good and "
        f"{parts['defective_parts']} defective parts, and rates that take more are left out."
    )
    columns = {"escapes": "escapes", "false_rejects": "false rejects", "review": "sent to review"}
    if any("hidden_classes_passed" in found for found in figures["decisions"]):
        columns["hidden_classes_passed"] = "photos with hidden classes that pass"
    lines = [[f"{found['asked']:.0%}", *(_share(found[key]) for key in columns)] for found in figures["decisions"]]
    tables = [Table(["both rates asked at", *columns.values()], lines)] if lines else []
    good, defective = (
        np.array([row["log_odds"] for row, x in zip(rows, frames, strict=True) if x.is_defective is kind])
        for kind in (False, True)
    )
    pictures = [_curve(figures, good, defective)] if len(good) and len(defective) else []
    return Section("Pass, fail or review", text, tables, pictures)


def _curve(figures: Figures, good: np.ndarray, defective: np.ndarray) -> Picture:
    """From the log odds of each kind of photo."""
    figure = new_plot(columns=2)
    trade, spread = figure.axes
    gates = np.r_[np.unique(np.r_[good, defective]), np.inf]
    escapes = np.searchsorted(np.sort(defective), gates) / len(defective)
    false_rejects = 1 - np.searchsorted(np.sort(good), gates) / len(good)
    trade.plot(false_rejects, escapes, label="one gate, and no review")
    for found, marker in zip(figures["decisions"], "osD^v", strict=False):
        label = f"asked at {found['asked']:.0%}, with {found['review']['share']:.0%} reviewed"
        trade.plot(found["false_rejects"]["share"], found["escapes"]["share"], marker, label=label)
    trade.set(xlabel="false rejects", ylabel="escapes")
    trade.legend()
    spread.hist([good, defective], bins=20, color=["tab:green", "tab:red"], label=["good", "defective"])
    spread.set(xlabel="log odds of a defect", ylabel="photos")
    spread.legend()
    caption = "Left: what fewer escapes cost in false rejects. Right: how far apart the two kinds of photo lie."
    return Picture.of_plot(figure, caption)


def _objects(figures: Figures) -> Section:
    def table(title: str, key: str) -> Table:
        lines: list[list[Cell]] = [[name, *counts.values()] for name, counts in figures[key].items()]
        return Table([title, "labelled defects", "found", "objects", "invented"], lines)

    shares = [
        ["defective photos with an object on a defect", _share(figures["defective_with_object"])],
        ["good photos with no object", _share(figures["good_without_object"])],
        ["defective photos with no object, in the queue's first quarter", _share(figures["unmarked_in_first_quarter"])],
    ]
    text = "A defect is found if an object of any class overlaps it. An object that overlaps no defect is invented."
    tables = [Table(["", "share"], shares), table("class", "objects_by_class"), table("pixels", "objects_by_size")]
    return Section("Defects as objects", text, tables)


def _share(found: Mapping[str, float]) -> str:
    return f"{found['share']:.1%} ({found['low']:.1%} to {found['high']:.1%})" if found["photos"] else "no photos"


def inspection_finding(figures: Figures) -> Finding:
    """From the figures as `metrics.json` holds them."""
    question = "Can it inspect parts?"
    if figures["auroc"] is None:
        return Finding(question, "That needs both good and defective photos.")
    answer = f"A defective photo has a higher presence than a good one in {figures['auroc']:.0%} of pairs (AUROC)."
    decisions = next((found for found in figures["decisions"] if found["asked"] >= VERDICT_RATE), None)
    if decisions:
        answer += (
            f" Asked for {decisions['asked']:.0%} of each, it has {decisions['escapes']['share']:.0%} of escapes and "
            f"{decisions['false_rejects']['share']:.0%} of false rejects, and sends "
            f"{decisions['review']['share']:.0%} of the photos to review."
        )
    if figures["auroc"] < LEAST_AUROC or (decisions and decisions["review"]["share"] > MOST_REVIEW):
        cure = "Train on more parts like these, both good and defective. experiment=inspection is the recipe for that."
        return Finding(question, f"No. {answer}", "bad", "it is no use as an inspector", cure)
    if not decisions:
        needed = parts_needed(max(RATES))
        return Finding(question, f"Not yet. {answer} Decisions take {needed} or more calibration parts of each kind.")
    if max(decisions[key]["low"] for key in ("escapes", "false_rejects")) > decisions["asked"]:
        cure = "Run vision-uq calibrate on good and defective parts like these, which the model has not used."
        return Finding(question, f"No. {answer}", "bad", "its decisions err more often than was asked", cure)
    return Finding(question, f"Yes. {answer}", "good")
