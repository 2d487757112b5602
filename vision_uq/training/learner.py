"""Gradient steps, validation and the state between them, for any of the networks."""

import logging
import math
from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from vision_uq.core.network import Network
from vision_uq.core.predictor import take_group
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.runtime import processes
from vision_uq.runtime.devices import computing_in, to_device
from vision_uq.runtime.errors import TrainingError
from vision_uq.sampling.learned import dropout_penalty, learned_layers
from vision_uq.sampling.sampler import Features
from vision_uq.settings.training import OptimisationSettings
from vision_uq.training.checkpoint import TrainingState
from vision_uq.training.muon import Muon
from vision_uq.training.objective import Objective, Validation
from vision_uq.training.views import Example

logger = logging.getLogger(__name__)

WARM_UP_SHARE = 0.05
# The logit of a learned dropout rate has whole units to travel, so it learns this many times as fast as the weights.
DROPOUT_SPEED = 10
# The names of the learned rates in the history begin with this.
DROPOUT_COLUMN = "dropout/"
# The steps between the copies of the weights that a run falls back on if it diverges before its first validation.
KEEP_EVERY = 100
_OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "muon": Muon,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
    "adagrad": torch.optim.Adagrad,
}


class Diverged(TrainingError):
    """The loss, the weights or the outputs are no longer finite."""


def learning_rate(settings: OptimisationSettings, step: int) -> float:
    """After `step` steps, as a share of the settings' rate."""
    if settings.schedule == "constant":
        return 1.0
    warm_up = min(1.0, (step + 1) / (WARM_UP_SHARE * settings.steps))
    return warm_up * (1 + math.cos(math.pi * step / settings.steps)) / 2


