"""The order in which a person should look at inspected photos, from their rows of `frames.csv`."""

from collections.abc import Mapping
from typing import Any

from vision_uq.segmentation.inspection.calibration import EVEN_ODDS


def risk_of(row: Mapping[str, Any]) -> float:
    """The probability that the decision is wrong. Where there is none, it is that of the likelier one."""
    presence = row["presence"]
    return {"pass": presence, "fail": 1 - presence}.get(row.get("decision", "review"), min(presence, 1 - presence))


def is_unexplained(row: Mapping[str, Any]) -> bool:
    """Whether the photo does not pass, although no defect could be marked on it."""
    passes = row["decision"] == "pass" if "decision" in row else row["presence"] < EVEN_ODDS
    return not (passes or row["objects"])


def urgency(row: Mapping[str, Any]) -> tuple[bool, float]:
    """A key to sort by: first the photos that need a person and then the others, each with the highest risk first."""
    needs_a_person = row.get("decision") == "review" or not row["within_calibration"] or is_unexplained(row)
    return not needs_a_person, -risk_of(row)
