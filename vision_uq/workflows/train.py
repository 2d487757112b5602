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
from vision_uq.data.street.writing import write_street
from vision_uq.model_file.loading import load
from vision_uq.runtime import processes
from vision_uq.runtime.devices import choose_device
from vision_uq.runtime.errors import ConfigError, TrainingError, warn
from vision_uq.runtime.outputs import claimed
from vision_uq.settings.by_task import refuse_other_tasks
from vision_uq.settings.training import TrainSettings
from vision_uq.splits.manifest import NO_FOLD, Manifest
from vision_uq.splits.roles import Roles
from vision_uq.splits.screening import screen
from vision_uq.splits.training import TrainingSplits, read_training_data, training_splits
from vision_uq.training.fine_tuning import create_from_saved
from vision_uq.training.learner import Diverged
from vision_uq.training.loop import fit
from vision_uq.training.preparation import preprocessing_for, seed_generators
from vision_uq.training.run_folder import RunFolder, run_folder
from vision_uq.workflows.registry import TASKS, task_of

logger = logging.getLogger(__name__)


def train(settings: TrainSettings, loggers: Sequence[Any] = ()) -> Path:
    """Train a model, and return the path of its file. The settings and the logs are written beside it.

    `loggers` are Lightning's, beside those that the settings name.
    """
    with run_folder(settings) as folder:
        if folder.finished:
            logger.info("The run in %s is finished already.", folder.path)
        else:
            _train(folder.settings, folder, loggers)
    return folder.model


def _train(settings: TrainSettings, folder: RunFolder, loggers: Sequence[Any]) -> None:
    device = choose_device(settings.device)
    task_name = task_of(settings.model)
    task = TASKS[task_name]
    if not isinstance(settings.loss, task.LossSettings):
        raise ConfigError(f"The model is for {task_name}, but the experiment is not. Try experiment={task_name}.")
    refuse_other_tasks(settings, task_name)
    saved = _model_to_start_from(settings.init, task_name) if settings.init else None
    splits = _splits(settings, task_name, folder, saved)
    frames = splits.frames
    provenance = splits.provenance
    dealt = provenance.manifest.folds
    checks = f"in {max(dealt) + 1} folds" if dealt else f"on {len(splits.held_out)}"
    logger.info("Training on %d frames of %s, validating %s, on %s.", len(frames), frames.root, checks, device)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        seed_generators(settings.seed, device)
        if saved:
            model, objective = create_from_saved(saved, task.create, settings, frames, provenance)
        else:
            model, objective = task.create(settings, frames, preprocessing_for(settings, frames), provenance)
        model.to(device)
        if not processes.is_first():  # the same weights, but dropout of its own
            seed_generators(settings.seed + processes.rank(), device)
        state = folder.begin(splits)
        calibrating = _new_to(model, splits.calibrating)
        if saved:
            _say_what_calibration_lacks(saved, splits, calibrating, settings)
        folds = _folds(model, frames)
        heads = [fold.head for fold in folds if fold.head]
        try:
            if _has_weights(model):
                watched = splits.picking or splits.held_out
                fit(model, objective, frames, watched, settings, state, folder, loggers, heads, bool(splits.picking))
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
            task.finish(model, settings, frames, calibrating, folds)
        folder.conclude(model, state, frames.root)


def _model_to_start_from(path: str, task: str) -> Predictor:
    try:
        saved = load(path, "cpu")
    except ConfigError as error:
        raise ConfigError(f"{path} wraps your own network. Fine-tune that with your own code.") from error
    if saved.task != task:
        raise ConfigError(f"{path} is a {saved.task} model, and cannot be fine-tuned for {task}.")
    return saved


def _splits(settings: TrainSettings, task: str, folder: RunFolder, saved: Predictor | None) -> TrainingSplits:
    source = settings.data
    earlier = saved.description.trained_on.manifest if saved and source.follow_init else None
    if saved and not (earlier and earlier.digests("trained") and task == SEGMENTATION):
        if source.folds:
            logger.info("The weights to start from may know any fold, so frames are held out instead.")
        source = replace(source, folds=0)
    if source.root is None and source.street:
        with claimed(folder.path / "street", "street"):
            if processes.is_first():
                write_street(folder.path / "street")
        source = replace(source, root=str(folder.path / "street" / task))
    roles = _roles(settings, earlier) if task == SEGMENTATION else None
    return folder.split(read_training_data(source, task), lambda data: training_splits(data, source, roles, earlier))


def _new_to(model: Predictor, calibrating: Dataset) -> Dataset:
    """The calibration frames that have not trained the model, as a copy of one or through `init` they may have."""
    return screen(calibrating, model.description.trained_on.manifest, ["trained"], "calibration").frames


def _say_what_calibration_lacks(
    saved: Predictor, splits: TrainingSplits, calibrating: Dataset, settings: TrainSettings
) -> None:
    """Warn if the fine-tuned model's calibration will rest on fewer groups than that of the `saved` one."""
    before = _calibration_size(saved.description.trained_on.manifest)
    now = splits.calibration_size if splits.folds else calibrating.group_count
    cure = "Train without init=, add frames that are new to it, or run vision-uq calibrate on new frames afterwards."
    if not now:
        warn(f"Every held-out frame has trained {settings.init}, so the new model will have no calibration. {cure}")
    elif now < min(before, getattr(settings.calibration, "frames", before)):
        warn(
            f"{settings.init} was calibrated on {before} frames or groups, and the new model will be on only {now}, "
            f"which is {before - now} fewer. Its promises will be wider, and it will refuse the strictest. {cure}"
        )


def _calibration_size(manifest: Manifest) -> int:
    return len({entry.group or entry.digest for entry in manifest.having("calibrated")})


def _roles(settings: TrainSettings, earlier: Manifest | None) -> Roles:
    encoders = [x for name in ("encoder", "detail_encoder") if (x := getattr(settings.model, name, None))]
    cached = bool(encoders) and settings.cache.views > 0 and not any(x.tune_from for x in encoders)
    return Roles(settings.calibration.frames, cached, _calibration_size(earlier) if earlier else 0)


def _has_weights(model: Predictor) -> bool:
    return any(weight.requires_grad for weight in model.network.parameters())


def _folds(model: Predictor, frames: Dataset) -> list[Fold]:
    """Those of cross-validation, with untrained heads."""
    assert isinstance(model.network, Network)
    dealt = model.description.trained_on.manifest.folds
    return [
        Fold(
            number,
            frames.with_frames(frame for frame, own in zip(frames.frames, dealt, strict=True) if own == number),
            model,
            spare_head(model.network) if _has_weights(model) else None,
        )
        for number in sorted(set(dealt) - {NO_FOLD})
    ]
