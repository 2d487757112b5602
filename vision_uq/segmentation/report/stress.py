"""The report's section on corrupted photos."""

from collections.abc import Mapping
from typing import Any

from vision_uq.data.corruptions import LEVELS
from vision_uq.report.page import Picture, Section, new_plot
from vision_uq.report.stress import TITLE, level_table
from vision_uq.segmentation.evaluation.decisions import ERROR_RATE, SET_LEVEL

_COLUMNS = {
    "amount": "amount",
    "miou": "mean IoU",
    "pixel_accuracy": "pixel accuracy",
    "confidence": "mean confidence",
    "ece": "calibration error",
    "error_auroc": "error AUROC",
    "score": "image score",
    "mutual_information": "mutual information",
    "within_calibration": "within the calibration",
    "coverage": f"coverage of {SET_LEVEL:.0%} sets",
    "classes_a_pixel": "classes a pixel",
    "error_left": f"error after abstaining for {ERROR_RATE:.0%}",
    "kept": "pixels kept",
}


def segmentation_stress_section(figures: Mapping[str, Any]) -> Section:
    """From the `stress` entry of the metrics."""
    figure = new_plot(columns=len(figures), height=3.2)
    styles = {"pixel_accuracy": "o-", "confidence": "s--", "miou": "o-", "score": "s--"}
    for axes, (kind, found) in zip(figure.axes, figures.items(), strict=True):
        for key, style in styles.items():
            amounts, values = ([level[name] for level in found["levels"]] for name in ("amount", key))
            axes.plot(amounts, values, style, markersize=4, label=_COLUMNS[key])
        axes.set(title=kind, xlabel=LEVELS[kind][0], ylim=(0, 1))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    caption = "Solid lines are measured, and dashed ones are the model's own view. Confidence should follow accuracy."
    measured = next(iter(figures.values()))["levels"][0]
    columns = {key: title for key, title in _COLUMNS.items() if key in measured}
    text = "Calibration has seen spoilt copies of these kinds, so the promises may hold less well under other kinds."
    return Section(
        TITLE, text if "kept" in columns else "", [level_table(figures, columns)], [Picture.of_plot(figure, caption)]
    )
