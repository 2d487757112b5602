"""Gradient descent: the data loaders, the Lightning trainer, and the batch-norm statistics afterwards."""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn
from torch.utils.data import DataLoader

from vision_uq.data.augmentation import Augmentation
from vision_uq.data.dataset import Dataset
from vision_uq.devices import choose_precision
from vision_uq.objective import Objective
from vision_uq.predictor import Predictor
from vision_uq.progress import Progress, track
from vision_uq.workflows.feature_cache import FeatureCache
from vision_uq.workflows.learner import Learner
from vision_uq.workflows.settings import OptimisationSettings, TrainSettings
from vision_uq.workflows.views import CachedViews, Example, LiveViews, Schedule, Views

_LIGHTNING_PRECISION: dict[torch.dtype, Any] = {
    torch.float32: "32-true",
    torch.bfloat16: "bf16-mixed",
    torch.float16: "16-mixed",
}
# Batch-norm statistics settle long before a large data set ends.
BATCH_NORM_FRAMES = 1000


def fit(
    model: Predictor, objective: Objective, frames: Dataset, held_out: Dataset, settings: TrainSettings
) -> list[dict[str, float]]:
    """Train `model`, leave it with its best weights, and return a row for each validation."""
    train, preprocessing, device = settings.train, model.description.preprocessing, model.device
    precision = choose_precision(train.precision, device)
    augmentation = Augmentation(settings.augment, preprocessing, frames.ignore_index)
    views, plain_views = (Views(data, augmentation, objective.target, settings.seed) for data in (frames, held_out))
    learner = Learner(model.network, objective, preprocessing, train)

    with tempfile.TemporaryDirectory(prefix=".features-", dir=Path(settings.out).expanduser()) as spill:
        source: Callable[[int, int], Example] = LiveViews(views)
        validation: Sequence[Example] | Views = plain_views
        if settings.cache.views > 0 and model.network.has_frozen_part:
            folder = Path(settings.cache.folder or spill).expanduser()
            room, keep = settings.cache.memory_gb * 1e9, bool(settings.cache.folder)
            cache = FeatureCache(model, precision, room, folder, keep, settings.cache.half)
            # A short run would never see the later views.
            count = min(settings.cache.views, -(-train.steps * train.batch_size // len(frames)))
            source = CachedViews(cache.examples(views, count, "Caching training features"), len(frames))
            validation = cache.examples(plain_views, 1, "Caching validation features")
        schedule = Schedule(source, len(frames), train.steps * train.batch_size, settings.seed)
        with Progress("Training", train.steps) as progress, _quiet_lightning():
            model.network.train()
            trainer = _trainer(train, device, precision, progress)
            trainer.fit(learner, _loader(schedule, train, device), _loader(validation, train, device))

    model.network.load_state_dict(learner.best_weights)
    model.to(device)
    if train.recompute_batch_norm:
        plain = Schedule(lambda frame, _: views[frame], len(frames), min(len(frames), BATCH_NORM_FRAMES), settings.seed)
        batches = track(DataLoader(plain, train.batch_size), "Recomputing batch norm")
        with torch.autocast(device.type, enabled=precision != torch.float32):
            recompute_batch_norm(model.network, (preprocessing.normalise(x["pixels"].to(device)) for x, _ in batches))
    return learner.history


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


def _loader(examples: Any, settings: OptimisationSettings, device: torch.device) -> DataLoader:
    on_gpu = device.type == "cuda"
    workers = (min(8, (os.cpu_count() or 1) - 1) if on_gpu else 0) if settings.workers is None else settings.workers
    return DataLoader(examples, settings.batch_size, num_workers=workers, pin_memory=on_gpu, collate_fn=_collate)


def _collate(examples: list[Example]) -> Example:
    """Stack in the channels-last layout that the examples have already."""
    inputs = {
        name: torch.stack([features[name].permute(1, 2, 0) for features, _ in examples]).permute(0, 3, 1, 2)
        for name in examples[0][0]
    }
    return inputs, torch.stack([target for _, target in examples])


def _trainer(
    settings: OptimisationSettings, device: torch.device, precision: torch.dtype, progress: Progress
) -> lightning.Trainer:
    return lightning.Trainer(
        accelerator=device.type,
        devices=[device.index] if device.type == "cuda" else 1,
        precision=_LIGHTNING_PRECISION[precision],
        max_epochs=1,
        val_check_interval=1,
        num_sanity_val_steps=0,
        gradient_clip_val=settings.clip_gradient,
        callbacks=[_Pacing(settings, progress)],
        plugins=[LightningEnvironment()],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )


class _Pacing(lightning.Callback):
    """Shows progress, and validates at even intervals of which the last ends with the last step."""

    def __init__(self, settings: OptimisationSettings, progress: Progress) -> None:
        self._progress = progress
        self._validate_after = {
            -(-settings.steps * (n + 1) // settings.validations) for n in range(settings.validations)
        }

    def on_train_batch_end(
        self, trainer: lightning.Trainer, learner: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        latest = learner.history[-1] if learner.history else {}
        self._progress.advance("  ".join(f"{name} {value:.3g}" for name, value in latest.items() if name != "step"))
        trainer.val_check_batch = 1 if index + 1 in self._validate_after else index + 2


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Lightning's hints are about choices made here, which a user cannot act on."""
    logger = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        logger.setLevel(level)
