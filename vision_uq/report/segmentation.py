"""The sections of a segmentation report."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from vision_uq.report.page import Cell, Picture, Section, Table, new_plot
from vision_uq.segmentation.metrics import SegmentationMetrics

_FIGURES = {
    "miou": "mean IoU \N{UPWARDS ARROW}",
    "pixel_accuracy": "pixel accuracy \N{UPWARDS ARROW}",
    "class_accuracy": "class accuracy \N{UPWARDS ARROW}",
    "nll": "negative log-likelihood \N{DOWNWARDS ARROW}",
    "ece": "expected calibration error \N{DOWNWARDS ARROW}",
    "ause": "area under the sparsification error \N{DOWNWARDS ARROW}",
    "error_auroc": "error AUROC, by 1 - top probability \N{UPWARDS ARROW}",
    "error_auroc_entropy": "error AUROC, by entropy \N{UPWARDS ARROW}",
    "error_auroc_mutual_information": "error AUROC, by mutual information \N{UPWARDS ARROW}",
    "error_auroc_variance": "error AUROC, by variance \N{UPWARDS ARROW}",
}


def segmentation_sections(
    classes: Sequence[str], sampled: SegmentationMetrics, single: SegmentationMetrics, panels: Mapping[str, np.ndarray]
) -> list[Section]:
    columns = [sampled.figures(), single.figures(), sampled.confusion.of_commonest_class().figures()]
    figures: list[list[Cell]] = [
        [label, *(column.get(key, math.nan) for column in columns)] for key, label in _FIGURES.items()
    ]
    truth = sampled.confusion.counts.sum(axis=1)
    by_class = list(zip(classes, truth / max(1, truth.sum()), sampled.confusion.iou, single.confusion.iou, strict=True))
    return [
        Section(
            "Figures",
            "The single pass has dropout off. Arrows point the better way.",
            [Table(["", "sampled", "single pass", "commonest class everywhere"], figures)],
        ),
        Section(
            "Frames",
            "Evenly spaced through the split. All heat maps share one scale.",
            pictures=[Picture.of_photo(panel, name) for name, panel in panels.items()],
        ),
        Section("Can the confidence be believed?", pictures=[_confidence_plot(sampled, single)]),
        Section("Classes", tables=[Table(["", "share of pixels", "IoU, sampled", "IoU, single pass"], by_class)]),
    ]


def _confidence_plot(sampled: SegmentationMetrics, single: SegmentationMetrics) -> Picture:
    figure, kept = new_plot(columns=2), np.linspace(0.01, 1, 200)
    reliability, sparsification = figure.axes
    for name, metrics in (("sampled", sampled), ("single pass", single)):
        reliability.plot(*metrics.reliability.curve(), marker="o", markersize=4, label=name)
        sparsification.plot(kept, metrics.rankings["confidence"].sparsification(kept)[0], label=name)
    reliability.plot([0, 1], [0, 1], "k:", label="ideal")
    sparsification.plot(kept, sampled.rankings["confidence"].sparsification(kept)[1], "k:", label="ideal")
    reliability.set(xlabel="confidence", ylabel="accuracy")
    sparsification.set(xlabel="share of pixels kept, surest first", ylabel="error rate")
    for axes in figure.axes:
        axes.legend()
    return Picture.of_plot(figure, "Left: below the diagonal, the model is too sure. Right: what abstaining gains.")
