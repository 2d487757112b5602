"""A segmenter on unlabelled photos. Of its maps, only those that are drawn or stored leave the device."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.pipeline import Arrays, Batch, Job
from vision_uq.data.dataset import Sample
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.batch import SegmentationBatch
from vision_uq.segmentation.calibration.thresholds import not_calibrated
from vision_uq.segmentation.inspection.inspector import Inspector
from vision_uq.segmentation.inspection.queue import is_unexplained
from vision_uq.segmentation.io.annotations import PreLabeller, PreLabels, label_file
from vision_uq.segmentation.io.requests import Requests
from vision_uq.segmentation.io.review import THUMBNAILS, by_expected_quality, by_risk_of_error, thumbnail, write_review
from vision_uq.segmentation.pictures import UNKNOWN_MASK, Pictures
from vision_uq.segmentation.quality.scoring import foreground
from vision_uq.segmentation.segmenter import Segmenter, check_measure, inference_of, segment
from vision_uq.segmentation.unknown.objects import count_objects
from vision_uq.settings.commands import FALSE_ALARMS, DecisionSettings, PredictSettings
from vision_uq.task import Prediction

logger = logging.getLogger(__name__)


def prediction_job(model: Segmenter, settings: PredictSettings) -> Job[Prediction]:
    check_drawing(model, settings.measure, settings.false_alarms)
    if model.tiled and settings.tiled is False:
        raise ConfigError("This model was trained on crops, and cannot take a photo scaled to one. Leave tiled unset.")
    tiled = settings.tiled or model.tiled
    requests = Requests.of(model, settings, settings.samples)
    inspector = _inspector(model, settings)
    if tiled and (settings.batch_size or 1) > 1:
        raise ConfigError("Tiled photos go one at a time. Leave batch_size unset.")
    stored = ["probabilities", *(entry.name for entry in inference_of(model).maps)] if settings.raw else []
    bands = model.description.trained_on.bands
    pre_labeller = PreLabeller(settings.annotations, model.classes, bands) if settings.annotations else None

    def compute(batch: Batch) -> dict[str, Tensor]:
        result = next(
            segment(model, batch.images, [settings.samples], settings.seed, settings.overlap if tiled else None)
        )
        drawn = drawn_maps(result, settings.measure, settings.false_alarms)
        wanted = {name: x for name, x in drawn.items() if settings.overlays or name != settings.measure}
        wanted |= frame_figures(result, settings.false_alarms) | requests.figures(result) | requests.masks(result)
        if inspector:
            wanted |= inspector.figures(result) | inspector.maps(result)
        return wanted | {name: getattr(result, name) for name in stored}

    def finish(sample: Sample, found: Arrays) -> Prediction:
        labels = found["labels"]
        areas = np.bincount(labels.ravel(), minlength=len(model.classes))
        row = {key: x for key, x in row_of(found).items() if key != "expected_quality"}
        row |= {f"share_{name}": x for name, x in zip(model.classes, (areas / labels.size).tolist(), strict=True)}
        row |= {"unknown_objects": count_objects(found[UNKNOWN_MASK])} if model.description.limits else {}
        row |= _quality_cells(found, areas, model.classes) if requests.quality else {}
        if inspector:
            regions = inspector.likely_regions(found)
            row |= inspector.cells(found, regions) | inspector.measurements(regions)
        masks = _mask_files(found, requests, model.classes)
        if requests.quality:
            anomaly = found.get("anomaly") if inspector and is_unexplained(row) else None
            masks[THUMBNAILS] = thumbnail(sample.image, labels, model.classes, model.description.colours, anomaly)
        pictures = Pictures(sample.image, labels, found, model.classes, model.description.colours)
        overlay = pictures.panel(settings.measure) if settings.overlays else None
        pre_labels = pre_labeller(sample, labels) if pre_labeller else PreLabels({}, {})
        raw = {name: found[name] for name in stored}
        files = {f"labels/{sample.name}.png": label_file(labels, model.classes), **pre_labels.files}
        return Prediction(row | pre_labels.cells, overlay, raw=raw, masks=masks, files=files)

    return Job(compute, finish, 1 if tiled else None)


def _inspector(model: Segmenter, settings: PredictSettings) -> Inspector | None:
    return Inspector.of(model, settings.samples, settings.escapes, settings.false_rejects, settings.pixel_size)


def _quality_cells(found: Arrays, areas: np.ndarray, classes: Sequence[str]) -> dict[str, float]:
    columns = {"expected_dice": found["expected_dice"], "area_of": areas}
    if "area_intervals" in found:
        columns |= {"area_low": found["area_intervals"][:, 0], "area_high": found["area_intervals"][:, 1]}
    by_class = {f"{key}_{classes[i]}": x[i].item() for i in foreground(classes) for key, x in columns.items()}
    return {"expected_quality": found["expected_quality"].item(), **by_class}


def _mask_files(found: Arrays, requests: Requests, classes: Sequence[str]) -> dict[str, np.ndarray]:
    """By folder, as 0 and 255. A class's folder has its index too, since only part of a name may be usable."""
    masks = {"abstain": found["abstain"]} if "abstain" in found else {}
    sets = range(len(classes)) if requests.sets is not None else ()
    for kind, key, indices in (("set", "prediction_set", sets), ("recall", "recall_mask", requests.recall_classes)):
        for index in indices:
            name = re.sub(r"[^\w-]+", "_", classes[index])[:60]
            masks[f"{kind}_{index}_{name}"] = found[key][index]
    return {folder: mask * np.uint8(255) for folder, mask in masks.items()}


