"""Gradient descent: the data loaders, the Lightning trainer, and the batch-norm statistics afterwards."""

import logging
import os
import shutil
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from torch import nn
from torch.utils.data import DataLoader, Subset

from vision_uq.core.predictor import Predictor
from vision_uq.data.augmentation import Augmentation
from vision_uq.data.dataset import Dataset
from vision_uq.runtime import processes
from vision_uq.runtime.devices import choose_precision
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.progress import track
from vision_uq.settings import OptimisationSettings, TrainSettings
from vision_uq.training.checkpoint import TrainingState
from vision_uq.training.feature_cache import FeatureCache
from vision_uq.training.learner import Learner
from vision_uq.training.objective import Objective
from vision_uq.training.run_folder import RunFolder
from vision_uq.training.supervisor import STOP_SIGNALS, Supervisor
from vision_uq.training.views import CachedViews, Example, LiveViews, Schedule, Views

logger = logging.getLogger(__name__)

_LIGHTNING_PRECISION: dict[torch.dtype, Any] = {
    torch.float32: "32-true",
    torch.bfloat16: "bf16-mixed",
    torch.float16: "16-mixed",
}
# Batch-norm statistics settle long before a large data set ends.
BATCH_NORM_FRAMES = 1000


def fit(
    model: Predictor,
    objective: Objective,
    frames: Dataset,
    held_out: Dataset,
    settings: TrainSettings,
    state: TrainingState,
    folder: RunFolder,
) -> None:
    """Train `model` on from `state`, and leave it with its best weights, even if training diverges.

    Each process caches, trains on and validates its own share of the frames.
    """
    train, preprocessing, device = settings.train, model.description.preprocessing, model.device
    if train.batch_size % processes.count() or len(frames) < processes.count():
        raise ConfigError(
            f"{processes.count()} processes need a train.batch_size that they divide ({train.batch_size} now), and at "
            "least a training frame each."
        )
    augmentation = Augmentation(settings.augment, preprocessing, frames.ignore_index)
    views, plain_views = (
        Views(data[processes.share()], augmentation, objective.target, settings.seed + processes.rank())
        for data in (frames, held_out)
    )
    learner = Learner(model.network, objective, preprocessing, train, state)
    try:
        if state.step < train.steps:
            _descend(model, learner, views, plain_views, settings, folder)
    finally:
        learner.load_state_dict(state.best_weights)
        model.to(device)
    if train.recompute_batch_norm and processes.is_first():
        whole = Views(frames, augmentation, objective.target, settings.seed)
        plain = Schedule(lambda frame, _: whole[frame], len(frames), min(len(frames), BATCH_NORM_FRAMES), settings.seed)
        batches = track(DataLoader(plain, train.batch_size), "Recomputing batch norm")
        with torch.autocast(device.type, enabled=choose_precision(train.precision, device) != torch.float32):
            recompute_batch_norm(model.network, (preprocessing.normalise(x["pixels"].to(device)) for x, _ in batches))


def _descend(
    model: Predictor, learner: Learner, views: Views, plain_views: Views, settings: TrainSettings, folder: RunFolder
) -> None:
    train, device, rank = settings.train, model.device, processes.rank()
    precision, batch = choose_precision(train.precision, device), train.batch_size // processes.count()
    with ExitStack() as cleanup:
        source: Callable[[int, int], Example] = LiveViews(views)
        validation: Sequence[Example] | Views = plain_views
        if settings.cache.views > 0 and model.network.has_frozen_part:
            store = folder.path / f".features{rank}"
            cleanup.callback(shutil.rmtree, store, ignore_errors=True)
            if settings.cache.folder:
                store = Path(settings.cache.folder, f"process{rank}" if rank else "").expanduser()
            room, keep = settings.cache.memory_gb * 1e9, bool(settings.cache.folder)
            cache = FeatureCache(model, precision, room, store, keep, settings.cache.half)
            # A short run would never see the later views.
            count = min(settings.cache.views, -(-train.steps * batch // len(views)))
            source = CachedViews(cache.examples(views, count, "Caching training features"), len(views))
            validation = cache.examples(plain_views, 1, "Caching validation features")
        schedule = Schedule(source, len(views), train.steps * batch, settings.seed + rank)
        remaining = Subset(schedule, range(learner.state.step * batch, len(schedule)))
        supervisor = Supervisor(learner, train, _loader(validation, batch, train, device), folder, cleanup)
        with _quiet_lightning():
            model.network.train()
            _trainer(train, device, precision, supervisor).fit(learner, _loader(remaining, batch, train, device))
    if supervisor.stopped_by:
        logger.warning("Stopped after step %d. To go on, repeat the command with resume=true.", learner.state.step)
        raise KeyboardInterrupt if supervisor.stopped_by == signal.SIGINT else SystemExit(128 + supervisor.stopped_by)


@torch.no_grad()
def recompute_batch_norm(network: nn.Module, batches: Iterator[torch.Tensor]) -> None:
    """Replace the statistics of trained batch norms by their plain average over `batches`, with dropout off."""
    network.eval()
    norms = {m: m.momentum for m in network.modules() if isinstance(m, nn.BatchNorm2d) and m.weight.requires_grad}
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None
        norm.train()
    for images in batches:
        network(images)
    for norm, momentum in norms.items():
        norm.momentum = momentum
    network.eval()


def _loader(examples: Any, batch: int, settings: OptimisationSettings, device: torch.device) -> DataLoader:
    on_gpu, spare_cores = device.type == "cuda", max(0, (os.cpu_count() or 1) // _on_this_node() - 1)
    workers = (min(8, spare_cores) if on_gpu else 0) if settings.workers is None else settings.workers
    return DataLoader(
        examples, batch, num_workers=workers, pin_memory=on_gpu, collate_fn=_collate, worker_init_fn=_outlive_signals
    )


def _outlive_signals(_: int) -> None:
    """A terminal or a scheduler signals the loaders too, and the last step still needs them."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _collate(examples: list[Example]) -> Example:
    """Stack in the channels-last layout that the examples have already."""
    inputs = {
        name: torch.stack([features[name].permute(1, 2, 0) for features, _ in examples]).permute(0, 3, 1, 2)
        for name in examples[0][0]
    }
    return inputs, torch.stack([target for _, target in examples])


def _on_this_node() -> int:
    return int(os.environ["LOCAL_WORLD_SIZE"]) if processes.count() > 1 else 1


def _trainer(
    settings: OptimisationSettings, device: torch.device, precision: torch.dtype, supervisor: Supervisor
) -> lightning.Trainer:
    alone = processes.count() == 1
    return lightning.Trainer(
        accelerator=device.type,
        devices=[device.index] if alone and device.type == "cuda" else _on_this_node(),
        num_nodes=processes.count() // _on_this_node(),
        strategy="auto" if alone else "ddp",
        plugins=[LightningEnvironment() if alone else TorchElasticEnvironment()],
        use_distributed_sampler=False,
        precision=_LIGHTNING_PRECISION[precision],
        max_epochs=1,
        gradient_clip_val=settings.clip_gradient,
        callbacks=[supervisor],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Lightning's hints are about choices made here, which a user cannot act on."""
    hints = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    level = hints.level
    hints.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        hints.setLevel(level)
