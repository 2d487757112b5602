"""From a model file to an ONNX file that has been checked against it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from vision_uq.exporting.stages import Stages
from vision_uq.runtime.errors import ConfigError, needing_extra
from vision_uq.runtime.files import write_bytes
from vision_uq.runtime.progress import Progress
from vision_uq.settings import ExportSettings
from vision_uq.tasks.loading import load
from vision_uq.tasks.registry import TASKS

# The mean difference allowed in any output, as a share of its mean size. Faults are gross, and rounding is not.
TOLERANCE = 0.02


def export(settings: ExportSettings) -> Path:
    """Write the ONNX file, and return its path."""
    if not (settings.checkpoint and settings.out):
        raise ConfigError("Say which model to export and where to, with checkpoint=FILE out=FILE.onnx.")
    out = Path(settings.out).expanduser()
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise ConfigError(f"out must name a file that ends in .onnx, not {out}.")
    if out.exists() and not settings.overwrite:
        raise ConfigError(f"{out} exists. Name a new file, or replace it with overwrite=true.")
    model = load(settings.checkpoint, "cpu")
    stages = TASKS[model.task].ExportStages(model, settings.samples)
    with needing_extra("onnx", "Export"):
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401

        from vision_uq.exporting.graph import build_graph
    with Progress("Exporting", 4) as progress:
        try:
            with _quiet_exporter():
                content = build_graph(stages, settings.seed, progress.advance).SerializeToString()
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise ConfigError(f"This model cannot be exported with torch {torch.__version__}: {cause}") from error
        _check(content, stages, settings.seed)
        progress.advance()
    write_bytes(out, content)
    return out


def _check(content: bytes, stages: Stages, seed: int) -> None:
    import onnxruntime

    height, width = stages.model.description.preprocessing.size
    noise = np.random.default_rng(0).integers(256, size=(1, height + 5, width + 9, 3), dtype=np.uint8)
    expected = stages.model.predict_batch(torch.from_numpy(noise).permute(0, 3, 1, 2), stages.samples, seed)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for name, found in zip(stages.OUTPUTS, session.run(None, {"image": noise}), strict=True):
        wanted = getattr(expected, name).numpy()
        if wanted.dtype.kind == "f" and not abs(found - wanted).mean() <= TOLERANCE * abs(wanted).mean() + 1e-6:
            raise ConfigError(f"This model cannot be exported: in onnxruntime, its {name} differs from the library's.")


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Its notes are about torch's own workings."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    try:
        with warnings.catch_warnings(action="ignore"):
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
