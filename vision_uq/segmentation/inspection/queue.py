"""The order in which a person should look at inspected photos, from their rows of `frames.csv`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from vision_uq.segmentation.inspection.calibration import EVEN_ODDS

Row = TypeVar("Row", bound=Mapping[str, Any])


def risk_of(row: Mapping[str, Any]) -> float:
    """The probability that the decision is wrong. Where there is none, it is that of the likelier one."""
    presence = row["presence"]
    return {"pass": presence, "fail": 1 - presence}.get(row.get("decision", "review"), min(presence, 1 - presence))


def needs_a_person(row: Mapping[str, Any]) -> bool:
    """Whether the photo was sent to review, or is taken for defective although no defect could be marked on it."""
    decision = row.get("decision", "fail" if row["presence"] >= EVEN_ODDS else "pass")
    return decision == "review" or not row["within_calibration"] or (decision == "fail" and not row["objects"])


def by_risk(rows: Iterable[Row]) -> list[Row]:
    """Those that need a person and then the others, each with the highest risk first."""
    return sorted(rows, key=lambda row: (not needs_a_person(row), -risk_of(row)))
