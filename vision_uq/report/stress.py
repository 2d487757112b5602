"""What both tasks' sections on corrupted photos share."""

from collections.abc import Mapping
from typing import Any

from vision_uq.report.page import Table

TITLE = "Spoilt photos"


def level_table(figures: Mapping[str, Any], columns: Mapping[str, str]) -> Table:
    """A row for each kind and amount, from the `stress` entry of the metrics."""
    rows = [[kind, *(level[key] for key in columns)] for kind, found in figures.items() for level in found["levels"]]
    return Table(["", *columns.values()], rows)
