"""From settings to a model file."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from vision_uq.core.predictor import Provenance
from vision_uq.data.checks import check_frames, read_data
from vision_uq.data.dataset import Dataset
from vision_uq.data.hiding import hide_classes
from vision_uq.data.holdout import hold_out_runs
from vision_uq.data.opening import describe_made_splits, require_split
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.readers.reading import Problems
from vision_uq.data.street.writing import write_street
from vision_uq.runtime import processes
from vision_uq.runtime.devices import choose_device
from vision_uq.runtime.errors import ConfigError, DataError, TrainingError, warn
from vision_uq.settings import InputSettings, TrainingDataSettings, TrainSettings
from vision_uq.tasks.registry import MODEL_TASKS, TASKS
from vision_uq.training.fine_tuning import create_from_saved
from vision_uq.training.learner import Diverged
from vision_uq.training.loop import fit
from vision_uq.training.run_folder import RunFolder

logger = logging.getLogger(__name__)


def train(settings: TrainSettings) -> Path:
    """Train a model, and return the path of its file. The settings and the logs are written beside it."""
    folder = RunFolder(settings)
    if folder.finished:
        logger.info("The run in %s is finished already.", folder.path)
        return folder.model
    device, task_name = choose_device(settings.device), MODEL_TASKS[type(settings.model)]
    if not isinstance(settings.loss, TASKS[task_name].LossSettings):
        raise ConfigError(f"The model is for {task_name}, but the experiment is not. Try experiment={task_name}.")
    task, source = TASKS[task_name], settings.data
    data = _checked_data(source, task_name, folder.path)
    frames, held_out, held_names = require_split(data, "train"), data.split("val"), tuple[str, ...]()
    if data.made_splits:
        logger.info(describe_made_splits(data))
        frames = data.with_frames(frame for frame in data.frames if frame.split != "test")
    if data.made_splits or not (held_out and source.use_val):
        frames, held_out = hold_out_runs(frames, source.holdout, source.holdout_run)
        held_names = tuple(frame.name for frame in held_out.frames)
    logger.info("Training on %d frames of %s, validating on %d, on %s.", len(frames), data.root, len(held_out), device)

    provenance = Provenance(
        str(data.root.resolve()),
        data.format,
        len(frames),
        held_names,
        source.ignore_index,
        source.parsed_camera(),
        tuple(source.hidden_classes),
        tuple(source.classes) if source.classes else None,
        source.labels_on,
        tuple(frame.name for frame in data.split("test").frames if data.made_splits),
    )
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        _seed(settings.seed, device)
        if settings.init:
            model, objective = create_from_saved(task_name, settings, frames, provenance)
        else:
            model, objective = task.create(settings, frames, _preprocessing(settings.input, frames), provenance)
        model.to(device)
        if not processes.is_first():  # the same weights, but dropout of its own
            _seed(settings.seed + processes.rank(), device)
        state = folder.begin(frames, held_out)
        try:
            if any(weight.requires_grad for weight in model.network.parameters()):
                fit(model, objective, frames, held_out, settings, state, folder)
        except Diverged as error:
            if processes.is_first():
                task.finish(model, settings, frames, None)
                model.save(folder.last_good)
                folder.checkpoint.unlink(missing_ok=True)  # it would lead to the same end
            processes.wait()
            raise TrainingError(
                f"Training diverged after step {state.step}: {error}. Lower train.learning_rate. The last good weights "
                f"are in {folder.last_good}, uncalibrated; init=FILE starts from them."
            ) from None
        if processes.is_first():
            task.finish(model, settings, frames, held_out)
            folder.conclude(model)
        processes.wait()
    return folder.model


def _seed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def _checked_data(source: TrainingDataSettings, task: str, out: Path) -> Dataset:
    """A bad frame should stop the run now. One in the test split is only a warning, since training never reads it."""
    if source.root is None and source.street:
        if processes.is_first():
            write_street(out / "street")
        processes.wait()
        source = replace(source, root=str(out / "street" / task))
    problems, for_later = Problems(), Problems()
    data = read_data(source, problems)
    if data.task != task:
        raise DataError(f"{data.root} is {data.task} data, but the model is for {task}. Try experiment={data.task}.")
    check_frames(data.with_frames(frame for frame in data.frames if frame.split != "test"), problems)
    problems.raise_first()
    check_frames(data.split("test"), for_later)
    if for_later.errors:
        warn(f"{len(for_later.errors)} test frame(s) will stop an evaluation. {for_later.errors[0]}")
    return hide_classes(data, source.hidden_classes)


def _preprocessing(settings: InputSettings, frames: Dataset) -> Preprocessing:
    height, width = frames[0].image.shape[:2]
    scale = settings.short_side / min(height, width)
    crop = (settings.crop, settings.crop) if settings.crop else None
    return Preprocessing((round(height * scale), round(width * scale)), crop)
