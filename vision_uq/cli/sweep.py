"""`--multirun`: Hydra sweeps over the values given, and its launcher says where each run trains."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from vision_uq.config import as_settings, compose_overrides, for_hydra, is_about_hydra, own_hydra, quoted
from vision_uq.runtime.errors import ConfigError, TrainingError, warn
from vision_uq.settings.training import TrainSettings

FLAGS = ("--multirun", "-m")
_TABLE = "sweep.csv"
# A run has its settings.json and its own logging.
_QUIET = ("hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.job.chdir=false")


def planned_runs(arguments: Sequence[str]) -> list[TrainSettings]:
    """Their settings, with `out/0`, `out/1` and so on as folders. A mistake in any is found here."""
    overrides = [override for override in for_hydra("train", arguments) if not is_about_hydra(override)]
    with own_hydra():
        (runs,) = BasicSweeper.split_arguments(OverridesParser.create().parse_overrides(overrides), None)
    planned = (compose_overrides("train", run) for run in runs)
    return [replace(settings, out=str(Path(settings.out, str(number)))) for number, settings in enumerate(planned)]


def sweep(arguments: Sequence[str], runs: Sequence[TrainSettings]) -> Path:
    """Train the `planned_runs`, and return the table of their settings and metrics. If one diverges, the rest go on."""
    from vision_uq.runtime import processes
    from vision_uq.runtime.files import write_csv
    from vision_uq.runtime.outputs import claimed
    from vision_uq.training.run_folder import check_run_folder

    if processes.count() > 1 and any(argument.startswith("hydra/launcher") for argument in arguments):
        raise ConfigError("Under torchrun all processes work on each run in turn. Leave hydra/launcher unset.")
    folder = Path(runs[0].out).expanduser().parent.resolve()
    with claimed(folder, "sweep", runs[0].overwrite) as outputs:
        outputs.check(_TABLE)
        for settings in runs:
            check_run_folder(settings)
        rows = _run_all(for_hydra("train", arguments), folder)
        if processes.is_first():
            write_csv(folder / _TABLE, rows)
    if failed := [row["error"] for row in rows if row.get("error")]:
        raise TrainingError(f"{len(failed)} of the {len(rows)} runs in {folder / _TABLE} diverged. {failed[0]}")
    return folder / _TABLE


def _run_all(overrides: Sequence[str], folder: Path) -> list[dict[str, Any]]:
    """A row for each run, with the settings that vary and its metrics."""
    overrides = [*_QUIET, f"hydra.sweep.dir={quoted(str(folder))}", *overrides]
    with own_hydra() as hydra:
        (jobs,) = hydra.multirun("train", partial(_job, folder), overrides, with_log_configuration=False)
    given = [dict(override.split("=", 1) for override in job.overrides) for job in jobs]
    varied = [key for key in given[0] if len({run[key] for run in given}) > 1]
    results = [job.return_value for job in jobs]
    columns = dict.fromkeys(key for result in results for key in result)
    return [
        {"folder": number} | {key: run[key] for key in varied} | {key: result.get(key) for key in columns}
        for number, (run, result) in enumerate(zip(given, results, strict=True))
    ]


def _job(folder: Path, config: DictConfig) -> dict[str, Any]:
    """One run, in whichever process the launcher starts for it."""
    from vision_uq.workflows.sweep import train_and_validate

    try:
        return train_and_validate(as_settings(config, {"out": folder / str(HydraConfig.get().job.num)}))
    except TrainingError as error:
        warn(str(error))
        return {"error": str(error).replace(f"{folder}{os.sep}", "")}
