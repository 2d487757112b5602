"""The report's sections on what a segmenter was never taught."""

from collections.abc import Mapping, Sequence
from typing import Any

from vision_uq.data.dataset import Dataset
from vision_uq.report.page import Cell, Section, Slider, Table
from vision_uq.segmentation.evaluation.detection import Detection
from vision_uq.segmentation.evaluation.record import SegmentationRecord
from vision_uq.segmentation.report.plots import measure_title

_HEADER = [
    "",
    "AUROC \N{UPWARDS ARROW}",
    "average precision \N{UPWARDS ARROW}",
    "false alarms at 95% found \N{DOWNWARDS ARROW}",
]


def novelty_section(metrics: Mapping[str, Any]) -> Section:
    title = "Are these frames like its training data?"
    if "novelty" not in metrics:
        return Section(
            title, "The model does not know what its training photos look like. vision-uq fit_novelty adds that."
        )
    rows: list[list[Cell]] = []
    for found in metrics["novelty"]["false_alarms"]:
        share, name = max(((x, name) for name, x in found["class_flagged"].items() if x >= 0), default=(0, ""))
        rows.append([f"{found['asked']:.1%}", f"{found['flagged']:.2%}", f"{name}, {share:.1%}" if share else ""])
    return Section(
        title,
        f"{metrics['novelty']['familiar']:.0%} of the frames are familiar. Of frames like those of training, 95% or "
        "more should be. Every labelled pixel is of a known class, so each that is marked as unknown is a false alarm.",
        [Table(["false alarms asked for", "labelled pixels marked", "the class with most"], rows)],
    )


def hidden_classes_section(record: SegmentationRecord) -> Section:
    rows = [*_rows(record.sampled.unknown, "sampled, "), *_rows(record.single.unknown, "single pass, ")]
    return Section(
        "Does it notice what it was never taught?",
        "Classes that were hidden from training are the positives, and void in every other figure. "
        + _guess(record.sampled.unknown),
        [Table(_HEADER, rows)],
    )


def anomaly_section(detection: Detection, frames: Dataset, sliders: Sequence[Slider]) -> Section:
    return Section(
        "Does it find unknown objects?",
        f"The positives are the unknown pixels of {len(frames)} frames in {frames.root.resolve().name}. "
        f"{_guess(detection)} In the labels, what the model takes for unknown is striped. In the truth, what is "
        "unknown is red.",
        [Table(_HEADER, _rows(detection))],
        sliders=sliders,
    )


def _rows(detection: Detection, prefix: str = "") -> list[list[Cell]]:
    figures = sorted(detection.figures().items(), key=lambda pair: pair[0] != "unknown")
    return [[prefix + measure_title(measure), *found.values()] for measure, found in figures]


def _guess(detection: Detection) -> str:
    return f"They are {detection.unknown_share:.2%} of the labelled pixels, which is the average precision of a guess."
