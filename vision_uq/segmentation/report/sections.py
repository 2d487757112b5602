"""The sections of a segmentation report."""

import math
from collections.abc import Mapping
from typing import Any

from vision_uq.report.page import Cell, Section, Table
from vision_uq.segmentation.evaluation.record import CURVE_STRIDE, SegmentationRecord
from vision_uq.segmentation.maps import MAPS
from vision_uq.segmentation.report import plots
from vision_uq.segmentation.report.unknown import hidden_classes_section, novelty_section

_UP, _DOWN = "\N{UPWARDS ARROW}", "\N{DOWNWARDS ARROW}"
Metrics = Mapping[str, Any]


def figure_labels() -> dict[str, str]:
    """By key in the metrics."""
    return {
        "miou": f"mean IoU {_UP}",
        "dice": f"mean Dice by image, background aside {_UP}",
        "pixel_accuracy": f"pixel accuracy {_UP}",
        "class_accuracy": f"class accuracy {_UP}",
        "nll": f"negative log-likelihood {_DOWN}",
        "brier": f"Brier score {_DOWN}",
        "ece": f"expected calibration error {_DOWN}",
        "ause": f"area under the sparsification error {_DOWN}",
        "error_auroc": f"error AUROC, by 1 - top probability {_UP}",
        **{f"error_auroc_{entry.name}": f"error AUROC, by {entry.title} {_UP}" for entry in MAPS},
        "pavpu": f"PAvPU: patches that are right and sure, or wrong and unsure {_UP}",
        "accurate_when_certain": f"sure patches that are right {_UP}",
        "uncertain_when_inaccurate": f"wrong patches that are unsure {_UP}",
    }


def segmentation_sections(record: SegmentationRecord, metrics: Metrics, by_image: list[Section]) -> list[Section]:
    """`metrics` are the record's figures."""
    columns = [metrics, metrics["single_pass"], metrics["baselines"]["commonest_class"]]
    figures = [
        [label, *(column.get(key, math.nan) for column in columns)]
        for key, label in figure_labels().items()
        if key in metrics
    ]
    return [
        Section(
            "Figures",
            "The single pass has dropout off. Arrows point the better way.",
            [Table(["", "sampled", "single pass", "commonest class everywhere"], figures)],
        ),
        *by_image,
        _belief(record, metrics),
        _abstention(record, metrics),
        novelty_section(metrics),
        *([hidden_classes_section(record)] if "unknown" in metrics else []),
        Section(
            "Is sampling worth its cost?",
            f"Without the temperature, and over one pixel in {CURVE_STRIDE**2}.",
            pictures=[plots.by_samples(metrics["by_samples"])],
        ),
        _classes(record, metrics),
    ]


def _belief(record: SegmentationRecord, metrics: Metrics) -> Section:
    title = "Can the confidence be believed?"
    pictures = [plots.reliability(record)]
    calibration = record.calibration
    if calibration is None:
        return Section(
            title,
            "The model holds no calibration for this number of samples. vision-uq calibrate adds one.",
            pictures=pictures,
        )
    keys = ("ece", "nll", "brier")
    scaling: list[list[Cell]] = [
        [name, temperature, *(found[key] for key in keys)]
        for name, temperature, found in (
            ("sampled", record.temperatures[0], metrics),
            ("sampled, raw", 1.0, metrics["uncalibrated"]),
            ("single pass", record.temperatures[1], metrics["single_pass"]),
            ("single pass, raw", 1.0, metrics["single_pass"]["uncalibrated"]),
        )
    ]
    sets = [
        [_set_name(found), *(found[key] for key in ("coverage", "classes_a_pixel", "frames_under_level"))]
        for found in metrics["prediction_sets"]
    ]
    tables = [Table(["", "temperature", "calibration error", "negative log-likelihood", "Brier score"], scaling)]
    if sets:
        tables.append(Table(["prediction sets", "mean coverage", "classes a pixel", "frames under the level"], sets))
    text = (
        f"Calibrated on {calibration.frames[0]} frames. A set's level is an average over images like those, not a "
        "promise for each pixel or image. Harder photos get a higher temperature and larger sets. "
        f"{metrics['calibration']['within']:.0%} of these are within the calibration, and the sets of any others hold "
        "every class. Levels that need more calibration frames are left out."
    )
    return Section(title, text, tables, pictures)


def _abstention(record: SegmentationRecord, metrics: Metrics) -> Section:
    percentiles = metrics["accuracy_above_percentile"]
    tables = [Table(["confidence above percentile", *percentiles], [["pixel accuracy", *percentiles.values()]])]
    if rows := [[f"{found['asked']:.0%}", found["error_rate"], found["kept"]] for found in metrics["abstention"]]:
        tables.append(Table(["abstaining for an error rate of", "error rate reached", "share of pixels kept"], rows))
    by_class = record.calibration and record.calibration.abstain_by_class
    text = "This model holds each predicted class to the rate, so the rate of all pixels is lower." if by_class else ""
    return Section("Which pixels should go to a fallback?", text, tables, [plots.risk(record)])


def _classes(record: SegmentationRecord, metrics: Metrics) -> Section:
    confusion = record.sampled.metrics.confusion
    uncertainty = metrics["class_uncertainty"]
    # The highest level that both kinds of set have.
    level = max((found["level"] for found in metrics["prediction_sets"] if found["by_class"]), default=0.95)
    columns = {
        "share of pixels": confusion.frequency,
        "accuracy": confusion.accuracy,
        "IoU, sampled": metrics["iou"].values(),
        "IoU, single pass": record.single.metrics.confusion.iou,
        "Dice by image, sampled": metrics["class_dice"].values(),
        "Dice by image, single pass": metrics["single_pass"]["class_dice"].values(),
        "mean entropy": uncertainty["entropy"].values(),
        "mean mutual information": uncertainty["mutual_information"].values(),
        **{
            f"coverage, {_set_name(found)}": found["class_coverage"].values()
            for found in metrics["prediction_sets"]
            if found["level"] == level
        },
    }
    table = Table(["", *columns], list(zip(record.classes, *columns.values(), strict=True)))
    pictures = [plots.confusion(confusion.counts, record.classes)]
    correlations = metrics["class_spearman"]
    if any(map(math.isfinite, correlations.values())):
        pictures.append(plots.uncertainty_by_class(confusion, uncertainty["mutual_information"], correlations))
    return Section("Classes", "Pixels count under their true class.", [table], pictures)


def _set_name(found: Metrics) -> str:
    return f"{found['level']:.0%}" + (" by class" if found["by_class"] else "") + (", default" * found["default"])
