"""From a model to an ONNX file."""

import copy
from pathlib import Path

from vision_uq.core.predictor import Predictor
from vision_uq.exporting.checking import checked_onnx
from vision_uq.model_file.loading import load_for_command
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.files import write_bytes
from vision_uq.runtime.limits import check_size
from vision_uq.runtime.outputs import new_file
from vision_uq.settings.by_task import refuse_other_tasks
from vision_uq.settings.commands import ExportSettings
from vision_uq.workflows.registry import TASKS


def export(settings: ExportSettings, model: Predictor | None = None) -> Path:
    """Write the ONNX file of `model`, or else of the settings' checkpoint, and return its path."""
    if not ((model or settings.checkpoint) and settings.out):
        raise ConfigError("Say which model to export and where to, with checkpoint=FILE out=FILE.onnx.")
    out = new_file(settings.out, settings.overwrite)
    if out.suffix.lower() not in (".onnx", ".ply"):
        raise ConfigError(f"out must name a file that ends in .onnx, or .ply for a geometric model's map, not {out}.")
    model = model or load_for_command(settings, "cpu")
    refuse_other_tasks(settings, model.task)
    if out.suffix.lower() == ".ply":
        if not hasattr(model, "write_ply"):
            raise ConfigError("Only a geometric model has a map to write as PLY.")
        model.write_ply(out)
        return out
    if settings.size:
        check_size(settings.size[1], settings.size[0], "size")
    try:
        plain = copy.copy(model).to("cpu", precision="float32", fast=False)
        plan = TASKS[model.task].ExportPlan(plain, settings)
        content = checked_onnx(plan, settings.samples, settings.seed, settings.size)
    finally:
        model.network.to(model.device)  # the two share their weights
    write_bytes(out, content)
    return out
