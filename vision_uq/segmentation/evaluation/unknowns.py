"""A segmenter on a folder of anomaly masks, such as RoadAnomaly."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from vision_uq.core.pipeline import Arrays, Batch, Job, run
from vision_uq.data.checks import read_data
from vision_uq.data.dataset import SEGMENTATION, Dataset, Sample
from vision_uq.data.images import write_image
from vision_uq.data.readers.reading import Problems
from vision_uq.drawing.overlays import mark_errors
from vision_uq.report.page import Picture, Slider
from vision_uq.runtime import processes
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.devices import with_float64
from vision_uq.runtime.errors import DataError, warn
from vision_uq.segmentation.evaluation.detection import Detection
from vision_uq.segmentation.io.prediction import check_drawing, drawn_maps, frame_figures, row_of
from vision_uq.segmentation.pictures import Pictures
from vision_uq.segmentation.report.unknown import anomaly_section
from vision_uq.settings.commands import EvalSettings
from vision_uq.settings.data import DataSettings
from vision_uq.task import Evaluation

SHOWN_FRAMES = 6


def open_unknowns(root: str) -> Dataset:
    """Every frame of the folder. A mask holds 0 for known, 1 for unknown and 255 for ignored."""
    problems = Problems()
    data = read_data(DataSettings(root, classes=["known", "unknown"]), problems)
    problems.raise_first()
    if data.task != SEGMENTATION:
        raise DataError(f"{root} holds poses. unknowns= needs images/ and masks/.")
    return data


def evaluate_unknowns(model: Any, frames: Dataset, settings: EvalSettings, out: Path) -> Evaluation:
    """Pixels are pooled over all frames, at the masks' own size. Pictures go into `out/overlays/unknowns`."""
    check_drawing(model, settings.measure, settings.false_alarms)
    measure = "unknown" if model.description.limits and settings.measure == EvalSettings.measure else settings.measure
    shown = {frames.frames[round(x)].name for x in np.linspace(0, len(frames) - 1, SHOWN_FRAMES)}
    detection = Detection()

    def compute(batch: Batch) -> dict[str, Tensor]:
        result = model.predict_batch(batch.images, settings.samples, settings.seed)
        masks = with_float64(batch.stacked("mask"))
        maps = {name: with_float64(x) for name, x in result.maps.items()}
        detection.add(with_float64(result.confidence), maps, masks == 1, masks != frames.ignore_index)
        wanted = settings.overlays or any(sample.name in shown for sample in batch.samples)
        drawn = drawn_maps(result, measure, settings.false_alarms) if wanted else {}
        counts.append(result.samples)
        return frame_figures(result, settings.false_alarms) | drawn

    def finish(sample: Sample, found: Arrays) -> tuple[dict[str, Any], Slider | None]:
        row = {"name": sample.name, **row_of(found)}
        if "labels" not in found:
            return row, None
        pictures = Pictures(sample.image, found["labels"], found, model.classes, model.description.colours)
        if settings.overlays:
            write_image(out / "overlays" / "unknowns" / f"{sample.name}.png", pictures.panel(measure))
        return row, _slider(sample, pictures, measure) if sample.name in shown else None

    counts: list[int] = []
    own = read_ahead(frames[processes.share()], "Scoring the unknowns")
    done = processes.reassemble(list(run(Job(compute, finish), own, model.device, settings.batch_size)))
    detection = processes.merged(detection)
    if not detection.unknown_share > 0:
        raise DataError(f"No mask in {frames.root} has an unknown pixel. They hold 1 there, and 255 where ignored.")
    if not model.description.limits:
        warn("The model has no unknown map, so only its samples are scored. vision-uq fit_novelty adds one.")
    metrics = {"frames": len(frames), "unknown_share": detection.unknown_share, **detection.figures()}
    section = anomaly_section(detection, frames, [slider for _, slider in done if slider])
    return Evaluation({"samples": max(counts, default=None), "unknowns": metrics}, [row for row, _ in done], [section])


def _slider(sample: Sample, pictures: Pictures, measure: str) -> Slider:
    layers = {
        "photo": sample.image,
        "labels": pictures.overlay(),
        measure: pictures.heat_map(measure),
        "truth": mark_errors(sample.image, np.asarray(sample.mask == 1)),
    }
    return Slider(sample.name, [Picture.of_photo(layer, name, small=True) for name, layer in layers.items()])
