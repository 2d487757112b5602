"""A segmenter on labelled frames."""

from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from vision_uq.core.pipeline import Arrays, Batch, Job, batches, run
from vision_uq.data.dataset import Dataset, Sample
from vision_uq.data.images import write_image
from vision_uq.data.stress import CorruptedFrames
from vision_uq.runtime import processes
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.devices import with_float64
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.evaluation.metrics import Confusion, Truth
from vision_uq.segmentation.evaluation.quality import QualityScorer
from vision_uq.segmentation.evaluation.record import Overview, SegmentationRecord
from vision_uq.segmentation.inspection.evaluating import InspectionScorer, Observation
from vision_uq.segmentation.inspection.inspector import Inspector
from vision_uq.segmentation.io.prediction import check_drawing, drawn_maps, frame_figures, row_of
from vision_uq.segmentation.pictures import Pictures
from vision_uq.segmentation.report.gallery import WorstFrames
from vision_uq.segmentation.report.quality import quality_sections
from vision_uq.segmentation.report.sections import segmentation_sections
from vision_uq.segmentation.report.stress import segmentation_stress_section
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.settings.commands import EvalSettings
from vision_uq.task import Evaluation

_WAYS = ("sampled ", "single ")


def evaluate(model: Segmenter, frames: Dataset, settings: EvalSettings, out: Path) -> Evaluation:
    if "occlusion" in settings.stress.kinds:
        raise ConfigError("Occlusion would make the masks untrue. It is for relocalisation models only.")
    check_drawing(model, settings.measure, settings.false_alarms)
    stress = CorruptedFrames(frames, settings)
    void = frames.ignore_index
    legend = (model.classes, model.description.colours)
    record = SegmentationRecord(model, void, settings.samples)
    scorer = QualityScorer(model, settings.samples)
    inspector = Inspector.of(model, settings.samples)
    inspection = InspectionScorer(inspector, model.description.colours, void) if inspector else None
    clean = Overview(model, void, settings.samples)
    gallery = WorstFrames(*legend, settings.measure, void)
    indices = iter(range(len(frames))[processes.share()])
    # The frames in flight, whose maps wait on the device until it is known whether the gallery wants them.
    waiting: deque[tuple[Sample, dict[str, Tensor]]] = deque()

    def compute(batch: Batch) -> dict[str, Tensor]:
        truth = _truth(batch, void)
        results = record.add(model, batch.images, settings.seed, truth)
        result = results[0][0]
        drawn = drawn_maps(result, settings.measure, settings.false_alarms)
        for row, sample in enumerate(batch.samples):
            waiting.append((sample, {name: x[row] for name, x in drawn.items()}))
            if next(indices) % settings.stress.every == 0 and stress.amounts:
                clean.add(result, truth, slice(row, row + 1))
        return {
            **{
                way + name: x
                for way, (own, confusion) in zip(_WAYS, results, strict=True)
                for name, x in scorer.observe(own, truth, confusion).items()
            },
            **frame_figures(result, settings.false_alarms),
            **(drawn if settings.overlays else {}),
            **(inspection.tensors(result) if inspection else {}),
        }

    def finish(sample: Sample, found: Arrays) -> tuple[dict[str, Any], list[Arrays], Observation | None]:
        if settings.overlays:
            pictures = Pictures(sample.image, found["labels"], found, *legend)
            _write_overlays(
                out / "overlays", sample.name.removeprefix(f"{settings.split}/"), pictures, settings.measure
            )
        observed = [{x.removeprefix(way): found.pop(x).copy() for x in [*found] if x.startswith(way)} for way in _WAYS]
        figures = Confusion.of_counts(observed[0]["confusion"], void).figures()
        row = {"name": sample.name, **figures, **row_of(found), **scorer.row(observed[0])}
        inspected = inspection.observe(sample, found) if inspection else None
        return row | (inspected.cells if inspected else {}), observed, inspected

    rows, observations, inspections = [], [], []
    own = read_ahead(frames[processes.share()], "Evaluating")
    for row, observed, inspected in run(Job(compute, finish), own, model.device, settings.batch_size):
        gallery.offer(*waiting.popleft(), row["pixel_accuracy"], row["score"])
        rows.append(row)
        observations.append(observed)
        if inspected:
            inspections.append(inspected)
    record, clean, gallery = map(processes.merged, (record, clean, gallery))
    metrics, rows = record.figures(), processes.reassemble(rows)
    sampled, single = map(scorer.figures, zip(*processes.reassemble(observations), strict=True))
    metrics |= sampled | {"single_pass": metrics["single_pass"] | single}
    sections = segmentation_sections(record, metrics, [gallery.section(), *quality_sections(metrics, rows)])
    if inspection:
        figures, own_sections = inspection.conclude(processes.reassemble(inspections), rows, frames.groups)
        metrics |= figures
        sections = [*own_sections, *sections]
    if stress.amounts:
        level = partial(_stress_level, model, stress, settings)
        metrics["stress"] = {
            kind: {"levels": [{"amount": 0.0, **clean.figures()}, *(level(kind, amount) for amount in amounts)]}
            for kind, amounts in stress.amounts.items()
        }
        sections.append(segmentation_stress_section(metrics["stress"]))
    return Evaluation(metrics, rows, sections)


def _truth(batch: Batch, ignore_index: int) -> Truth:
    unknown = None if batch.samples[0].unknown is None else with_float64(batch.stacked("unknown"))
    return Truth.of(with_float64(batch.stacked("mask")), ignore_index, unknown)


def _stress_level(
    model: Segmenter, stress: CorruptedFrames, settings: EvalSettings, kind: str, amount: float
) -> dict[str, float]:
    void = stress.frames.ignore_index
    overview = Overview(model, void, settings.samples)
    for batch in batches(stress.under(kind, amount), model.device, settings.batch_size):
        overview.add(model.predict_batch(batch.images, settings.samples, settings.seed), _truth(batch, void))
    return {"amount": amount, **processes.merged(overview).figures()}


def _write_overlays(folder: Path, name: str, result: Pictures, measure: str) -> None:
    """The panel, and each of its tiles in a folder of its own. A name is unique within its split."""
    tiles = {"photo": result.image, "labels": result.overlay(), "uncertainty": result.heat_map(measure)}
    file = name + ".png"
    # Data may have a folder of its own that is called like one of the tiles.
    write_image(
        folder / (f"panels/{file}" if name.split("/")[0] in (*tiles, "panels") else file), result.panel(measure)
    )
    for kind, tile in tiles.items():
        write_image(folder / kind / file, tile)
