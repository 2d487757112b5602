"""From a model file and labelled frames to `metrics.json`, `frames.csv` and `report.html`."""

from pathlib import Path
from typing import Any

from vision_uq.report.page import render_page
from vision_uq.runtime import processes
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.files import undefined_as_none, write_csv, write_json, write_text
from vision_uq.settings import EvalSettings
from vision_uq.tasks.labelled import frames_for
from vision_uq.tasks.loading import load
from vision_uq.tasks.registry import TASKS

REPORT_NAME = "report.html"


def output_folder(settings: EvalSettings) -> Path:
    return Path(settings.out or Path(settings.checkpoint or "").parent / settings.split).expanduser()


def evaluate(settings: EvalSettings) -> dict[str, Any]:
    """Write the files, and return the content of `metrics.json`."""
    if not settings.checkpoint:
        raise ConfigError("Say which model to evaluate, with checkpoint=FILE.")
    budget = settings.memory_budget_mb and settings.memory_budget_mb * 2**20
    model = load(settings.checkpoint, settings.device, precision=settings.precision, memory_budget=budget)
    frames, out = frames_for(model, settings.data, settings.split), output_folder(settings)
    out.mkdir(parents=True, exist_ok=True)

    evaluation = TASKS[model.task].evaluate(model, frames, settings, out)
    run = {"task": model.task, "split": settings.split, "frames": len(frames), "samples": settings.samples}
    metrics = undefined_as_none({**run, "seed": settings.seed, **evaluation.metrics})
    facts = {
        "model": f"{settings.checkpoint} ({model.description.model.architecture})",
        "data": f"{frames.root}, {len(frames)} {settings.split} frames",
        "sampling": f"{settings.samples} samples, seed {settings.seed}, {settings.precision} on {model.device}",
    }
    if processes.is_first():
        write_json(out / "metrics.json", metrics)
        write_csv(out / "frames.csv", evaluation.rows)
        write_text(out / REPORT_NAME, render_page(f"{model.task.capitalize()} report", facts, evaluation.sections))
    return metrics
