"""From settings to a model file."""

import logging
from dataclasses import asdict
from pathlib import Path

import torch

from vision_uq.data.dataset import Dataset
from vision_uq.data.hiding import hide_classes
from vision_uq.data.holdout import hold_out_runs
from vision_uq.data.opening import open_dataset, require_split
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.street.writing import write_street
from vision_uq.devices import choose_device
from vision_uq.errors import ConfigError, DataError
from vision_uq.files import write_csv, write_json
from vision_uq.predictor import Provenance
from vision_uq.progress import track
from vision_uq.workflows.fitting import fit
from vision_uq.workflows.settings import InputSettings, TrainSettings
from vision_uq.workflows.tasks import MODEL_TASKS, TASKS

logger = logging.getLogger(__name__)


def model_path(settings: TrainSettings) -> Path:
    """Where the model will be written. It is an error if one is there that may not be replaced."""
    out = Path(settings.out).expanduser()
    if (out / "model.safetensors").exists() and not settings.overwrite:
        raise ConfigError(f"{out} holds a finished model. Choose another out=DIR, or replace it with overwrite=true.")
    return out / "model.safetensors"


def train(settings: TrainSettings) -> Path:
    """Train a model, and return the path of its file. `settings.json` and `history.csv` are written beside it."""
    path = model_path(settings)
    out = path.parent
    device, task_name = choose_device(settings.device), MODEL_TASKS[type(settings.model)]
    if not isinstance(settings.loss, TASKS[task_name].LossSettings):
        raise ConfigError(f"The model is for {task_name}, but the experiment is not. Try experiment={task_name}.")
    task, data = TASKS[task_name], _open_data(settings, task_name, out)
    frames, held_out, held_names = require_split(data, "train"), data.split("val"), tuple[str, ...]()
    if not (held_out and settings.data.use_val):
        frames, held_out = hold_out_runs(frames, settings.data.holdout, settings.data.holdout_run)
        held_names = tuple(frame.name for frame in held_out.frames)
    logger.info("Training on %d frames of %s, validating on %d, on %s.", len(frames), data.root, len(held_out), device)
    for _ in track(data.with_frames(frames.frames + held_out.frames), "Checking the frames"):
        pass  # reading a frame checks it, and a bad one should stop the run now
    out.mkdir(parents=True, exist_ok=True)

    source = settings.data
    provenance = Provenance(
        str(data.root.resolve()),
        data.format,
        len(frames),
        held_names,
        source.ignore_index,
        source.parsed_camera(),
        tuple(source.hidden_classes),
    )
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(settings.seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(settings.seed)
        model, objective = task.create(settings, frames, _preprocessing(settings.input, frames), provenance)
        model.to(device)
        trainable = any(weight.requires_grad for weight in model.network.parameters())
        history = fit(model, objective, frames, held_out, settings) if trainable else []
        task.finish(model, settings, frames, held_out)
    model.save(path)
    write_json(out / "settings.json", asdict(settings))
    if history:
        write_csv(out / "history.csv", history)
    return path


def _open_data(settings: TrainSettings, task: str, out: Path) -> Dataset:
    source = settings.data
    if source.root is None and not source.street:
        raise ConfigError("Say where the data is, with data.root=DIR.")
    if source.root is None:
        write_street(out / "street")
    root = source.root or out / "street" / task
    data = open_dataset(root, None, source.format, ignore_index=source.ignore_index, camera=source.parsed_camera())
    if data.task != task:
        raise DataError(f"{data.root} is {data.task} data, but the model is for {task}. Try experiment={data.task}.")
    return hide_classes(data, source.hidden_classes)


def _preprocessing(settings: InputSettings, frames: Dataset) -> Preprocessing:
    height, width = frames[0].image.shape[:2]
    scale = settings.short_side / min(height, width)
    crop = (settings.crop, settings.crop) if settings.crop else None
    return Preprocessing((round(height * scale), round(width * scale)), crop)