def check_drawing(model: Segmenter, measure: str, false_alarms: float) -> None:
    """Refuse, before the long part, what the model's results will not have."""
    check_measure(model, measure)
    if false_alarms != FALSE_ALARMS:
        check_measure(model, "unknown")


def drawn_maps(result: SegmentationBatch, measure: str, false_alarms: float) -> dict[str, Tensor]:
    """What `Pictures` needs, (B, H, W)."""
    marked = {UNKNOWN_MASK: result.unknown_mask(false_alarms)} if result.limits else {}
    return {"labels": result.labels.to(torch.uint8), measure: result.maps[measure], **marked}


def frame_figures(result: SegmentationBatch, false_alarms: float) -> dict[str, Tensor]:
    """The numbers (B,) that `row_of` reads."""
    figures = {**{f"mean_{name}": x.mean(dim=(1, 2)) for name, x in result.maps.items()}, "score": result.score}
    if result.calibration:
        figures["within_calibration"] = result.within_calibration
    if result.limits:
        flagged = result.unknown_mask(false_alarms).float().mean(dim=(1, 2))
        figures |= {"novelty": result.novelty, "familiar": result.familiar, "unknown_share": flagged}
    return figures


def row_of(found: Arrays) -> dict[str, float]:
    """One frame's cells of `frames.csv`."""
    return {name: x.item() for name, x in found.items() if not x.ndim}


def conclude_prediction(model: Segmenter, settings: PredictSettings, rows: Iterable[dict[str, Any]], out: Path) -> None:
    if settings.annotations:
        rows = list(rows)
        PreLabeller(settings.annotations, model.classes).conclude(rows, out)
    calibration = model.calibration and model.calibration.for_samples(settings.samples)
    if not (calibration and (quality := calibration.quality)):
        logger.info(
            "There is no review queue. %s", not_calibrated(f"for expected Dice from {settings.samples} samples")
        )
        return
    rows = list(rows)
    if outside := sum(not row["within_calibration"] for row in rows):
        logger.info("Nothing is promised for %d of %d frames, which are outside the calibration.", outside, len(rows))
    level = Requests.of(model, DecisionSettings(area_level=settings.area_level), settings.samples).area_level
    order = by_expected_quality(quality, level, model.classes)
    if inspector := _inspector(model, settings):
        inspector.write_objects(rows, out / "objects.csv")
        if inspector.gates or inspector.calibration.is_for_inspection:
            order = by_risk_of_error(inspector, rows)
            logger.info("%s", order.facts["decisions"])
    write_review(rows, order, model.classes, model.description.colours, out)
    logger.info("Review queue: %s", Path(settings.out or "", "review.html"))
