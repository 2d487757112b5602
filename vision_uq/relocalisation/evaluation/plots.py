"""Plots of pose uncertainty."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from vision_uq.core.correlation import pearson, spearman
from vision_uq.relocalisation.evaluation.record import PARTS, PoseRecord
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


def error_against_share_kept(record: PoseRecord) -> Picture:
    figure = new_plot(columns=2)
    for axes, part in zip(figure.axes, PARTS, strict=True):
        error = record.error(part)
        kept = np.arange(1, len(error) + 1)
        by_score = np.lexsort((record.trace(part), record.column("score")))
        for order, style, label in ((by_score, "-", "lowest score first"), (np.argsort(error), "k:", "ideal")):
            axes.plot(kept / len(error), np.cumsum(error[order]) / kept, style, label=label)
        axes.set(title=part, xlabel="share of frames kept", ylabel=f"mean error ({_unit(record, part)})")
        axes.set(xlim=(0, 1), ylim=(0, None))
        axes.legend(loc="upper left")
    return Picture.of_plot(figure, "What dropping the least sure frames gains. A curve ends where failures begin.")


def promised_against_observed(record: PoseRecord) -> Picture:
    figure = new_plot(columns=2)
    levels = np.linspace(0.05, 0.95, 19)
    for axes, part in zip(figure.axes, PARTS, strict=True):
        axes.plot(levels, [record.covered(part, level).mean() for level in levels], marker="o", markersize=4)
        axes.plot([0, 1], [0, 1], "k:")
        axes.set(title=part, xlabel="promised coverage", ylabel="observed coverage")
    return Picture.of_plot(figure, "The share of frames inside each radius. Below the diagonal, radii are too small.")


def reliability(record: PoseRecord) -> Picture:
    """Pooled over tolerances around the model's own, since at that one nearly every probability may be 0 or 1."""
    figure = new_plot()
    found = record.column("localised")
    limits = [(share * record.tolerance[0], share * record.tolerance[1]) for share in np.geomspace(1 / 32, 2, 7)]
    promised = np.array([[result.probability_within(*x) for result in record.results] for x in limits])[:, found]
    observed = np.array([record.errors.within(*x) for x in limits])[:, found]
    bins = np.minimum(promised * 10, 9).astype(int)
    axes = figure.axes[0]
    points = np.array(
        [(promised[bins == b].mean(), observed[bins == b].mean(), (bins == b).sum()) for b in np.unique(bins)]
    )
    axes.plot([0, 1], [0, 1], "k:")
    for x, y, count in points:
        axes.annotate(f"{count:.0f}", (x, y), xytext=(0, 6), textcoords="offset points", ha="center", fontsize=8)
    axes.plot(*points.reshape(-1, 3).T[:2], marker="o", markersize=4)
    axes.set(xlabel="probability_within", ylabel="share that was within", ylim=(-0.03, 1.1))
    caption = "Localised frames, each at 7 tolerances from 1/32 to twice the model's, with the count in each bin. "
    return Picture.of_plot(figure, caption + "Below the diagonal, the model is too sure.")


def uncertainty_against_distance(record: PoseRecord, distances: np.ndarray) -> Picture:
    """`distances` (N,) is each true position's distance from the nearest training view."""
    figure = new_plot(columns=2)
    for axes, part in zip(figure.axes, PARTS, strict=True):
        _scatter(axes, record, distances, np.sqrt(record.trace(part)))
        axes.set(
            title=f"{part}: Spearman {format_cell(spearman(record.trace(part), distances))}",
            xlabel=f"distance from the nearest training view ({record.units})",
            ylabel=f"root of the covariance trace ({_unit(record, part)})",
        )
    return Picture.of_plot(figure, "Uncertainty should grow away from the places that training saw.")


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
