"""The training loop: steps, validations and checkpoints, and a clean stop on a signal."""

import logging
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import torch
from lightning.fabric.loggers import Logger

from vision_uq.core.network import HeadEnsemble, Network
from vision_uq.core.predictor import Predictor
from vision_uq.data.augmentation import Augmentation
from vision_uq.data.dataset import Dataset
from vision_uq.runtime import processes
from vision_uq.runtime.background import Indexed
from vision_uq.runtime.devices import to_device
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.progress import Progress, track
from vision_uq.runtime.signals import deferred_signals
from vision_uq.settings.training import OptimisationSettings, TrainSettings
from vision_uq.training.batch_norm import recompute_batch_norm
from vision_uq.training.checkpoint import TrainingState
from vision_uq.training.fabric import launched_fabric, processes_on_this_node, training_precision
from vision_uq.training.feature_cache import FeatureCache
from vision_uq.training.learner import DROPOUT_COLUMN, Learner
from vision_uq.training.logs import TrainingLog
from vision_uq.training.objective import Objective
from vision_uq.training.run_folder import RunFolder
from vision_uq.training.views import (
    CachedViews,
    Example,
    Excerpts,
    FoldSchedule,
    LiveViews,
    Schedule,
    Views,
    load_batches,
)

logger = logging.getLogger(__name__)

# Batch-norm statistics converge long before a large data set ends.
BATCH_NORM_FRAMES = 1000


