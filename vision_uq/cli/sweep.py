"""`--multirun`: one training run for every combination of the values given, in Hydra's grammar for sweeps."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from vision_uq.config import PATH_KEYS, compose
from vision_uq.runtime import processes
from vision_uq.runtime.errors import ConfigError, TrainingError, warn
from vision_uq.runtime.files import write_csv
from vision_uq.settings import TrainSettings
from vision_uq.training.run_folder import RunFolder

logger = logging.getLogger(__name__)

FLAGS = ("--multirun", "-m")


def expand(words: Sequence[str]) -> list[list[str]]:
    """The words of each run. A path is never a sweep, since it may hold commas."""
    return [list(run) for run in product(*map(_choices, words))]


def sweep(words: Sequence[str], train: Callable[[TrainSettings], object]) -> Path:
    """Train into `out/0`, `out/1` and so on, and return the table of runs. If one diverges, the rest go on."""
    runs = expand(words)
    composed = [compose("train", run) for run in runs]
    table = Path(composed[0].out).expanduser() / "sweep.csv"
    composed = [replace(settings, out=str(table.parent / str(number))) for number, settings in enumerate(composed)]
    for settings in composed:
        RunFolder(settings)  # refuses to replace a model before any work is done
    varied = [dict(word.split("=", 1) for word in run if word not in words) for run in runs]
    if processes.is_first():
        write_csv(table, ({"folder": number, **values} for number, values in enumerate(varied)))
    diverged = 0
    for settings, values in zip(composed, varied, strict=True):
        logger.info("Run %s: %s", settings.out, " ".join(map("=".join, values.items())))
        try:
            train(settings)
        except TrainingError as error:
            warn(str(error))
            diverged += 1
    if diverged:
        raise TrainingError(f"{diverged} of the {len(runs)} runs in {table} diverged, as said above.")
    return table


def _choices(word: str) -> list[str]:
    key, equals, _ = word.partition("=")
    if key in PATH_KEYS or not equals:
        return [word]
    try:
        (override,) = OverridesParser.create().parse_overrides([word])
        choices = [f"{key}={x}" for x in override.sweep_string_iterator()] if override.is_sweep_override() else [word]
    except HydraException:
        choices = []
    if not choices:
        raise ConfigError(f"Cannot sweep '{word}'. Write key=a,b or key='range(3)'.")
    return choices
