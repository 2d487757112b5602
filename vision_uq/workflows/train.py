"""From settings to a model file."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vision_uq.core.folds import Fold
from vision_uq.core.network import Network, spare_head
from vision_uq.core.predictor import Predictor
from vision_uq.data.dataset import SEGMENTATION, Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.shapes import input_size
from vision_uq.encoders.encoder import normalisation
from vision_uq.encoders.settings import EncoderSettings
from vision_uq.runtime import processes
from vision_uq.runtime.devices import choose_device
from vision_uq.runtime.errors import ConfigError, TrainingError
from vision_uq.runtime.outputs import locked
from vision_uq.settings.training import TrainSettings
from vision_uq.tasks.fine_tuning import create_from_saved
from vision_uq.tasks.registry import MODEL_TASKS, TASKS
from vision_uq.training.learner import Diverged
from vision_uq.training.loop import fit
from vision_uq.training.roles import Roles
from vision_uq.training.run_folder import RunFolder
from vision_uq.training.splits import training_splits

logger = logging.getLogger(__name__)


def train(settings: TrainSettings, loggers: Sequence[Any] = ()) -> Path:
    """Train a model, and return the path of its file. The settings and the logs are written beside it.

    `loggers` are Lightning's, beside those that the settings name.
    """
    with locked(Path(settings.out).expanduser()):
        return _train(settings, loggers)


def _train(settings: TrainSettings, loggers: Sequence[Any]) -> Path:
    folder = RunFolder(settings)
    if folder.finished:
        logger.info("The run in %s is finished already.", folder.path)
        return folder.model
    device, task_name = choose_device(settings.device), MODEL_TASKS[type(settings.model)]
    if not isinstance(settings.loss, TASKS[task_name].LossSettings):
        raise ConfigError(f"The model is for {task_name}, but the experiment is not. Try experiment={task_name}.")
    if settings.input.tiled is not False and task_name != SEGMENTATION:
        raise ConfigError("input.tiled is for segmentation models only.")
    if folder.predates_folds and task_name == SEGMENTATION:  # such a run did not turn its masks
        settings = replace(settings, augment=replace(settings.augment, turn_degrees=0.0))
    data = settings.data
    if data.folds and (settings.init or folder.predates_folds):
        logger.info("The weights to start from may know any fold, so frames are held out instead of cross-validating.")
        data = replace(data, folds=0)
    roles = _roles(settings) if task_name == SEGMENTATION and not folder.predates_folds else None
    task = TASKS[task_name]
    splits = training_splits(data, task_name, folder.path, folder.sorts_by_number, roles, folder.predates_windows)
    frames, held_out, provenance = splits.frames, splits.held_out, splits.provenance
    checks = f"in {max(provenance.folds) + 1} folds" if provenance.folds else f"on {len(held_out)}"
    logger.info("Training on %d frames of %s, validating %s, on %s.", len(frames), frames.root, checks, device)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        _seed(settings.seed, device)
        if settings.init:
            model, objective = create_from_saved(task_name, settings, frames, provenance)
        else:
            model, objective = task.create(settings, frames, _preprocessing(settings, frames), provenance)
        model.to(device)
        if not processes.is_first():  # the same weights, but dropout of its own
            _seed(settings.seed + processes.rank(), device)
        state = folder.begin(frames, held_out)
        folds = _folds(model, frames)
        heads = [fold.head for fold in folds if fold.head]
        try:
            if _has_weights(model):
                watched, picks = splits.picking or held_out, bool(splits.picking)
                fit(model, objective, frames, watched, settings, state, folder, loggers, heads, picks)
        except Diverged as error:
            if processes.is_first():
                model.holdout_head = heads[0].state_dict() if heads else {}
                task.finish(model, settings, frames, None)
                model.save(folder.last_good)
                folder.checkpoint.unlink(missing_ok=True)  # it would lead to the same end
            processes.wait()
            raise TrainingError(
                f"Training diverged after step {state.step}: {error}. Lower train.learning_rate. The last good weights "
                f"are in {folder.last_good}, uncalibrated; init=FILE starts from them."
            ) from None
        if processes.is_first():
            model.holdout_head = heads[0].state_dict() if heads else {}
            task.finish(model, settings, frames, splits.calibrating, folds)
            folder.conclude(model)
        processes.wait()
    return folder.model


def _roles(settings: TrainSettings) -> Roles:
    encoders = [x for name in ("encoder", "detail_encoder") if (x := getattr(settings.model, name, None))]
    cached = bool(encoders) and settings.cache.views > 0 and not any(x.tune_from for x in encoders)
    return Roles(settings.calibration.frames, cached and not settings.init)


def _has_weights(model: Predictor) -> bool:
    return any(weight.requires_grad for weight in model.network.parameters())


def _folds(model: Predictor, frames: Dataset) -> list[Fold]:
    """Those of cross-validation, with untrained heads."""
    assert isinstance(model.network, Network)
    dealt = model.description.trained_on.folds
    return [
        Fold(
            number,
            frames.with_frames(frame for frame, own in zip(frames.frames, dealt, strict=True) if own == number),
            model,
            spare_head(model.network) if _has_weights(model) else None,
        )
        for number in sorted(set(dealt))
    ]


def _seed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def _preprocessing(settings: TrainSettings, frames: Dataset) -> Preprocessing:
    central = settings.input.crop if frames.task != SEGMENTATION else None
    crop = (central, central) if central else None
    colours = normalisation(getattr(settings.model, "encoder", None) or EncoderSettings())
    return Preprocessing(input_size(frames.typical().image.shape, settings.input.short_side, central), crop, *colours)