class _Loss(nn.Module):
    """From a batch to its loss, as one module, so that Fabric can share its gradients between processes."""

    def __init__(self, network: Network, objective: Objective, preprocessing: Preprocessing, frames: int) -> None:
        super().__init__()
        self.network = network
        self.objective = objective
        self._preprocessing = preprocessing
        self._frames = frames
        self._learns_dropout = bool(learned_layers(network))

    def frozen_features(self, inputs: Features) -> Features:
        """From a batch of pixels, or of features that are cached already."""
        if "pixels" not in inputs:
            return inputs
        with torch.no_grad():
            return self.network.frozen(self._preprocessing.normalise(inputs["pixels"]))

    def forward(self, inputs: Features, targets: np.ndarray) -> torch.Tensor:
        """The members of an ensemble take equal parts of the batch, and their losses add up."""
        frozen = self.frozen_features(inputs)
        members = self.network.members
        losses = []
        for index, member in enumerate(members):
            own = slice(index * len(targets) // len(members), (index + 1) * len(targets) // len(members))
            outputs = member.training_outputs({name: x[own] for name, x in frozen.items()})
            with computing_in(torch.float32, next(iter(frozen.values())).device):
                losses.append(self.objective(outputs, targets[own]))
        loss = torch.stack(losses).sum()
        if not self._learns_dropout:
            return loss
        # A row is a frame, since the pixels of one are far from independent.
        penalty = dropout_penalty(self.network, self._frames, length_scale=0)
        # Only its gradient is added, so that the logged loss can be compared with that of fixed rates.
        return loss + (penalty - penalty.detach())


class Learner:
    """Goes on from `state`, and keeps its losses, history and best weights up to date.

    Fabric looks after the precision, the scaling of gradients and their exchange between processes. Unless
    validation `picks`, it is only logged, and the latest weights count as the best. `frames` counts the training
    frames of all processes.
    """

    def __init__(
        self,
        network: Network,
        objective: Objective,
        preprocessing: Preprocessing,
        settings: OptimisationSettings,
        state: TrainingState,
        frames: int,
        picks: bool = True,
    ) -> None:
        self._picks = picks
        self.network = network
        self.objective = objective
        self.state = state
        self._settings = settings
        self._loss = _Loss(network, objective, preprocessing, frames)
        if state.weights:
            self._loss.load_state_dict(state.weights)
        state.best_weights = state.best_weights or self._copy_weights()

    def begin(self, fabric: Fabric) -> None:
        """Set up the optimiser and the random state as they were after the last step."""
        state = self.state
        self._fabric = fabric
        self._device = fabric.device
        optimiser = _optimiser(self.network, self.objective.to(self._device), self._settings, state.optimiser)
        self._wrapped, self._optimiser = fabric.setup(self._loss.train(), optimiser)
        taken = state.step
        self._schedule = LambdaLR(self._optimiser, lambda since: learning_rate(self._settings, taken + since))
        if state.scaler:
            fabric.strategy.precision.load_state_dict(state.scaler)
        if random := take_group(state.random, str(processes.rank())):
            torch.set_rng_state(random["cpu"])
            if self._device.type != "cpu" and self._device.type in random:
                torch.get_device_module(self._device).set_rng_state(random[self._device.type], self._device)

    def training_step(self, batch: Example) -> None:
        inputs, targets = batch
        state = self.state
        settings = self._settings
        loss = self._wrapped(self._uploaded(inputs), targets)
        mean = fmean(processes.gather(loss.item())) / len(self.network.members)
        if not math.isfinite(mean):
            raise Diverged(f"the loss is {mean}")
        if not state.history and state.step % KEEP_EVERY == KEEP_EVERY - 1:
            self._keep_unvalidated()
        self._optimiser.zero_grad()
        self._fabric.backward(loss)
        if settings.clip_gradient:
            limit = settings.clip_gradient * math.sqrt(len(self.network.members))
            self._fabric.clip_gradients(self._wrapped, self._optimiser, max_norm=limit, error_if_nonfinite=False)
        self._optimiser.step()
        self._schedule.step()
        state.losses.append(mean)

    @torch.no_grad()
    def validate(self, batches: Iterable[Example]) -> None:
        """Score the weights on this process's held-out `batches` together with the others'. Members count alike.

        Where no process has any, the latest weights count as the best.
        """
        processes.copy_from_first(self.network.buffers())
        self.network.eval()
        finite = True
        scored = False
        for inputs, targets in batches:
            scored = True
            with self._fabric.autocast():
                frozen = self._loss.frozen_features(self._uploaded(inputs))
                members = [member.head(member.shared(frozen)) for member in self.network.members]
            if finite := finite and _all_finite(members):
                for outputs in members:
                    self.objective.observe(outputs, targets)
        self.network.train()
        diverged, scored = processes.anywhere(not finite, scored)
        if diverged or not (scored or _all_finite(self._loss.state_dict().values())):
            raise Diverged("the outputs are not finite")
        state = self.state
        found = Validation(math.inf, {})
        if scored:
            found = self.objective.validation(processes.gather(self.objective.observed))
        since = int(state.history[-1]["step"]) if state.history else 0
        rates = {DROPOUT_COLUMN + name: rate for name, rate in self._learned_rates().items()}
        state.history.append({"step": state.step, "loss": fmean(state.losses[since:]), **found.figures, **rates})
        # An undefined cost, as from all-void masks, lets the later weights win.
        if not (self._picks and found.cost > state.best_cost):
            state.best_cost = found.cost
            state.best_weights = self._copy_weights()

    def capture(self) -> TrainingState:
        """The state, with all that it takes to resume. Every process must call this."""
        state = self.state
        random = {"cpu": torch.get_rng_state()}
        if self._device.type != "cpu":
            random[self._device.type] = torch.get_device_module(self._device).get_rng_state(self._device)
        state.weights = self._copy_weights()
        state.scaler = self._fabric.strategy.precision.state_dict()
        if any(processes.anywhere(not _all_finite(state.weights.values()))):
            raise Diverged("the weights are not finite")
        moments = self._optimiser.state_dict()["state"]
        state.optimiser, state.random = (
            {f"{index}.{name}": x for index, members in groups for name, x in members.items()}
            for groups in (moments.items(), enumerate(processes.gather(random)))
        )
        return state

    def restore_best(self) -> None:
        self._loss.load_state_dict(self.state.best_weights)
        if (rates := self._learned_rates()) and processes.is_first():
            logger.info("Learned dropout rates: %s.", ", ".join(f"{name} {rate:.3f}" for name, rate in rates.items()))

    def _learned_rates(self) -> dict[str, float]:
        """Those of the first member."""
        return {name: layer.p for name, layer in learned_layers(self.network.members[0]).items()}

    def _uploaded(self, inputs: Features) -> Features:
        return {name: to_device(x, self._device) for name, x in inputs.items()}

    def _copy_weights(self) -> dict[str, torch.Tensor]:
        return {name: x.to("cpu", copy=True) for name, x in self._loss.state_dict().items()}

    def _keep_unvalidated(self) -> None:
        """Until the first validation, the best weights are recent ones that gave a finite loss."""
        # Batch statistics can overflow while the loss is still finite.
        if _all_finite((weights := self._copy_weights()).values()):
            self.state.best_weights = weights


def _optimiser(
    network: Network, objective: Objective, settings: OptimisationSettings, saved: dict[str, torch.Tensor]
) -> torch.optim.Optimizer:
    gentle = set(network.pretrained_parameters())
    logits = dict.fromkeys(layer.logit for layer in learned_layers(network).values())
    trained = [weight for weight in network.parameters() if weight.requires_grad and weight not in logits]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in trained if weight not in gentle]},
        {"params": [w for w in trained if w in gentle], "lr": settings.learning_rate * settings.encoder_rate},
        {"params": list(objective.parameters()), "weight_decay": 0.0},
        {"params": list(logits), "weight_decay": 0.0, "lr": settings.learning_rate * DROPOUT_SPEED},
    ]
    optimiser = _OPTIMISERS[settings.optimiser](groups, lr=settings.learning_rate, weight_decay=settings.weight_decay)
    if saved:
        moments = {int(index): take_group(saved, index) for index in {key.partition(".")[0] for key in saved}}
        optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})
    return optimiser


def _all_finite(tensors: Iterable[torch.Tensor]) -> bool:
    return bool(torch.stack([x.isfinite().all() for x in tensors]).all())
