"""A segmenter on unlabelled photos. Of its maps, only those that are drawn or stored leave the device."""

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.pipeline import Arrays, Batch, Job
from vision_uq.core.task import Prediction
from vision_uq.data.dataset import Sample
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.maps import MAPS, map_named
from vision_uq.segmentation.pictures import Pictures
from vision_uq.segmentation.results import SegmentationBatch, map_fields
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.settings import PredictSettings


def prediction_job(model: Segmenter, settings: PredictSettings) -> Job[Prediction]:
    map_named(settings.measure)
    if settings.camera:
        raise ConfigError("camera is for relocalisation models only.")
    if settings.tiled and (settings.batch_size or 1) > 1:
        raise ConfigError("Tiled photos go one at a time. Leave batch_size unset.")
    stored = ["probabilities", *(entry.name for entry in MAPS)] if settings.raw else []

    def compute(batch: Batch) -> dict[str, Tensor]:
        if settings.tiled:
            result = _tiled(model, batch.samples[0], settings)
        else:
            result = model.predict_batch(batch.images, settings.samples, settings.seed)
        drawn = drawn_maps(result, settings.measure)
        wanted = drawn if settings.overlays else {"labels": drawn["labels"]}
        return wanted | frame_figures(result) | {name: getattr(result, name) for name in stored}

    def finish(sample: Sample, found: Arrays) -> Prediction:
        labels = found["labels"]
        shares = (np.bincount(labels.ravel(), minlength=len(model.classes)) / labels.size).tolist()
        row = row_of(found) | {f"share_{name}": x for name, x in zip(model.classes, shares, strict=True)}
        pictures = Pictures(sample.image, labels, found, model.classes, model.description.colours)
        overlay = pictures.panel(settings.measure) if settings.overlays else None
        return Prediction(row, overlay, labels, {name: found[name] for name in stored})

    return Job(compute, finish, 1 if settings.tiled else None)


def drawn_maps(result: SegmentationBatch, measure: str) -> dict[str, Tensor]:
    """What `Pictures` needs, (B, H, W)."""
    return {"labels": result.labels.to(torch.uint8), measure: result.maps[measure]}


def frame_figures(result: SegmentationBatch) -> dict[str, Tensor]:
    """The numbers (B,) that `row_of` reads."""
    return {**{f"mean_{name}": x.mean(dim=(1, 2)) for name, x in result.maps.items()}, "score": result.score}


def row_of(found: Arrays) -> dict[str, float]:
    """One frame's cells of `frames.csv`."""
    return {name: float(x) for name, x in found.items() if not x.ndim}


def _tiled(model: Segmenter, sample: Sample, settings: PredictSettings) -> SegmentationBatch:
    """Tiles are blended on the host, where there is room. The calibrated probabilities are made only to be stored."""
    found = model.predict_tiled(sample.image, settings.samples, settings.seed, settings.overlap)
    arrays = (found.labels, found.probabilities if settings.raw else found.raw_probabilities, found.raw_probabilities)
    maps = {name: torch.from_numpy(x)[None] for name, x in found.maps.items()}
    labels, probabilities, raw = (torch.from_numpy(x)[None] for x in arrays)
    return SegmentationBatch(labels, probabilities, raw, samples=found.samples, **map_fields(maps))
