"""Plots of pose uncertainty."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from vision_uq.relocalisation.metrics import pearson, spearman
from vision_uq.relocalisation.record import PARTS, PoseRecord
from vision_uq.report.page import Picture, format_cell, new_plot

TRUSTED, UNTRUSTED = "tab:blue", "tab:red"


def _unit(record: PoseRecord, part: str) -> str:
    return record.units if part == "position" else "degrees"


def uncertainty_against_error(record: PoseRecord) -> Picture:
    figure = new_plot(columns=2)
    for axes, part in zip(figure.axes, PARTS, strict=True):
        trace, error, unit = record.trace(part), record.error(part), _unit(record, part)
        _scatter(axes, record, np.sqrt(trace), error)
        title = f"{part}: Spearman {format_cell(spearman(trace, error))}, Pearson {format_cell(pearson(trace, error))}"
        axes.set(title=title, xlabel=f"root of the covariance trace ({unit})", ylabel=f"error ({unit})")
    return Picture.of_plot(figure, "A point for each localised frame. Useful uncertainty rises with the error.")


def _scatter(axes: Axes, record: PoseRecord, x: np.ndarray, y: np.ndarray) -> None:
    """Localised frames, coloured by trust, on log scales where the values allow them."""
    localised, trusted = record.column("localised"), record.column("trusted")
    for chosen, colour, label in ((trusted, TRUSTED, "trusted"), (localised & ~trusted, UNTRUSTED, "not trusted")):
        axes.scatter(x[chosen], y[chosen], s=12, color=colour, alpha=0.6, linewidths=0, label=label)
    for values, axis, set_scale in ((x, axes.xaxis, axes.set_xscale), (y, axes.yaxis, axes.set_yscale)):
        shown = values[localised]
        if len(shown) and shown.min() > 0 and shown.max() > 5 * shown.min():
            set_scale("log")
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if shown.max() < 300 * shown.min() else (1,)))
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper left")
