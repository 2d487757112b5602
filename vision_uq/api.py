"""`train` and `evaluate` as library calls. They take the same overrides as the commands."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vision_uq.config import compose
from vision_uq.workflows import evaluate as evaluate_workflow
from vision_uq.workflows import train as train_workflow

PathLike = str | os.PathLike[str]


def train(
    experiment: str = "street", data: PathLike | None = None, out: PathLike | None = None, overrides: Sequence[str] = ()
) -> Path:
    """Train an experiment on the folder `data`, and return the path of `out/model.safetensors`.

    `overrides` are words of the command line, such as `["train.steps=500"]`.
    """
    given = {"experiment": experiment, "data.root": data, "out": out}
    return train_workflow.train(compose("train", _words(given, overrides)))


def evaluate(
    checkpoint: PathLike,
    out: PathLike | None = None,
    data: PathLike | None = None,
    split: str = "test",
    samples: int = 40,
    seed: int = 0,
    overrides: Sequence[str] = (),
) -> dict[str, Any]:
    """Evaluate a model file, write the report into `out`, and return the content of `metrics.json`.

    `data` defaults to the folder that the model was trained on, and `out` to one beside the model.
    """
    given = {"checkpoint": checkpoint, "out": out, "data.root": data, "split": split, "samples": samples, "seed": seed}
    return evaluate_workflow.evaluate(compose("eval", _words(given, overrides)))


def _words(given: dict[str, Any], overrides: Sequence[str]) -> list[str]:
    extra = [overrides] if isinstance(overrides, str) else overrides
    return [*(f"{key}={value}" for key, value in given.items() if value is not None), *extra]
