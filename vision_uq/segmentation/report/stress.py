"""The report's section on corrupted photos."""

from collections.abc import Mapping
from typing import Any

from vision_uq.data.corruptions import LEVELS
from vision_uq.report.page import Picture, Section, new_plot
from vision_uq.report.stress import TITLE, level_table

_COLUMNS = {
    "amount": "amount",
    "miou": "mean IoU",
    "pixel_accuracy": "pixel accuracy",
    "confidence": "mean confidence",
    "ece": "calibration error",
    "error_auroc": "error AUROC",
    "score": "image score",
    "mutual_information": "mutual information",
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
    return Section(TITLE, "", [level_table(figures, _COLUMNS)], [Picture.of_plot(figure, caption)])
