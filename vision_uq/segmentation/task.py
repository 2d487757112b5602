"""The segmentation task; see `Task`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vision_uq.core.predictor import Provenance
from vision_uq.core.task import Evaluation, Prediction
from vision_uq.data.dataset import Dataset, Sample
from vision_uq.data.hiding import hide_classes
from vision_uq.data.images import write_image
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.readers.labelling import stand_in_names
from vision_uq.data.stress import CorruptedFrames
from vision_uq.drawing.colours import class_colours
from vision_uq.runtime import processes
from vision_uq.runtime.background import read_ahead, write_behind
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.segmentation.calibration import NothingLabelled
from vision_uq.segmentation.exporting import SegmenterStages
from vision_uq.segmentation.loss import SegmentationObjective, class_weights
from vision_uq.segmentation.metrics import Confusion
from vision_uq.segmentation.record import Overview, SegmentationRecord
from vision_uq.segmentation.report.gallery import WorstFrames
from vision_uq.segmentation.report.sections import segmentation_sections
from vision_uq.segmentation.report.stress import segmentation_stress_section
from vision_uq.segmentation.results import MEASURES, Segmentation, measure_maximum
from vision_uq.segmentation.segmenter import Segmenter, SegmenterDescription
from vision_uq.segmentation.settings import SegmentationCalibrationSettings, SegmentationLossSettings
from vision_uq.settings import EvalSettings, PredictSettings, TrainSettings

LossSettings = SegmentationLossSettings
ExportStages = SegmenterStages


def create(
    settings: TrainSettings, frames: Dataset, preprocessing: Preprocessing, provenance: Provenance
) -> tuple[Segmenter, SegmentationObjective]:
    if preprocessing.crop:
        raise ConfigError("A segmenter must see the whole photo. Leave input.crop unset.")
    counts = np.array([_pixel_counts(sample, frames) for sample in read_ahead(frames, "Counting the classes")])
    loss = settings.loss
    objective = SegmentationObjective(class_weights(counts, loss), frames.ignore_index, loss.pixels, loss.lovasz)
    description = SegmenterDescription(settings.model, preprocessing, provenance, frames.classes, frames.colours)
    return Segmenter(description, settings.model.pretrained), objective


def finish(model: Segmenter, settings: TrainSettings, frames: Dataset, held_out: Dataset | None) -> None:
    try:
        if held_out:
            model.calibrate(held_out, settings.calibration)
    except NothingLabelled as error:  # no reason to lose the training
        warn(f"{error} The model is saved without one.")


def recalibrate(model: Segmenter, frames: Dataset, samples: int) -> None:
    model.calibrate(frames, SegmentationCalibrationSettings(samples, len(frames)))


def suit(model: Segmenter, data: Dataset) -> Dataset:
    trained_on = model.description.trained_on
    # Like the training masks, these come with no list of classes. They need not hold every one.
    names = trained_on.classes or tuple(stand_in_names(len(model.classes) + len(trained_on.hidden_classes)))
    if data.made_classes and len(data.classes) <= len(names) and (len(names) == 2 or not data.coding.translates):
        data = replace(data, classes=names, colours=class_colours(names))
    data = hide_classes(data, [name for name in trained_on.hidden_classes if name in data.classes])
    model.check_classes(data)
    return data


def evaluate(model: Segmenter, frames: Dataset, settings: EvalSettings, out: Path) -> Evaluation:
    if "occlusion" in settings.stress.kinds:
        raise ConfigError("Occlusion would make the masks untrue. It is for relocalisation models only.")
    measure_maximum(settings.measure, len(model.classes))  # refuses an unknown measure before the long part
    stress, void = CorruptedFrames(frames, settings), frames.ignore_index
    record, clean = SegmentationRecord(model.description, void, settings.samples), Overview(len(model.classes), void)
    gallery, rows = WorstFrames(settings.measure, void), []
    own = processes.share()
    with write_behind() as later:
        for index, sample in zip(range(len(frames))[own], read_ahead(frames[own], "Evaluating"), strict=True):
            assert sample.mask is not None
            result = record.add(model.progression(sample.image, record.counts, settings.seed), sample)
            rows.append(_row(sample.name, result, sample.mask, void))
            gallery.offer(sample, result, rows[-1]["pixel_accuracy"])
            if stress.amounts and index % settings.stress.every == 0:
                clean.add(result, sample)
            if settings.overlays:
                later(
                    _write_overlays,
                    out / "overlays",
                    sample.name.removeprefix(f"{settings.split}/"),
                    result,
                    settings.measure,
                )
    record, clean, gallery = map(processes.merged, (record, clean, gallery))
    metrics = record.figures()
    sections = segmentation_sections(record, metrics, gallery.section(model.classes, model.description.colours))
    if stress.amounts:
        metrics["stress"] = _stress(model, stress, clean, settings)
        sections.append(segmentation_stress_section(metrics["stress"]))
    return Evaluation(metrics, processes.reassemble(rows), sections)


def predictor(model: Segmenter, settings: PredictSettings) -> Callable[[np.ndarray], Prediction]:
    measure_maximum(settings.measure, len(model.classes))
    if settings.camera:
        raise ConfigError("camera is for relocalisation models only.")
    segment = partial(model.predict_tiled, overlap=settings.overlap) if settings.tiled else model.predict

    def predict(photo: np.ndarray) -> Prediction:
        result = segment(photo, settings.samples, settings.seed)
        shares = np.bincount(result.labels.ravel(), minlength=len(model.classes)) / result.labels.size
        row = _uncertainty(result) | {
            f"share_{name}": x for name, x in zip(model.classes, shares.tolist(), strict=True)
        }
        raw = {name: getattr(result, name) for name in ("probabilities", *MEASURES) if settings.raw}
        overlay = result.panel(settings.measure) if settings.overlays else None
        return Prediction(row, overlay, result.labels.astype(np.uint8), raw)

    return predict


def _stress(model: Segmenter, frames: CorruptedFrames, clean: Overview, settings: EvalSettings) -> dict[str, Any]:
    def level(kind: str, amount: float) -> dict[str, float]:
        overview = Overview(len(model.classes), frames.frames.ignore_index)
        for sample in frames.under(kind, amount):
            overview.add(model.predict(sample.image, settings.samples, settings.seed), sample)
        return {"amount": amount, **processes.merged(overview).figures()}

    return {
        kind: {"levels": [{"amount": 0.0, **clean.figures()}, *(level(kind, amount) for amount in amounts)]}
        for kind, amounts in frames.amounts.items()
    }


def _pixel_counts(sample: Sample, frames: Dataset) -> np.ndarray:
    assert sample.mask is not None
    return frames.pixel_counts(sample.mask)[:-1]


def _row(name: str, result: Segmentation, truth: np.ndarray, ignore_index: int) -> dict[str, Any]:
    confusion = Confusion(len(result.classes), ignore_index)
    confusion.add(result.labels, truth)
    return {"name": name, **confusion.figures(), **_uncertainty(result)}


def _uncertainty(result: Segmentation) -> dict[str, float]:
    return {**{f"mean_{name}": float(getattr(result, name).mean()) for name in MEASURES}, "score": result.score}


def _write_overlays(folder: Path, name: str, result: Segmentation, measure: str) -> None:
    """The panel, and each of its tiles in a folder of its own. A name is unique within its split."""
    tiles = {"photo": result.image, "labels": result.overlay(), "uncertainty": result.heat_map(measure)}
    file = name + ".png"
    # Data may have a folder of its own that is called like one of the tiles.
    write_image(
        folder / (f"panels/{file}" if name.split("/")[0] in (*tiles, "panels") else file), result.panel(measure)
    )
    for kind, tile in tiles.items():
        write_image(folder / kind / file, tile)
