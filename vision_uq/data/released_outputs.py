"""Recognising the output folders of the first release, which kept no ledger of its files."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_EVALUATION = (
    "metrics.json", "frames.csv", "report.html", "unknowns.csv", "trajectory_tum.txt", "truth_tum.txt",
    "poses_hloc.txt",
)  # fmt: skip


def earlier_prediction(folder: Path) -> list[Path]:
    """The files that `predict` may have written here, if it has."""
    if not _has_keys(folder / "predict.json", "checkpoint", "input", "samples"):
        return []
    patterns = ("predict.json", "frames.csv", ".finished/*", "labels/**/*.png", "raw/**/*.npz")
    return _found(folder, (*patterns, "overlays/**/*.png", "overlays/**/*.mp4"))


def earlier_evaluation(folder: Path) -> list[Path]:
    """The files that `eval` may have written here, if it has."""
    is_ours = _has_keys(folder / "metrics.json", "task", "split", "frames", "seed")
    return _found(folder, (*_EVALUATION, "overlays/**/*.png")) if is_ours else []


def _has_keys(path: Path, *keys: str) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return {*keys} <= {*json.loads(path.read_bytes())}
    return False


def _found(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern)]
