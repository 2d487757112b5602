"""Each command: compose its settings, call its workflow, say where the results are.

Workflows are imported only once the settings are sound, since torch takes seconds and a mistyped key should not.
"""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

from vision_uq.cli import sweep
from vision_uq.config import compose, key_of
from vision_uq.runtime.errors import ConfigError, DataError

DEMO_FOLDER = "runs/demo"
_FIXED_IN_THE_DEMO = ("data.root", "experiment", "model")


def train(overrides: list[str]) -> None:
    given = [override for override in overrides if override not in sweep.FLAGS]
    is_sweep = given != overrides
    runs = sweep.planned_runs(given) if is_sweep else [compose("train", given)]
    with _together(runs[0].device):
        print(f"Runs: {sweep.sweep(given, runs)}" if is_sweep else f"Model: {_run('train', runs[0])}")


def evaluate(overrides: list[str]) -> None:
    settings = compose("eval", overrides)
    with _together(settings.device):
        _summarise(_run("evaluate", settings), _workflow("evaluate").output_folder(settings))


def export(overrides: list[str]) -> None:
    path = _run("export", compose("export", overrides))
    print(f"{'Map' if path.suffix.lower() == '.ply' else 'ONNX model'}: {path}")


def calibrate(overrides: list[str]) -> None:
    print(f"Model: {_run('calibrate', compose('calibrate', overrides))}")


def map(overrides: list[str]) -> None:
    print(f"Model: {_run('map', compose('map', overrides))}")


def extend(overrides: list[str]) -> None:
    print(f"Model: {_run('extend', compose('extend', overrides))}")


def fit_novelty(overrides: list[str]) -> None:
    print(f"Model: {_run('fit_novelty', compose('fit_novelty', overrides))}")


def compare(overrides: list[str]) -> None:
    print(f"Report: {_run('compare', compose('compare', overrides))}")


def predict(overrides: list[str]) -> None:
    _on_files("predict", overrides)


def rank(overrides: list[str]) -> None:
    _on_files("rank", overrides)


def inspect(overrides: list[str]) -> None:
    found = _run("inspect", compose("inspect", overrides))
    print(found.summary, end="\n\n")
    for kind, messages in (("warning", found.warnings), ("problem", found.errors)):
        print(*(f"{kind}: {message}\n" for message in messages), sep="", end="")
    if found.picture:
        print(f"Picture: {found.picture}")
    if found.errors:
        raise DataError(f"The data has {len(found.errors)} problem(s), which are listed above.")


def download(overrides: list[str]) -> None:
    settings = compose("download", overrides)
    from vision_uq.data import downloads

    print(f"Data: {downloads.download(settings.name, settings.scene, Path(settings.out).expanduser(), settings.url)}")


def demo(overrides: list[str]) -> None:
    if fixed := [key_of(override) for override in overrides if key_of(override) in _FIXED_IN_THE_DEMO]:
        raise ConfigError(f"The demo has its own {fixed[0]}. Leave it out, or use vision-uq train.")
    out = Path(compose("train", [f"out={DEMO_FOLDER}", *overrides]).out).expanduser()
    from vision_uq.demo.running import demo

    shown = demo(out, [override for override in overrides if key_of(override) != "out"])
    print(f"\n{shown.findings.summary()}\n")
    print(*(f"{title}: {path}" for title, path in shown.files.items()), sep="\n")


def _workflow(name: str) -> Any:
    return import_module(f"vision_uq.workflows.{name}")


def _run(name: str, settings: object) -> Any:
    return getattr(_workflow(name), name)(settings)


@contextmanager
def _together(device: str) -> Iterator[None]:
    """Under torchrun, the first process speaks for all, except of errors."""
    from vision_uq.runtime import processes
    from vision_uq.runtime.devices import choose_device

    if processes.launched() > 1 and device.startswith("cuda:"):
        raise ConfigError("Under torchrun each process takes its own GPU. Choose them with CUDA_VISIBLE_DEVICES.")
    with processes.joined(choose_device(device).type == "cuda"), ExitStack() as quiet:
        if not processes.is_first():
            quiet.enter_context(redirect_stdout(io.StringIO()))
            logging.getLogger("vision_uq").setLevel(logging.ERROR)
            warnings.simplefilter("ignore")
        yield


def _on_files(name: str, overrides: list[str]) -> None:
    settings = compose(name, overrides)
    with _together(settings.device):
        outcome = _run(name, settings)
        passed_over = f", {outcome.passed_over} passed over" if outcome.passed_over else ""
        print(f"{outcome.done} file(s) done, {outcome.skipped} finished earlier{passed_over}. Table: {outcome.table}")
        if outcome.drift:
            print(outcome.drift)
    if outcome.failures:
        raise DataError(f"{len(outcome.failures)} input(s) could not be read in full. The first: {outcome.failures[0]}")


def _summarise(metrics: dict[str, Any], folder: Path) -> None:
    from vision_uq.workflows.registry import TASKS

    if "single_pass" in metrics:
        print(f"{metrics['task']:<28}{'sampled':>10}{'single pass':>13}")
    for key in (key for key in TASKS[metrics["task"]].HEADLINE if key in metrics):
        sampled, single = ("-" if x is None else f"{x:.4f}" for x in (metrics[key], metrics["single_pass"].get(key)))
        print(f"  {key:<26}{sampled:>10}{single:>13}")
    for key, title in (("unknown", "hidden classes, by"), ("unknowns", "unknown objects, by")):
        if found := metrics.get(key):
            _summarise_detection(title, found)
    for found in metrics.get("inspection", {}).get("decisions", ()):
        shares = {key.replace("_", " "): found[key]["share"] for key in ("escapes", "false_rejects", "review")}
        listed = ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share is not None)
        print(f"  decisions at rates of {found['asked']:g}: {listed}")
    if "verdict" in metrics:
        print(metrics["verdict"]["summary"])
    print(f"Report: {folder / _workflow('evaluate').REPORT_NAME}")


def _summarise_detection(title: str, by_map: dict[str, Any]) -> None:
    print(f"{title:<28}{'AUROC':>10}{'AP':>13}{'FPR95':>10}")
    for key in (key for key in ("unknown", "entropy", "mutual_information") if key in by_map):
        auroc, precision, false_alarms = ("-" if x is None else f"{x:.4f}" for x in by_map[key].values())
        print(f"  {key:<26}{auroc:>10}{precision:>13}{false_alarms:>10}")
