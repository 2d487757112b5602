"""From a model file and labelled frames to `metrics.json`, `frames.csv` and `report.html`."""

from pathlib import Path
from typing import Any

from vision_uq.data.dataset import Dataset
from vision_uq.data.opening import open_dataset, require_split
from vision_uq.errors import ConfigError, DataError
from vision_uq.files import undefined_as_none, write_csv, write_json, write_text
from vision_uq.loading import load
from vision_uq.predictor import Provenance
from vision_uq.report.page import render_page
from vision_uq.workflows.settings import DataSettings, EvalSettings
from vision_uq.workflows.tasks import TASKS

REPORT_NAME = "report.html"


def output_folder(settings: EvalSettings) -> Path:
    return Path(settings.out or Path(settings.checkpoint or "").parent / settings.split).expanduser()


def evaluate(settings: EvalSettings) -> dict[str, Any]:
    """Write the files, and return the content of `metrics.json`."""
    if not settings.checkpoint:
        raise ConfigError("Say which model to evaluate, with checkpoint=FILE.")
    budget = settings.memory_budget_mb and settings.memory_budget_mb * 2**20
    model = load(settings.checkpoint, settings.device, precision=settings.precision, memory_budget=budget)
    task, trained_on, out = TASKS[model.task], model.description.trained_on, output_folder(settings)
    data = _open_data(settings.data, trained_on)
    if data.task != model.task:
        raise DataError(f"{data.root} is {data.task} data, but the model is for {model.task}.")
    task.check(model, data)
    frames = _choose_frames(data, settings.split, trained_on)
    out.mkdir(parents=True, exist_ok=True)

    evaluation = task.evaluate(model, frames, settings, out)
    run = {"task": model.task, "split": settings.split, "frames": len(frames), "samples": settings.samples}
    metrics = undefined_as_none({**run, "seed": settings.seed, **evaluation.metrics})
    facts = {
        "model": f"{settings.checkpoint} ({model.description.model.architecture})",
        "data": f"{data.root}, {len(frames)} {settings.split} frames",
        "sampling": f"{settings.samples} samples, seed {settings.seed}, {settings.precision} on {model.device}",
    }
    write_json(out / "metrics.json", metrics)
    write_csv(out / "frames.csv", evaluation.rows)
    write_text(out / REPORT_NAME, render_page(f"{model.task.capitalize()} report", facts, evaluation.sections))
    return metrics


def _open_data(source: DataSettings, trained_on: Provenance) -> Dataset:
    """The folder asked for, or else the training data, read as it was in training."""
    root = Path(source.root or trained_on.root).expanduser()
    if not source.root and not root.is_dir():
        raise DataError(f"The model's data is no longer at {root}. Say where it is, with data.root=DIR.")
    same = root.resolve() == Path(trained_on.root)
    return open_dataset(
        root,
        None,
        source.format or (trained_on.format if same else None),
        ignore_index=trained_on.ignore_index if source.ignore_index is None else source.ignore_index,
        camera=source.parsed_camera() or (trained_on.camera if same else None),
    )


def _choose_frames(data: Dataset, split: str, trained_on: Provenance) -> Dataset:
    """Frames that were held out of training count as `val`, not as `train`."""
    held_out, training = set(trained_on.held_out), data.split("train").frames
    if split in ("train", "val") and not data.split("val") and any(frame.name in held_out for frame in training):
        return data.with_frames(frame for frame in training if (frame.name in held_out) == (split == "val"))
    return require_split(data, split)
