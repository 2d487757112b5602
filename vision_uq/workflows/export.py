"""From a model to an ONNX file."""

import copy
import logging
from dataclasses import replace
from pathlib import Path

from vision_uq.core.predictor import Predictor
from vision_uq.exporting.checking import checked_onnx
from vision_uq.model_file.loading import load_for_command
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.files import write_bytes
from vision_uq.settings.commands import ExportSettings
from vision_uq.workflows.registry import TASKS

logger = logging.getLogger(__name__)


def export(settings: ExportSettings, model: Predictor | None = None) -> Path:
    """Write the ONNX file of `model`, or else of the settings' checkpoint, and return its path."""
    if not ((model or settings.checkpoint) and settings.out):
        raise ConfigError("Say which model to export and where to, with checkpoint=FILE out=FILE.onnx.")
    out = Path(settings.out).expanduser()
    if out.suffix.lower() not in (".onnx", ".ply") or out.is_dir():
        raise ConfigError(f"out must name a file that ends in .onnx, or .ply for a geometric model's map, not {out}.")
    if out.exists() and not settings.overwrite:
        raise ConfigError(f"{out} exists. Name a new file, or replace it with overwrite=true.")
    model = model or load_for_command(settings, "cpu")
    if out.suffix.lower() == ".ply":
        if not hasattr(model, "write_ply"):
            raise ConfigError("Only a geometric model has a map to write as PLY.")
        model.write_ply(out)
        return out
    plain = _of_one_size(model, settings.size)
    try:
        plain.to("cpu", precision="float32", fast=False)
        stages = TASKS[model.task].ExportStages(plain, settings.samples)
        stages.request(settings)
        content = checked_onnx(stages, settings.seed)
    finally:
        model.network.to(model.device)  # the two share their weights
    write_bytes(out, content)
    return out


def _of_one_size(model: Predictor, size: tuple[int, int] | None) -> Predictor:
    """A file holds dropout masks, and so one input size. It scales any photo to that, and its results back."""
    model, description = copy.copy(model), model.description
    if description.preprocessing.size:
        if size:
            raise ConfigError("size= is for a wrapped network that has none, and this model has its own.")
        return model
    if not (size := size or description.model.usual_size):
        raise ConfigError(
            "The network was wrapped without a size, and an ONNX file needs one. Give size=[height,width]."
        )
    logger.info("The ONNX file scales every photo to %dx%d.", *size[::-1])
    model.description = replace(description, preprocessing=replace(description.preprocessing, size=(size[0], size[1])))
    return model
