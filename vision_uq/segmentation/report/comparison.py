"""Several segmentation runs on one page."""

import numpy as np

from vision_uq.report.comparison import Runs, figure_table, with_single_passes
from vision_uq.report.page import Picture, Section, new_plot
from vision_uq.segmentation.report.sections import figure_labels


def comparison_sections(runs: Runs) -> list[Section]:
    labels = figure_labels() | {"uncalibrated.ece": "calibration error without the temperature \N{DOWNWARDS ARROW}"}
    labels["unknowns.unknown.average_precision"] = "average precision for unknown objects \N{UPWARDS ARROW}"
    labels["unknowns.unknown.fpr95"] = "false alarms at 95% of unknown objects found \N{DOWNWARDS ARROW}"
    classes = dict.fromkeys(name for metrics in runs.values() for name in metrics["iou"])
    return [
        Section(
            "Figures",
            "A single pass has dropout off, and is of an ensemble's first member. Arrows point the better way.",
            [figure_table(with_single_passes(runs), labels)],
        ),
        Section("Errors and samples", pictures=[_curves(runs)]),
        Section("IoU by class", tables=[figure_table({x: runs[x]["iou"] for x in runs}, {x: x for x in classes})]),
    ]


def _curves(runs: Runs) -> Picture:
    figure = new_plot(columns=2)
    risk, likelihood = figure.axes
    for name, metrics in runs.items():
        percentiles, accuracy = np.array([*metrics["accuracy_above_percentile"].items()], float).T
        risk.plot(1 - percentiles / 100, 1 - accuracy, "o-", markersize=4, label=" " + name.replace("$", r"\$"))
        counts, losses = np.array([[row["samples"], row["nll"]] for row in metrics["by_samples"][1:]], float).T
        likelihood.plot(counts, losses, "o-", markersize=4)
    risk.set(xlabel="share of pixels kept, surest first", ylabel="error rate of those kept")
    risk.legend()
    likelihood.set(xlabel="samples", ylabel="negative log-likelihood, without the temperature", xscale="log")
    likelihood.xaxis.set_major_formatter("{x:g}")
    return Picture.of_plot(
        figure, "Left: risk against coverage. Right: what more samples gain. Lower is better in both."
    )
