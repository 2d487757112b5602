"""The report's section on corrupted photos."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import StrMethodFormatter

from vision_uq.data.corruptions import LEVELS
from vision_uq.report.page import Picture, Section, Table, new_plot
from vision_uq.report.stress import TITLE, level_table

_COLUMNS = {
    "amount": "amount",
    "localised": "localised",
    "trusted": "trusted",
    "position_error": "position error",
    "position_std": "its uncertainty",
    "rotation_error": "rotation error (degrees)",
    "rotation_std": "its uncertainty",
}


def pose_stress_section(figures: Mapping[str, Any], units: str) -> Section:
    """From the `stress` entry of the metrics."""
    pooled = [[kind, found["spearman_position"], found["spearman_rotation"]] for kind, found in figures.items()]
    return Section(
        TITLE,
        "Medians, with failures counted as infinite errors. Uncertainty is the root of the covariance trace.",
        [
            level_table(figures, _COLUMNS),
            Table(["Spearman, clean and corrupted frames together", "position", "rotation"], pooled),
        ],
        [_pose_plot(figures, "position", units), _pose_plot(figures, "rotation", "degrees")],
    )


def _pose_plot(figures: Mapping[str, Any], part: str, unit: str) -> Picture:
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
