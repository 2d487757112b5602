"""From a model file to a Segmenter or a Relocaliser."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydantic
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from vision_uq.core.predictor import take_group
from vision_uq.core.wrapped import Modules, WrappedSettings
from vision_uq.model_file.format import CHECKPOINT, read_model_file
from vision_uq.relocalisation.building import build_relocaliser
from vision_uq.relocalisation.description import RelocaliserDescription
from vision_uq.relocalisation.learned.wrapping import wrapped_relocaliser
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.runtime.devices import choose_device
from vision_uq.runtime.errors import ConfigError, ModelFileError, warn
from vision_uq.runtime.importing import call_named
from vision_uq.runtime.limits import MOST_PIXELS, input_size_fault
from vision_uq.sampling.foreign import OutputChoice
from vision_uq.segmentation.segmenter import Segmenter, SegmenterDescription, takes_coarse_statistics
from vision_uq.segmentation.wrapping import wrapped_segmenter
from vision_uq.settings.commands import ModelFileSettings, SamplingSettings, UnlabelledSettings
from vision_uq.splits.data_folder import find_data_folder

_DESCRIPTIONS: dict[str, Any] = {Segmenter.task: SegmenterDescription, Relocaliser.task: RelocaliserDescription}
_WEIGHTS = ("network.", "holdout_head.", "unknown.", "good_parts.", "references.")


def load(
    path: str | os.PathLike[str],
    device: str | torch.device = "auto",
    fast: bool = False,
    module: Modules | None = None,
    *,
    precision: str | None = None,
    memory_budget: int | None = None,
    chunk_size: int | None = None,
    output: OutputChoice = None,
) -> Segmenter | Relocaliser:
    """Open a model file of any release. It needs no network and runs no code from the file.

    Args:
        path: A `model.safetensors`.
        device: `auto` (a GPU where there is one), `cpu`, `cuda`, `cuda:N` or `mps`.
        fast: Compute in 16 bits where the hardware has them, and take a segmenter's statistics at its decoder's stride.
        module: For a wrapped network's file, that network or the list of an ensemble's members. It gets the file's
            weights and moves to the device.
        precision: `float32`, `bf16`, `fp16` or `auto`. Statistics are float32 or better in any case.
        memory_budget: The bytes that a chunk of samples and the cached dropout masks may take.
        chunk_size: A fixed number of samples to run at once, in place of what the budget allows.
        output: For a network that was wrapped with a function as `output`, that function again.

    Returns:
        A `Segmenter` or a `Relocaliser`, whichever the file holds.

    Raises:
        ModelFileError: The file is missing, damaged, from a newer release, or does not fit `module`.
        ConfigError: There is no such device, or `module` is missing or is not needed.

    Example:
        ```python
        model = vision_uq.load("runs/mine/model.safetensors", device="cpu")
        result = model.predict("photo.jpg")
        ```
    """
    device = choose_device(device)
    file = read_model_file(Path(path).expanduser())
    if file.task == CHECKPOINT:
        raise ModelFileError(f"{path} is an unfinished run, not a model. Finish its training with resume=true.")
    with _blaming_the_file(path):
        description = pydantic.TypeAdapter(_DESCRIPTIONS[file.task]).validate_python(file.description)
    _check_numbers(description, file.tensors, path)
    model: Segmenter | Relocaliser
    if isinstance(description.model, WrappedSettings):
        model = (wrapped_segmenter if file.task == Segmenter.task else wrapped_relocaliser)(description, module, output)
        _check_weights(model.network, take_group(dict(file.tensors), "network"), path)
        model._load_tensors(dict(file.tensors))
    elif module is not None or output is not None:
        raise ConfigError(f"{path} holds its own network. module= and output= are for a wrapped one.")
    else:
        # Building draws initial weights, which must not disturb the caller's random state.
        with _blaming_the_file(path), torch.random.fork_rng(devices=[]):
            model = Segmenter(description) if file.task == Segmenter.task else build_relocaliser(description)
            model._load_tensors(dict(file.tensors))
    model._data_folder = file.data_folder or find_data_folder(Path(path).expanduser().parent, description.trained_on)
    model.to(device, precision=precision, memory_budget=memory_budget, chunk_size=chunk_size, fast=fast)
    if fast and isinstance(model, Segmenter) and not takes_coarse_statistics(model):
        warn(
            f"{path} has no calibration for statistics at the decoder's stride, so fast only lowers the precision. "
            "vision-uq calibrate, or the model's calibrate(frames), adds one."
        )
    return model


def load_for_command(settings: ModelFileSettings, device: str) -> Segmenter | Relocaliser:
    """The model that a command's settings name, set to sample as they say."""
    if not settings.checkpoint:
        raise ConfigError("Say which model to use, with checkpoint=FILE.")
    module = call_named(settings.module, "module") if settings.module else None
    options = sampling_options(settings) if isinstance(settings, SamplingSettings) else {}
    model = load(settings.checkpoint, device, module=module, **options)
    if isinstance(settings, UnlabelledSettings):
        model.set_window(settings.window, settings.bands)
    return model


def sampling_options(settings: SamplingSettings) -> dict[str, Any]:
    """The arguments of `load` and `to` that the settings give."""
    budget = settings.memory_budget_mb and settings.memory_budget_mb * 2**20
    options = {"fast": settings.fast, "precision": settings.precision, "memory_budget": budget}
    return {name: value for name, value in options.items() if value}


@contextmanager
def _blaming_the_file(path: object) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelFileError(f"{path} is damaged, or needs a newer vision-uq: {cause}") from error


def _check_numbers(description: Any, tensors: Mapping[str, Tensor], path: object) -> None:
    """Before anything is built, since an absurd size would exhaust the memory."""
    model = description.model
    camera = getattr(description, "camera", None)
    is_wrapped = isinstance(model, WrappedSettings)
    if (size := description.preprocessing.size) and (fault := input_size_fault(*size)):
        raise ModelFileError(f"{path} asks for {fault}. Copy it again, or make it anew with a smaller size.")
    if camera and camera.width * camera.height > MOST_PIXELS:
        raise ModelFileError(f"{path} is damaged: its camera's size is {camera.width}x{camera.height}. Copy it again.")
    if not is_wrapped and model.members > max(1, len(tensors)):
        raise ModelFileError(f"{path} is damaged: it lacks the weights of its {model.members} members. Copy it again.")
    weights = {name: x for name, x in tensors.items() if name.startswith(_WEIGHTS) and x.is_floating_point()}
    for name, tensor in weights.items():
        # A user's network may hold an attention mask, with minus infinity in it.
        if (tensor.float().isnan() if is_wrapped else ~tensor.isfinite()).any():
            raise ModelFileError(
                f"{path} has weights that are NaN or infinite, such as {name}. Its training diverged: train it again "
                "with a lower learning rate."
            )


def _check_weights(module: nn.Module, saved: dict[str, Tensor], path: object) -> None:
    """Before any is loaded, so that the wrong module keeps its own."""
    own = module.state_dict()
    for name in (name for name in {**saved, **own} if name not in own or not is_lazy(own[name])):
        shapes = [tuple(x[name].shape) if name in x else "missing" for x in (saved, own)]
        if shapes[0] != shapes[1]:
            raise ModelFileError(
                f"The module is not the one that {path} was saved from: {name} is {shapes[0]} in the file and "
                f"{shapes[1]} in the module. Build it as it was built then."
            )
