"""The plots of a segmentation report."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np

from vision_uq.report.page import Picture, format_cell, new_plot
from vision_uq.segmentation.evaluation.metrics import Confusion, ratio
from vision_uq.segmentation.evaluation.record import SegmentationRecord
from vision_uq.segmentation.maps import map_named

_OTHER_MEASURES = {"confidence": "1 - top probability", "regional_information": "mutual information around the pixel"}
# Past these numbers of classes, the confusion matrix has no room for numbers, and then none for names.
_NUMBERED, _NAMED = 24, 60


def measure_title(name: str) -> str:
    return _OTHER_MEASURES.get(name) or map_named(name).title


def reliability(record: SegmentationRecord) -> Picture:
    figure = new_plot(columns=2)
    diagram, shares = figure.axes
    curves = {"sampled": record.sampled.metrics.reliability, "single pass": record.single.metrics.reliability}
    if record.calibration:
        curves["sampled, raw"] = record.sampled.uncalibrated
    for name, found in curves.items():
        (confidence, accuracy), pixels = found.curve(), found.sums[0]
        diagram.plot(confidence, accuracy, marker="o", markersize=4, label=name)
        shares.plot(confidence, ratio(pixels, pixels.sum()), marker="o", markersize=4)
    diagram.plot([0, 1], [0, 1], "k:", label="ideal")
    diagram.set(xlabel="confidence", ylabel="accuracy")
    diagram.legend()
    shares.set(xlabel="confidence", ylabel="share of pixels", ylim=(1e-5, 1.5), yscale="log")
    return Picture.of_plot(
        figure, "Left: below the diagonal, the model is too sure. Right: the pixels behind each dot."
    )


def risk(record: SegmentationRecord) -> Picture:
    figure, kept = new_plot(columns=2), np.linspace(0.01, 1, 200)
    coverage, sparsification = figure.axes
    rankings = {measure_title(name): ranking for name, ranking in record.sampled.metrics.rankings.items()}
    for name, ranking in {**rankings, "single pass": record.single.metrics.rankings["confidence"]}.items():
        actual, oracle = ranking.sparsification(kept)
        style = "--" if name == "single pass" else "-"
        coverage.plot(kept, actual, style, label=name)
        sparsification.plot(1 - kept, actual - oracle, style)
    coverage.plot(kept, record.sampled.metrics.rankings["confidence"].sparsification(kept)[1], "k:", label="oracle")
    coverage.set(xlabel="coverage: share of pixels kept, surest first", ylabel="risk: error rate of those kept")
    coverage.legend()
    sparsification.set(xlabel="share of pixels removed", ylabel="error rate above the oracle's")
    return Picture.of_plot(figure, "Left: risk against coverage. Right: sparsification error. Lower is better in both.")


def by_samples(rows: Sequence[Mapping[str, float]]) -> Picture:
    """From the figures of the single pass, followed by those of each number of samples."""
    names = {"miou": "mean IoU", "nll": "negative log-likelihood", "ece": "calibration error"}
    names["error_auroc"] = "error AUROC"
    (single, *sampled), figure = rows, new_plot(columns=len(names), height=3)
    counts = [row["samples"] for row in sampled]
    for axes, (key, name) in zip(figure.axes, names.items(), strict=True):
        axes.plot(counts, [row[key] for row in sampled], "o-", markersize=4, label="sampled")
        axes.axhline(single[key], color="C1", linestyle="--", label="single pass")
        axes.set(title=name, xlabel="samples", xscale="log")
        axes.set_xticks(counts, map(str, counts))
        axes.minorticks_off()
    figure.axes[0].legend()
    return Picture.of_plot(figure, "Mind the vertical scales: they span only what changes.")


def uncertainty_by_class(found: Confusion, information: Mapping[str, float], spearman: Mapping[str, float]) -> Picture:
    """From each class's mean mutual information by name, and its rank correlation with `accuracy` and `frequency`."""
    names, heights = list(information), list(information.values())
    present = np.flatnonzero(found.frequency)
    most_doubted_first = sorted(present, key=lambda index: -heights[index])
    figure = new_plot(columns=2)
    by_accuracy, by_frequency = figure.axes
    by_accuracy.set(xlabel="accuracy", ylabel="mean mutual information (nats)")
    by_frequency.set(xlabel="share of pixels", xscale="log")
    for axes, key, values in ((by_accuracy, "accuracy", found.accuracy), (by_frequency, "frequency", found.frequency)):
        # Colours repeat after ten classes, so the marker changes too.
        for index, marker in zip(most_doubted_first, cycle("os^"), strict=False):
            axes.plot(values[index], heights[index], marker)
        axes.set_title(f"Spearman {format_cell(spearman[key])}")
    if len(present) <= _NUMBERED:
        labels = [names[index][:24] for index in most_doubted_first]
        legend = figure.legend(by_accuracy.lines, labels, loc="outside right center", fontsize=8, labelspacing=0.3)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return Picture.of_plot(figure, "Each dot is a class. Doubt should be highest for classes that are hard or rare.")


def confusion(counts: np.ndarray, classes: Sequence[str]) -> Picture:
    """From `counts[truth, prediction]`."""
    shares, figure = ratio(counts, counts.sum(axis=1, keepdims=True)), new_plot(height=min(9, 3 + len(classes) / 4))
    (axes,) = figure.axes
    axes.grid(False)
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto"), label="share of the true class")
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= _NAMED:
        names = [name[:24] for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", fontsize=8, parse_math=False)
        axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    for row, column in np.argwhere(shares >= 0.005) if len(classes) <= _NUMBERED else ():
        share = shares[row, column]
        axes.text(column, row, f"{share:.0%}", ha="center", va="center", fontsize=8, color="w" if share > 0.5 else "k")
    return Picture.of_plot(figure, "The confusion matrix. Each row adds up to one.")
