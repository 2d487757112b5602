"""Render the data, train and map, use each model, and draw the picture."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import vision_uq
from vision_uq.config import compose
from vision_uq.demo import parts, street, tracking
from vision_uq.demo.findings import Findings
from vision_uq.demo.picture import write_picture
from vision_uq.runtime.outputs import claimed
from vision_uq.settings.commands import PredictSettings
from vision_uq.settings.training import TrainSettings
from vision_uq.training.run_folder import check_run_folder
from vision_uq.workflows.predict import predict
from vision_uq.workflows.train import train

logger = logging.getLogger(__name__)

Model = TypeVar("Model")
PICTURE = "demo.png"
# The folders in `out`. Each model has one, and what it is given lies below `data`.
STREET, PARTS, MAP = "segmentation", "inspection", "map"
STREET_DATA, PARTS_DATA, VIDEOS = "data/street", "data/washers", "data/videos"
_TO_OPEN = {
    "The street's report": f"{STREET}/test/report.html",
    "The washers' report": f"{PARTS}/test/report.html",
    "The washers' review queue": f"{PARTS}/predicted/review.html",
    "The map's report": f"{MAP}/report.html",
    "The picture": PICTURE,
}


@dataclass(frozen=True)
class Demo:
    """The findings, and the files to look at by their titles."""

    findings: Findings
    files: dict[str, Path]


def demo(out: Path, overrides: Sequence[str] = ()) -> Demo:
    """`overrides` are settings of `train`, for both segmenters. Their `seed` and `device` are the map's too."""
    for_street = _training(street.EXPERIMENT, [*street.RECIPE, *overrides], out / STREET_DATA, out / STREET)
    for_parts = _training(parts.EXPERIMENT, [*parts.RECIPE, *overrides], out / PARTS_DATA, out / PARTS)
    with claimed(out, "demo", for_street.overwrite) as outputs:
        outputs.check(PICTURE)
        check_run_folder(for_street)
        check_run_folder(for_parts)
        _render(out)
        findings = _train_and_use(out, for_street, for_parts)
        write_picture(out / PICTURE, findings)
    return Demo(findings, {title: out / name for title, name in _TO_OPEN.items() if (out / name).exists()})


def _training(experiment: str, overrides: Sequence[str], data: Path, out: Path) -> TrainSettings:
    return compose("train", [f"experiment={experiment}", *overrides], {"data.root": data, "out": out})


def _render(out: Path) -> None:
    street.write_street(out / STREET_DATA)
    parts.write_parts(out / PARTS_DATA)
    tracking.film_videos(out / VIDEOS)


def _train_and_use(out: Path, for_street: TrainSettings, for_parts: TrainSettings) -> Findings:
    seed = for_street.seed
    device = for_street.device

    logger.info("\n1 of 3: segmenting a street.")
    model = _loaded(_trained_and_tested(for_street, street.SAMPLES), device, vision_uq.Segmenter)
    hazard = street.meet_hazard(model, seed)
    weathers = street.meet_fog(model, seed)

    logger.info("\n2 of 3: inspecting washers.")
    checkpoint = _trained_and_tested(for_parts, parts.SAMPLES)
    inspected = parts.inspect_parts(_loaded(checkpoint, device, vision_uq.Segmenter), out / PARTS_DATA, seed)
    _write_review_queue(checkpoint, out, for_parts)

    logger.info("\n3 of 3: mapping and tracking.")
    checkpoint = tracking.make_map(out / VIDEOS, out / MAP, [f"seed={seed}", f"device={device}"])
    path = tracking.track_video(_loaded(checkpoint, device, vision_uq.Relocaliser), out / VIDEOS, seed)
    return Findings(hazard, weathers, inspected, path)


def _trained_and_tested(settings: TrainSettings, samples: int) -> Path:
    checkpoint = train(settings)
    overrides = [f"device={settings.device}", "overlays=false"]
    vision_uq.evaluate(checkpoint, samples=samples, seed=settings.seed, overrides=overrides)
    return checkpoint


def _loaded(checkpoint: Path, device: str, kind: type[Model]) -> Model:
    model = vision_uq.load(checkpoint, device)
    assert isinstance(model, kind)
    return model


def _write_review_queue(checkpoint: Path, out: Path, settings: TrainSettings) -> None:
    predict(
        PredictSettings(
            checkpoint=str(checkpoint),
            input=str(out / PARTS_DATA / "test" / "images"),
            out=str(out / PARTS / "predicted"),
            overwrite=True,
            samples=parts.SAMPLES,
            seed=settings.seed,
            device=settings.device,
            escapes=parts.RATE,
            false_rejects=parts.RATE,
        )
    )
