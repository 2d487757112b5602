"""A training run's curves: as CSV, for TensorBoard, and for any of Lightning's loggers."""

import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from lightning.fabric.loggers import Logger, TensorBoardLogger

from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.files import write_csv
from vision_uq.settings.training import OptimisationSettings, TrainSettings
from vision_uq.settings.values import flatten, without_folders
from vision_uq.training.checkpoint import TrainingState
from vision_uq.training.learner import learning_rate

STEPS, HISTORY = "steps.csv", "history.csv"


class TrainingLog:
    """Follows `state` inside a `with` block. What an interrupted run logged after its last checkpoint is replaced.

    The tables are written as it goes only if it is `live`.
    """

    def __init__(
        self, folder: Path, settings: TrainSettings, state: TrainingState, loggers: Sequence[Logger], live: bool
    ) -> None:
        self._folder = folder
        self._settings = settings.train
        self._state = state
        self._live = live
        own = [*loggers, *(_build_logger(name, entry) for name, entry in settings.logger.items())]
        # A logger's arguments may hold its key.
        shown = {
            key: value for key, value in without_folders(flatten(settings)).items() if not key.startswith("logger.")
        }
        for logger in own:
            logger.log_hyperparams(shown)
        board = TensorBoardLogger(folder, "tensorboard", "", purge_step=state.step + 1, flush_secs=10)
        self._loggers = [board, *own]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for logger in self._loggers:
            logger.finalize("failed" if failure else "success")

    def note_step(self) -> None:
        state = self._state
        groups = {"train": _row(self._settings, state, state.step)}
        if state.history and state.history[-1]["step"] == state.step:
            groups["validation"] = {name: x for name, x in state.history[-1].items() if name != "loss"}
        metrics = {f"{group}/{name}": x for group, row in groups.items() for name, x in row.items() if name != "step"}
        for logger in self._loggers:
            logger.log_metrics(metrics, state.step)

    def flush(self) -> None:
        for logger in self._loggers:
            logger.save()
        if self._live:
            write_curves(self._folder, self._settings, self._state)


def write_curves(folder: Path, settings: OptimisationSettings, state: TrainingState) -> None:
    write_csv(folder / STEPS, (_row(settings, state, step + 1) for step in range(state.step)))
    write_csv(folder / HISTORY, state.history)


def _row(settings: OptimisationSettings, state: TrainingState, step: int) -> dict[str, float]:
    rate = settings.learning_rate * learning_rate(settings, step - 1)
    return {"step": step, "loss": state.losses[step - 1], "learning_rate": rate}


def _build_logger(name: str, entry: Any) -> Logger:
    if not (isinstance(entry, Mapping) and "_target_" in entry):
        raise ConfigError(f"logger.{name} needs a _target_, such as lightning.pytorch.loggers.CSVLogger.")
    try:
        return pkgutil.resolve_name(entry["_target_"])(**{key: x for key, x in entry.items() if key != "_target_"})
    except (ImportError, AttributeError, TypeError) as error:
        raise ConfigError(f"Cannot start logger.{name}: {' '.join(str(error).split())}") from error
