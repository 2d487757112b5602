"""The report's sections on whole masks: the review queue, areas and recall."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from vision_uq.report.page import Cell, Picture, Section, Table, new_plot
from vision_uq.segmentation.calibration.levels import USUAL_LEVEL
from vision_uq.segmentation.evaluation.quality import SENT, WORST

Metrics = Mapping[str, Any]


def quality_sections(metrics: Metrics, rows: Sequence[Mapping[str, Any]]) -> list[Section]:
    """`rows` are those of `frames.csv`."""
    title, ways = "Which images should a person check?", {"sampled": metrics, "single pass": metrics["single_pass"]}
    if "quality" not in metrics:
        return [Section(title, "The model holds no calibration for expected Dice. vision-uq calibrate adds one.")]
    own, keys = metrics["quality"], ("spearman", "mean_error", "caught")
    figures: list[list[Cell]] = [
        *([f"expected quality, {way}", *(x["quality"][key] for key in keys)] for way, x in ways.items()),
        ["score", own["by_score"]["spearman"], math.nan, own["by_score"]["caught"]],
        ["the calibration frames' mean, in random order", math.nan, own["mean_error_of_a_constant"], SENT],
    ]
    header = ["", "Spearman with Dice", "mean error", f"of the worst {WORST:.0%}, in the first {SENT:.0%}"]
    text = (
        "An image's Dice is the mean over the classes in its truth or its prediction, background aside. An image that "
        "is rightly empty counts as 1 in this section, and is left out of the mean Dice."
    )
    return [Section(title, text, [Table(header, figures)], [_review(ways, rows)]), *_measurements(ways)]


def _review(ways: Mapping[str, Metrics], rows: Sequence[Mapping[str, Any]]) -> Picture:
    figure, review = new_plot(columns=2), ways["sampled"]["quality"]["review"]
    left, forecast = figure.axes
    for (way, found), style in zip(ways.items(), ("-", "--"), strict=True):
        left.plot(review["reviewed"], found["quality"]["review"]["dice_left"], style, label=way)
    left.plot(review["reviewed"], review["random"], color="grey", label="random order")
    left.plot(review["reviewed"], review["oracle"], "k:", label="oracle")
    left.set(xlabel="share of images sent for review", ylabel="mean Dice of those left")
    left.legend()
    forecast.scatter([row["expected_quality"] for row in rows], [row["dice"] for row in rows], s=12, alpha=0.7)
    forecast.plot([0, 1], [0, 1], "k:")
    forecast.set(xlabel="expected quality", ylabel="real Dice")
    return Picture.of_plot(
        figure,
        "Left: the worst expected quality is reviewed first. The oracle and the random order are of the sampled "
        "masks. Right: each dot is an image.",
    )


def _measurements(ways: Mapping[str, Metrics]) -> list[Section]:
    def table(key: str, title: str, columns: Mapping[str, str]) -> Table:
        rows = [
            [f"{name}, {way}", *(_cell(column, found[key][name][column]) for column in columns)]
            for name in ways["sampled"].get(key, ())
            for way, found in ways.items()
        ]
        return Table([f"{USUAL_LEVEL:.0%} {title}", *columns.values()], rows)

    areas = {"coverage": "coverage", "median_width": "median width", "fixed_width": "one fixed width"}
    recall = {"recall": "true pixels held", "recall_of_labels": "held by the labels", "flagged": "share flagged"}
    tables = [
        table("area_intervals", "area intervals", areas | {"median_area": "median area"}),
        table("recall_masks", "recall masks", recall | {"true_share": "true share"}),
    ]
    text = (
        "Areas are in labelled pixels. The fixed width is the least that would cover as many of these images. The "
        "shares are means over images. What needs more calibration frames is left out."
    )
    shown = [x for x in tables if x.rows]
    return [Section("How large is it, and was any missed?", text, shown)] if shown else []


def _cell(column: str, value: float) -> Cell:
    return round(value) if column.endswith(("width", "area")) else value