def fit(
    model: Predictor,
    objective: Objective,
    frames: Dataset,
    held_out: Dataset,
    settings: TrainSettings,
    state: TrainingState,
    folder: RunFolder,
    loggers: Sequence[Logger] = (),
    fold_heads: Sequence[Network] = (),
    picks: bool = True,
) -> None:
    """Train `model` on from `state`, and leave it with its best weights, even if training diverges.

    Each process caches, trains on and validates its own share of the frames. Each of the `fold_heads` is trained
    beside the model's own, without the frames of its fold. Unless validation `picks`, the last weights are the best.
    """
    train = settings.train
    preprocessing = model.description.preprocessing
    network = model.network
    assert isinstance(network, Network)
    network = HeadEnsemble([*network.members, *fold_heads]) if fold_heads else network
    if train.batch_size % processes.count() or len(frames) < processes.count():
        raise ConfigError(
            f"{processes.count()} processes need a train.batch_size that they divide ({train.batch_size} now), and at "
            "least a training frame each."
        )
    camera = getattr(model.description, "camera", None)
    augmentation = Augmentation(settings.augment, preprocessing, frames.ignore_index, camera)
    views, plain_views = (
        Views(
            data[processes.share()],
            augmentation,
            objective.target,
            settings.seed + processes.rank(),
            settings.cache.views_by_content,
        )
        for data in (frames, held_out)
    )
    learner = Learner(network, objective, preprocessing, train, state, len(frames), picks)
    try:
        if state.step < train.steps:
            _descend(model, learner, views, plain_views, settings, folder, loggers)
    finally:
        learner.restore_best()
        network.eval()
    if train.recompute_batch_norm and processes.is_first():
        whole = Views(frames, augmentation, objective.target, settings.seed, settings.cache.views_by_content)
        plain = Schedule(lambda frame, _: whole[frame], len(frames), min(len(frames), BATCH_NORM_FRAMES), settings.seed)
        loaded = load_batches(plain, train.batch_size, _threads(train, model.device))
        batches = track(loaded, "Recomputing batch norm", -(-len(plain) // train.batch_size))
        recompute_batch_norm(
            network, (preprocessing.normalise(to_device(x["pixels"], model.device)) for x, _ in batches)
        )


def _descend(
    model: Predictor,
    learner: Learner,
    views: Views,
    plain_views: Views,
    settings: TrainSettings,
    folder: RunFolder,
    loggers: Sequence[Logger],
) -> None:
    train = settings.train
    rank = processes.rank()
    threads = _threads(train, model.device)
    precision = training_precision(train.precision, model.device)
    batch = len(learner.network.members) * train.batch_size // processes.count()
    with ExitStack() as cleanup:
        log = None
        if processes.is_first():
            # The tables of an earlier model stay until this one replaces it.
            live = not folder.model.exists()
            log = cleanup.enter_context(TrainingLog(folder.path, settings, learner.state, loggers, live))
        source: Callable[[int, int], Example] = LiveViews(views)
        validation: Indexed[Example] = plain_views
        if settings.cache.views > 0 and learner.network.has_frozen_part:
            store = folder.path / f".vision-uq.features{rank}"
            cleanup.callback(shutil.rmtree, store, ignore_errors=True)
            if settings.cache.folder:
                store = Path(settings.cache.folder, f"process{rank}" if rank else "").expanduser()
            room = settings.cache.memory_gb * 1e9
            cache = FeatureCache(model, precision, room, store, bool(settings.cache.folder), settings.cache.half)
            # A short run would never see the later views.
            count = min(settings.cache.views, -(-train.steps * batch // len(views)))
            if settings.cache.most_views:
                count = min(count, max(1, settings.cache.most_views // processes.count() // len(views)))
            source = CachedViews(cache.examples(views, count, "Caching training features"), len(views))
            validation = cache.examples(plain_views, 1, "Caching validation features")
        own = [np.arange(len(views))]
        if folds := model.description.trained_on.manifest.folds:
            own = _frames_of_members(folds, len(learner.network.members))
        if (repeats := learner.objective.repeats) is not None:
            own = [places.repeat(repeats[processes.share()][places]) for places in own]
        drawn = FoldSchedule(source, own, batch // len(own), train.steps, settings.seed + rank)
        schedule = Excerpts(drawn, learner.objective.excerpt, settings.seed + rank)
        learner.begin(cleanup.enter_context(launched_fabric(model.device, precision)))
        batches = cleanup.enter_context(closing(load_batches(schedule, batch, threads, learner.state.step)))  # type: ignore[type-var]
        _take_steps(learner, batches, partial(load_batches, validation, batch, threads), train, folder, log)


def _frames_of_members(folds: Sequence[int], members: int) -> list[np.ndarray]:
    """Places among this process's frames. The last members are the folds' heads, and the others take every frame."""
    own = np.array(folds[processes.share()])
    heads = max(folds) + 1
    frames = [np.flatnonzero(own != fold) for fold in range(heads - members, heads)]
    if not all(map(len, frames)):
        raise ConfigError("There are too few frames to cross-validate in so many processes. Set data.folds=0.")
    return frames


def _take_steps(
    learner: Learner,
    batches: Iterator[Example],
    validation: Callable[[], Iterator[Example]],
    settings: OptimisationSettings,
    folder: RunFolder,
    log: TrainingLog | None,
) -> None:
    """After Ctrl-C or SIGTERM, the step ends and a checkpoint is written."""
    state = learner.state
    saved = time.monotonic()
    count = settings.validations
    validate_after = {-(-settings.steps * (n + 1) // count) for n in range(count)}
    with deferred_signals() as signals, Progress("Training", settings.steps, state.step) as progress:
        for batch in batches:
            learner.training_step(batch)
            if validating := state.step in validate_after:
                learner.validate(validation())
            # All processes must take the same way here, whichever of them got the signal.
            stop, due = processes.anywhere(bool(signals), time.monotonic() - saved >= 60 * settings.checkpoint_minutes)
            saving = stop or due or state.step == settings.steps
            if log:
                log.note_step()
                if validating or saving:
                    log.flush()
            if saving:
                learner.capture()
                if processes.is_first():
                    state.save(folder.checkpoint)
                saved = time.monotonic()
            latest = state.history[-1] if state.history else {}
            shown = (name for name in latest if name != "step" and not name.startswith(DROPOUT_COLUMN))
            progress.advance("  ".join(f"{name} {latest[name]:.3g}" for name in shown))
            if stop:
                logger.warning("Stopped after step %d. To go on, repeat the command with resume=true.", state.step)
                raise KeyboardInterrupt if signal.SIGINT in signals else SystemExit(128 + signal.SIGTERM)


def _threads(settings: OptimisationSettings, device: torch.device) -> int:
    spare_cores = max(1, (os.cpu_count() or 1) // processes_on_this_node() - 1)
    return (0 if device.type == "cpu" else min(8, spare_cores)) if settings.workers is None else settings.workers
