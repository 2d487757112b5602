"""From a model file and labelled frames to `metrics.json`, `frames.csv` and `report.html`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from vision_uq.core.predictor import Frames, Predictor, as_dataset, model_to_score, with_model_intensity
from vision_uq.data.dataset import Dataset
from vision_uq.data.pairs import IN_MEMORY
from vision_uq.model_file.loading import load_for_command
from vision_uq.report.page import render_page
from vision_uq.runtime import processes
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.runtime.files import undefined_as_none, write_csv, write_json, write_text
from vision_uq.runtime.outputs import claimed
from vision_uq.segmentation.evaluation.unknowns import evaluate_unknowns, open_unknowns
from vision_uq.settings.by_task import refuse_other_tasks
from vision_uq.settings.commands import EvalSettings, StressSettings
from vision_uq.settings.data import DataSettings
from vision_uq.splits.choosing import is_tested_on_val
from vision_uq.splits.manifest import USES, Manifest
from vision_uq.splits.screening import Screened, count_uses, screen
from vision_uq.task import Evaluation
from vision_uq.workflows.labelled_frames import frames_for
from vision_uq.workflows.registry import TASKS

REPORT_NAME = "report.html"
# The frames that each split must not hold. `train` and `all` ask for known frames, which are then only named.
_BARRED = {"test": USES, "val": ("trained",), "holdout": ("trained",)}


def output_folder(settings: EvalSettings) -> Path:
    name = "unknowns" if settings.unknowns and not settings.data.root else settings.split
    return Path(settings.out or Path(settings.checkpoint or "").parent / name).expanduser()


def evaluate(settings: EvalSettings, model: Predictor | None = None, frames: Frames | None = None) -> dict[str, Any]:
    """Write the files, and return the content of `metrics.json`. `model` and `frames` replace those of the settings."""
    if not (settings.checkpoint or (model and settings.out)):
        raise ConfigError("Say which model to evaluate, with checkpoint=FILE. One in memory needs out=DIR.")
    model = model or load_for_command(settings, settings.device)
    refuse_other_tasks(settings, model.task)
    with claimed(output_folder(settings), "eval") as outputs:
        outputs.check("metrics.json", "frames.csv", REPORT_NAME)
        with outputs.staged() as staging:
            return _evaluate(settings, model, frames, staging)


def _evaluate(settings: EvalSettings, model: Predictor, frames: Frames | None, out: Path) -> dict[str, Any]:
    unknowns = with_model_intensity(model, open_unknowns(settings.unknowns)) if settings.unknowns else None
    if unknowns and not settings.data.root and frames is None:
        if (settings.split, settings.data, settings.stress) != (EvalSettings.split, DataSettings(), StressSettings()):
            raise ConfigError(
                "split, data.* and stress.* are for labelled frames. Beside unknowns=, add data.root=DIR."
            )
        evaluation = evaluate_unknowns(model, unknowns, settings, out)
        return _write(replace(settings, split="unknowns"), model, Screened(unknowns, {}, {}), evaluation, out)
    data = frames_for(model, settings.data, settings.split) if frames is None else as_dataset(model, frames)
    if frames is None and settings.split == "test" and is_tested_on_val(data):
        settings = replace(settings, split="val")
    model = model_to_score(model, data)
    screened, split = _screened(data, model.description.trained_on.manifest, settings.split)
    settings = replace(settings, split=split)
    evaluation = TASKS[model.task].evaluate(model, screened.frames, settings, out)
    if unknowns:
        extra = evaluate_unknowns(model, unknowns, settings, out)
        first, *rest = evaluation.sections
        evaluation = Evaluation(extra.metrics | evaluation.metrics, evaluation.rows, [first, *extra.sections, *rest])
        if processes.is_first():
            write_csv(out / "unknowns.csv", extra.rows)
    return _write(settings, model, screened, evaluation, out)


def _screened(data: Dataset, manifest: Manifest, split: str) -> tuple[Screened, str]:
    """The frames to score, and the split to report them as. Frames that the model knows are never called a test."""
    screened = screen(data, manifest, _BARRED.get(split, ()), "evaluation")
    if not screened.frames:
        split = "train" if "trained" in screened.left_out else "val"
        screened = Screened(data, {}, screened.left_out)
    elif "trained" not in screened.kept:
        return screened, split
    warn(
        f"The model knows {sum(screened.kept.values())} of the {len(screened.frames)} frames: "
        f"{count_uses(screened.kept)}. They are reported as '{split}', and say nothing of new photos."
    )
    return screened, split


def _write(
    settings: EvalSettings, model: Predictor, screened: Screened, evaluation: Evaluation, out: Path
) -> dict[str, Any]:
    data = screened.frames
    split = settings.split
    run = {"task": model.task, "split": split, "frames": len(data), "samples": None, "seed": settings.seed}
    known = {"left_out": screened.left_out, "scored": screened.kept}
    metrics = undefined_as_none({**run, "fast": model.fast, "known_frames": known, **evaluation.metrics})
    # A verdict speaks of new photos, of which the training frames say nothing.
    if verdict := None if "trained" in screened.kept else TASKS[model.task].verdict(metrics):
        metrics["verdict"] = asdict(verdict)
    members = model.description.model.members
    precision = str(model.precision).removeprefix("torch.")
    kind = model.description.model.architecture + (f", an ensemble of {members}" if members > 1 else "")
    facts = {
        "model": f"{Path(settings.checkpoint or 'in memory').name} ({kind})",
        "data": f"{'in memory' if data.format == IN_MEMORY else data.root.resolve().name}, {len(data)} {split} frames",
        "left out, as not new": screened.left_out and count_uses(screened.left_out),
        "scored, though not new": screened.kept and count_uses(screened.kept),
        "sampling": f"{metrics['samples']} samples, seed {settings.seed}, {precision} on {model.device}"
        + (", fast" if model.fast else ""),
    }
    if processes.is_first():
        write_json(out / "metrics.json", metrics)
        write_csv(out / "frames.csv", evaluation.rows)
        shown = {name: text for name, text in facts.items() if text}
        write_text(
            out / REPORT_NAME, render_page(f"{model.task.capitalize()} report", shown, evaluation.sections, verdict)
        )
    return metrics
