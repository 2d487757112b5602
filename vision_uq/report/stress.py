"""The report's section on spoilt photos."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import StrMethodFormatter

from vision_uq.data.corruptions import LEVELS
from vision_uq.report.page import Picture, Section, Table, new_plot

_COLUMNS = {
    "amount": "amount",
    "localised": "localised",
    "trusted": "trusted",
    "position_error": "position error",
    "position_std": "its uncertainty",
    "rotation_error": "rotation error (degrees)",
    "rotation_std": "its uncertainty",
}


def stress_section(figures: Mapping[str, Any], units: str) -> Section:
    """From the `stress` entry of the metrics."""
    rows = [[kind, *(level[key] for key in _COLUMNS)] for kind, found in figures.items() for level in found["levels"]]
    pooled = [[kind, found["spearman_position"], found["spearman_rotation"]] for kind, found in figures.items()]
    return Section(
        "Spoilt photos",
        "Medians, with failures counted as infinite errors. Uncertainty is the root of the covariance trace.",
        [
            Table(["", *_COLUMNS.values()], rows),
            Table(["Spearman, clean and spoilt frames together", "position", "rotation"], pooled),
        ],
        [_plot(figures, "position", units), _plot(figures, "rotation", "degrees")],
    )


def _plot(figures: Mapping[str, Any], part: str, unit: str) -> Picture:
    figure = new_plot(columns=len(figures), height=3.2)
    for axes, (kind, found) in zip(figure.axes, figures.items(), strict=True):
        amounts, errors, spreads = np.array(
            [[level[key] for level in found["levels"]] for key in ("amount", f"{part}_error", f"{part}_std")]
        )
        axes.plot(amounts, errors, "o-", label="error")
        axes.plot(amounts, spreads, "s--", label="uncertainty")
        if spreads.min() > 0 and spreads.max() > 20 * spreads.min():
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        else:
            axes.set_ylim(bottom=0)
        axes.set(title=kind, xlabel=LEVELS[kind][0], ylabel=f"{part} ({unit})")
        axes.legend()
    return Picture.of_plot(figure, f"Median {part} error and uncertainty. The error ends where most frames fail.")
