"""What both tasks' pages of several runs share."""

import math
from collections.abc import Mapping
from typing import Any

from vision_uq.report.page import Cell, Table

# The content of each named run's `metrics.json`.
Runs = Mapping[str, Mapping[str, Any]]


def with_single_passes(runs: Runs) -> Runs:
    """Each run, after its own single pass if that is another thing."""
    columns = {}
    for name, metrics in runs.items():
        if metrics["samples"] > 1:
            columns[f"{name}, single pass"] = metrics["single_pass"]
        columns[name] = metrics
    return columns


def figure_table(runs: Runs, labels: Mapping[str, str]) -> Table:
    """A row for each key that any run has a figure for. A dot in a key leads into a group."""
    rows = {label: [_figure(metrics, key) for metrics in runs.values()] for key, label in labels.items()}
    return Table(["", *runs], [[label, *row] for label, row in rows.items() if any(x is not math.nan for x in row)])


def _figure(metrics: Mapping[str, Any], key: str) -> Cell:
    value: Any = metrics
    for name in [key] if key in metrics else key.split("."):
        value = (value or {}).get(name)
    return math.nan if value is None else value
