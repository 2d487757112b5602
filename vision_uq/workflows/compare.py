"""From the folders of several evaluations to one page that sets them side by side."""

import csv
import json
from itertools import takewhile
from pathlib import Path
from typing import Any

from vision_uq.report.page import render_page
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.runtime.files import write_csv, write_text
from vision_uq.runtime.outputs import claimed
from vision_uq.settings.commands import CompareSettings
from vision_uq.workflows.registry import TASKS


def compare(settings: CompareSettings) -> Path:
    """Write `report.html` and `comparison.csv`, and return the path of the page."""
    if len(settings.runs) < 2 or not settings.out:
        raise ConfigError("Name at least two evaluations and where to write, with runs=[DIR,DIR] out=DIR.")
    folders = [_evaluation_in(Path(run).expanduser()) for run in settings.runs]
    names = settings.names or _names(folders)
    out = Path(settings.out).expanduser()
    if len(set(folders)) < len(folders) or not len(folders) == len(names) == len(set(names)):
        raise ConfigError("Each run must be another folder, with a name of its own.")
    page = out / "report.html"
    table = out / "comparison.csv"
    if out.resolve() in folders:
        raise ConfigError(f"{out} is one of the runs, and has a report of its own. Choose another out=DIR.")
    if (page.exists() or table.exists()) and not settings.overwrite:
        raise ConfigError(f"{out} holds a report. Choose another out=DIR, or replace it with overwrite=true.")
    runs = dict(zip(names, map(_metrics, folders), strict=True))
    if len(tasks := {metrics["task"] for metrics in runs.values()}) > 1:
        raise DataError(f"The runs are of different tasks ({', '.join(sorted(tasks))}), and cannot be compared.")
    task = tasks.pop()
    facts = {
        name: f"{metrics['frames']} {metrics['split']} frames, {metrics['samples']} samples"
        for name, metrics in runs.items()
    }
    if len({_frame_names(folder) for folder in folders}) > 1:
        facts["take care"] = "The runs were scored on different frames, so their figures are not comparable."
        warn(facts["take care"])
    keys = dict.fromkeys(key for found in runs.values() for key, x in found.items() if not isinstance(x, dict | list))
    with claimed(out, "compare", settings.overwrite) as outputs, outputs.staged() as staging:
        rows = ({"run": name} | {key: metrics.get(key) for key in keys} for name, metrics in runs.items())
        write_csv(staging / table.name, rows)
        sections = TASKS[task].comparison_sections(runs)
        write_text(staging / page.name, render_page(f"{task.capitalize()} runs compared", facts, sections))
    return page


def _evaluation_in(folder: Path) -> Path:
    for inner in (folder, folder / "test"):
        if (inner / "metrics.json").is_file():
            return inner.resolve()
    raise DataError(f"{folder} holds no metrics.json. Run eval.py, and give the folder that it writes.")


def _names(folders: list[Path]) -> list[str]:
    """The fewest levels that tell the paths apart, just above the end that they all share."""
    upwards = [folder.parts[::-1] for folder in folders]
    shared = len([*takewhile(lambda level: len(set(level)) == 1, zip(*upwards, strict=False))])
    for stop in range(shared + 1, max(map(len, upwards)) + 1):
        names = ["/".join(parts[shared:stop][::-1]) for parts in upwards]
        if len(set(names)) == len(names):
            return names
    return [folder.name for folder in folders]


def _metrics(folder: Path) -> dict[str, Any]:
    try:
        metrics = json.loads((folder / "metrics.json").read_bytes())
    except ValueError as error:
        raise DataError(f"{folder / 'metrics.json'} is damaged ({error}). Run eval.py again.") from error
    if isinstance(metrics, dict) and metrics.get("split") == "unknowns":
        raise DataError(f"{folder} scores unknowns alone. To compare it, run eval.py with data.root=DIR as well.")
    if not (isinstance(metrics, dict) and metrics.get("task") in TASKS and "single_pass" in metrics):
        raise DataError(f"{folder / 'metrics.json'} was not written by eval.py.")
    return metrics


def _frame_names(folder: Path) -> frozenset[str]:
    with (folder / "frames.csv").open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return frozenset(row[0] for row in csv.reader(file) if row)
