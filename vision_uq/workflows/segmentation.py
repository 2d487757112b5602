"""The segmentation task; see `Task`."""

from pathlib import Path
from typing import Any

import numpy as np

from vision_uq.data.dataset import Dataset, Sample
from vision_uq.data.images import write_image
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.errors import ConfigError, DataError
from vision_uq.predictor import Provenance
from vision_uq.report.segmentation import segmentation_sections
from vision_uq.segmentation.loss import SegmentationLossSettings, SegmentationObjective, class_weights
from vision_uq.segmentation.metrics import Confusion, SegmentationMetrics
from vision_uq.segmentation.results import MEASURES, Segmentation, measure_maximum
from vision_uq.segmentation.segmenter import Segmenter, SegmenterDescription
from vision_uq.workflows.background import read_ahead, write_behind
from vision_uq.workflows.settings import EvalSettings, TrainSettings
from vision_uq.workflows.task import Evaluation

LossSettings = SegmentationLossSettings
GALLERY_FRAMES = 6


def create(
    settings: TrainSettings, frames: Dataset, preprocessing: Preprocessing, provenance: Provenance
) -> tuple[Segmenter, SegmentationObjective]:
    if preprocessing.crop:
        raise ConfigError("A segmenter must see the whole photo. Leave input.crop unset.")
    counts = np.array([_pixel_counts(sample, frames) for sample in read_ahead(frames, "Counting the classes")])
    objective = SegmentationObjective(class_weights(counts, settings.loss), frames.ignore_index, settings.loss.pixels)
    description = SegmenterDescription(settings.model, preprocessing, provenance, frames.classes, frames.colours)
    return Segmenter(description, settings.model.pretrained), objective


def finish(model: Segmenter, settings: TrainSettings, frames: Dataset, held_out: Dataset) -> None:
    """A segmenter is complete once it is trained."""


def check(model: Segmenter, data: Dataset) -> None:
    if data.classes != model.classes:
        raise DataError(
            f"The model's classes ({', '.join(model.classes)}) are not the data's ({', '.join(data.classes)})."
        )


def evaluate(model: Segmenter, frames: Dataset, settings: EvalSettings, out: Path) -> Evaluation:
    if settings.stress.kinds:
        raise ConfigError("stress.kinds is for relocalisation models only.")
    classes = model.classes
    measure_maximum(settings.measure, len(classes))  # refuses an unknown measure before the long part
    sampled, single = (SegmentationMetrics(len(classes), frames.ignore_index) for _ in range(2))
    shown = set(np.linspace(0, len(frames) - 1, GALLERY_FRAMES).round().tolist())
    rows, gallery = [], {}
    with write_behind() as later:
        for index, sample in enumerate(read_ahead(frames, "Evaluating")):
            assert sample.mask is not None
            result, plain = model.compare(sample.image, settings.samples, settings.seed)
            sampled.add(result.probabilities, sample.mask, {name: getattr(result, name) for name in MEASURES})
            single.add(plain.probabilities, sample.mask, {"entropy": plain.entropy})
            rows.append(_row(sample.name, result, sample.mask, frames.ignore_index))
            if index in shown:
                gallery[sample.name] = result.panel(settings.measure)
            if settings.overlays:
                later(_write_overlays, out / "overlays", sample.name, result, settings.measure)
    metrics = {
        **sampled.figures(),
        "iou": dict(zip(classes, sampled.confusion.iou.tolist(), strict=True)),
        "single_pass": single.figures(),
        "baselines": {"commonest_class": sampled.confusion.of_commonest_class().figures()},
    }
    return Evaluation(metrics, rows, segmentation_sections(classes, sampled, single, gallery))


def _pixel_counts(sample: Sample, frames: Dataset) -> np.ndarray:
    assert sample.mask is not None
    return np.bincount(sample.mask[sample.mask != frames.ignore_index], minlength=len(frames.classes))


def _row(name: str, result: Segmentation, truth: np.ndarray, ignore_index: int) -> dict[str, Any]:
    confusion = Confusion(len(result.classes), ignore_index)
    confusion.add(result.labels, truth)
    means = {f"mean_{measure}": float(getattr(result, measure).mean()) for measure in MEASURES}
    return {"name": name, **confusion.figures(), **means}


def _write_overlays(folder: Path, name: str, result: Segmentation, measure: str) -> None:
    """The panel, and each of its tiles in a folder of its own. A name is unique within its split."""
    file = name.partition("/")[2] + ".png"
    write_image(folder / file, result.panel(measure))
    for kind, tile in (
        ("photo", result.image),
        ("labels", result.overlay()),
        ("uncertainty", result.heat_map(measure)),
    ):
        write_image(folder / kind / file, tile)
