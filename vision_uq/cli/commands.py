"""Each command: compose its settings, call its workflow, say where the results are."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from vision_uq.cli import sweep
from vision_uq.config import compose, options
from vision_uq.data import downloads
from vision_uq.data.dataset import RELOCALISATION, SEGMENTATION
from vision_uq.runtime import processes
from vision_uq.runtime.devices import choose_device
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.workflows import calibrate as calibrate_workflow
from vision_uq.workflows import demo as demo_workflow
from vision_uq.workflows import evaluate as evaluate_workflow
from vision_uq.workflows import export as export_workflow
from vision_uq.workflows import inspect as inspect_workflow
from vision_uq.workflows import predict as predict_workflow
from vision_uq.workflows import rank as rank_workflow
from vision_uq.workflows import train as train_workflow

_HEADLINE = (
    "miou", "pixel_accuracy", "ece", "error_auroc",
    "median_position_m", "median_position_scene_units", "median_rotation_deg", "within_5cm_5deg",
    "spearman_position", "spearman_rotation",
)  # fmt: skip


def train(words: list[str]) -> None:
    settings = [word for word in words if word not in sweep.FLAGS]
    multirun = settings != words
    first = compose("train", sweep.expand(settings)[0] if multirun else settings)
    with _together(first.device):
        if multirun:
            print(f"Runs: {sweep.sweep(settings, train_workflow.train)}")
        else:
            print(f"Model: {train_workflow.train(first)}")


def evaluate(words: list[str]) -> None:
    settings = compose("eval", words)
    with _together(settings.device):
        _summarise(evaluate_workflow.evaluate(settings), evaluate_workflow.output_folder(settings))


def export(words: list[str]) -> None:
    print(f"ONNX model: {export_workflow.export(compose('export', words))}")


def calibrate(words: list[str]) -> None:
    print(f"Model: {calibrate_workflow.calibrate(compose('calibrate', words))}")


def predict(words: list[str]) -> None:
    _conclude(predict_workflow.predict(compose("predict", words)))


def rank(words: list[str]) -> None:
    _conclude(rank_workflow.rank(compose("rank", words)))


def inspect(words: list[str]) -> None:
    found = inspect_workflow.inspect(compose("inspect", words))
    print(found.summary, end="\n\n")
    for kind, messages in (("warning", found.warnings), ("problem", found.errors)):
        print(*(f"{kind}: {message}\n" for message in messages), sep="", end="")
    if found.picture:
        print(f"Picture: {found.picture}")
    if found.errors:
        raise DataError(f"The data has {len(found.errors)} problem(s), which are listed above.")


def download(words: list[str]) -> None:
    settings = compose("download", words)
    print(f"Data: {downloads.download(settings.name, settings.scene, Path(settings.out).expanduser(), settings.url)}")


def demo(words: list[str]) -> None:
    """Any setting of `train` applies to both tasks."""
    experiments = {SEGMENTATION: "street", RELOCALISATION: "street_pose"}
    runs = {
        task: compose("train", [f"experiment={name}", "out=runs/demo", *words]) for task, name in experiments.items()
    }
    results = demo_workflow.demo(runs)
    print("On the rendered street:")
    for folder, metrics in results.items():
        _summarise(metrics, folder)


def show_settings(command: str, words: list[str]) -> None:
    if command == "train":
        print(f"experiments: {', '.join(options('experiment'))}\nmodels: {', '.join(options('model'))}\n")
    print(OmegaConf.to_yaml(asdict(compose("train" if command == "demo" else command, words))))


@contextmanager
def _together(device: str) -> Iterator[None]:
    """Under torchrun, the first process speaks for all, except of errors."""
    if processes.launched() > 1 and device.startswith("cuda:"):
        raise ConfigError("Under torchrun each process takes its own GPU. Choose them with CUDA_VISIBLE_DEVICES.")
    with processes.joined(choose_device(device).type == "cuda"), ExitStack() as quiet:
        if not processes.is_first():
            quiet.enter_context(redirect_stdout(io.StringIO()))
            logging.getLogger("vision_uq").setLevel(logging.ERROR)
            warnings.simplefilter("ignore")
        yield


def _conclude(outcome: predict_workflow.Outcome) -> None:
    print(f"{outcome.done} file(s) done, {outcome.skipped} finished earlier. Table: {outcome.table}")
    if outcome.failures:
        raise DataError(f"{len(outcome.failures)} file(s) could not be read. The first: {outcome.failures[0]}")


def _summarise(metrics: dict[str, Any], folder: Path) -> None:
    print(f"{metrics['task']:<28}{'sampled':>10}{'single pass':>13}")
    for key in (key for key in _HEADLINE if key in metrics):
        sampled, single = ("-" if x is None else f"{x:.4f}" for x in (metrics[key], metrics["single_pass"].get(key)))
        print(f"  {key:<26}{sampled:>10}{single:>13}")
    print(f"Report: {folder / evaluate_workflow.REPORT_NAME}")
