"""Both tasks on the rendered street, from scratch and offline."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vision_uq.data.dataset import SEGMENTATION
from vision_uq.data.street.writing import UNKNOWNS, write_street
from vision_uq.settings import DataSettings, EvalSettings, TrainSettings
from vision_uq.training.run_folder import RunFolder
from vision_uq.workflows.evaluate import evaluate, output_folder
from vision_uq.workflows.train import train


def demo(runs: Mapping[str, TrainSettings]) -> dict[Path, dict[str, Any]]:
    """Train and evaluate each task in a folder of its own under `out`. Returns the metrics by report folder."""
    out = Path(next(iter(runs.values())).out).expanduser()
    runs = {
        task: replace(settings, out=str(out / task), data=replace(settings.data, root=str(out / "street" / task)))
        for task, settings in runs.items()
    }
    for settings in runs.values():
        RunFolder(settings)  # refuses to replace a model before any work is done
    write_street(out / "street")
    results = {}
    for task, settings in runs.items():
        test = EvalSettings(checkpoint=str(train(settings)), device=settings.device, seed=settings.seed)
        if task == SEGMENTATION:
            test = replace(test, data=DataSettings(settings.data.root), unknowns=str(out / "street" / UNKNOWNS))
        results[output_folder(test)] = evaluate(test)
    return results
