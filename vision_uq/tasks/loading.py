"""From a model file to a Segmenter or a Relocaliser."""

import os
from pathlib import Path

import pydantic
import torch

from vision_uq.core.model_file import CHECKPOINT, ModelFile, read_model_file
from vision_uq.relocalisation.building import build_relocaliser
from vision_uq.relocalisation.relocaliser import Relocaliser, RelocaliserDescription
from vision_uq.runtime.devices import choose_device
from vision_uq.runtime.errors import ModelFileError
from vision_uq.segmentation.segmenter import Segmenter, SegmenterDescription


def load(
    path: str | os.PathLike[str],
    device: str | torch.device = "auto",
    *,
    precision: str = "float32",
    memory_budget: int | None = None,
    chunk_size: int | None = None,
) -> Segmenter | Relocaliser:
    """Open a `model.safetensors`. It needs no network and runs no code from the file.

    `device` is `auto` (a GPU where there is one), `cpu`, `cuda` or `cuda:N`. `precision` is `float32`, `bf16`, `fp16`
    or `auto`; statistics are float32 or better in any case. Samples run in chunks that fit `memory_budget` (bytes),
    unless `chunk_size` fixes their number.
    """
    device = choose_device(device)
    file = read_model_file(Path(path).expanduser())
    if file.task == CHECKPOINT:
        raise ModelFileError(f"{path} is an unfinished run, not a model. Finish its training with resume=true.")
    try:
        # Building draws initial weights, which must not disturb the caller's random state.
        with torch.random.fork_rng(devices=[]):
            model = _build(file)
        model.load_tensors(dict(file.tensors))
    except (ValueError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelFileError(f"{path} is damaged, or needs a newer vision-uq: {cause}") from error
    return model.to(device, precision=precision, memory_budget=memory_budget, chunk_size=chunk_size)


def _build(file: ModelFile) -> Segmenter | Relocaliser:
    if file.task == Segmenter.task:
        return Segmenter(pydantic.TypeAdapter(SegmenterDescription).validate_python(file.description))
    if file.task == Relocaliser.task:
        return build_relocaliser(pydantic.TypeAdapter(RelocaliserDescription).validate_python(file.description))
    raise ValueError(f"unknown task {file.task!r}")
