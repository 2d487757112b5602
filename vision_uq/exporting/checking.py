"""An ONNX file's content, checked against the model that it comes from."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from vision_uq.exporting.stages import Stages
from vision_uq.runtime.errors import ConfigError, needing_extra
from vision_uq.runtime.progress import Progress
from vision_uq.sampling.locks import PASSES

# The mean difference allowed in any output, as a share of its mean size. Faults are gross, and rounding is not.
TOLERANCE = 0.02


def checked_onnx(stages: Stages, seed: int) -> bytes:
    with needing_extra("onnx", "Export"):
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401

        from vision_uq.exporting.graph import build_graph
    with Progress("Exporting", 4) as progress:
        try:
            with PASSES.exclusive(), _quiet_exporter():
                content = build_graph(stages, seed, progress.advance).SerializeToString()
        except RuntimeError as error:  # the exporter's own, or any from tracing a user's network
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ConfigError(f"This model cannot be exported with torch {torch.__version__}: {cause}") from error
        _check(content, stages, seed)
        progress.advance()
    return content


def _check(content: bytes, stages: Stages, seed: int) -> None:
    import onnxruntime

    height, width = stages.model.description.preprocessing.scaled_size
    noise = np.random.default_rng(0).integers(256, size=(1, height + 5, width + 9, 3), dtype=np.uint8)
    expected = stages.read(
        stages.model.predict_batch(torch.from_numpy(noise).permute(0, 3, 1, 2), stages.samples, seed)
    )
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for name, found in zip(stages.outputs, session.run(None, {"image": noise}), strict=True):
        wanted = expected[name].numpy()
        # A wrapped relocaliser may have no novelty.
        compared = wanted.dtype.kind == "f" and not np.isnan(wanted).all()
        if compared and not abs(found - wanted).mean() <= TOLERANCE * abs(wanted).mean() + 1e-6:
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
