"""The Lightning module that trains any of the networks."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import lightning
import torch

from vision_uq.core.network import Network
from vision_uq.core.predictor import take_group
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.runtime import processes
from vision_uq.runtime.errors import TrainingError
from vision_uq.sampling.sampler import Features
from vision_uq.settings import OptimisationSettings
from vision_uq.training.checkpoint import TrainingState
from vision_uq.training.objective import Objective
from vision_uq.training.views import Example

WARM_UP_SHARE = 0.05


class Diverged(TrainingError):
    """The loss, the weights or the outputs are no longer finite."""


def learning_rate(settings: OptimisationSettings, step: int) -> float:
    """After `step` steps, as a share of the settings' rate."""
    if settings.schedule == "constant":
        return 1.0
    warm_up = min(1.0, (step + 1) / (WARM_UP_SHARE * settings.steps))
    return warm_up * (1 + math.cos(math.pi * step / settings.steps)) / 2


class Learner(lightning.LightningModule):
    """Goes on from `state`, and keeps its losses, history and best weights up to date."""

    def __init__(
        self,
        network: Network,
        objective: Objective,
        preprocessing: Preprocessing,
        settings: OptimisationSettings,
        state: TrainingState,
    ) -> None:
        super().__init__()
        self.network, self.objective, self.state = network, objective, state
        self._preprocessing, self._settings = preprocessing, settings
        if state.weights:
            self.load_state_dict(state.weights)
        state.best_weights = state.best_weights or self._copy_weights()

    def frozen_features(self, inputs: Features) -> Features:
        """From a batch of pixels, or of features that are cached already."""
        if "pixels" not in inputs:
            return inputs
        with torch.no_grad():
            return self.network.frozen(self._preprocessing.normalise(inputs["pixels"]))

    def training_step(self, batch: Example, index: int) -> torch.Tensor:
        inputs, targets = batch
        outputs = self.network.training_outputs(self.frozen_features(inputs))
        with torch.autocast(self.device.type, enabled=False):
            loss = self.objective(outputs, targets)
        mean = fmean(processes.gather(loss.item()))
        if not math.isfinite(mean):
            raise Diverged(f"the loss is {mean}")
        if not self.state.history:
            self._keep_unvalidated()
        self.state.losses.append(mean)
        return loss

    @torch.no_grad()
    def validate(self, batches: Iterable[Example]) -> None:
        """Judge the weights on this process's held-out `batches` together with the others'."""
        processes.copy_from_first(self.network.buffers())
        self.network.eval()
        finite = True
        for batch in batches:
            inputs, targets = self.trainer.strategy.batch_to_device(batch)
            with self.trainer.precision_plugin.forward_context():
                outputs = self.network.head(self.network.shared(self.frozen_features(inputs)))
                if finite := finite and bool(outputs.isfinite().all()):
                    self.objective.observe(outputs, targets)
        self.network.train()
        if any(processes.anywhere(not finite)):
            raise Diverged("the outputs are not finite")
        state, verdict = self.state, self.objective.verdict(processes.gather(self.objective.observed))
        since = int(state.history[-1]["step"]) if state.history else 0
        state.history.append({"step": state.step, "loss": fmean(state.losses[since:]), **verdict.figures})
        # An undefined cost, as from all-void masks, lets the later weights win.
        if not verdict.cost > state.best_cost:
            state.best_cost, state.best_weights = verdict.cost, self._copy_weights()

    def capture(self) -> TrainingState:
        """The state, with all that it takes to resume. Every process must call this."""
        state, random = self.state, {"cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self.device)
        state.weights, state.scaler = self._copy_weights(), self.trainer.precision_plugin.state_dict()
        if any(processes.anywhere(not _all_finite(state.weights.values()))):
            raise Diverged("the weights are not finite")
        moments = self.trainer.optimizers[0].state_dict()["state"]
        state.optimiser, state.random = (
            {f"{index}.{name}": x for index, members in groups for name, x in members.items()}
            for groups in (moments.items(), enumerate(processes.gather(random)))
        )
        return state

    def on_train_start(self) -> None:
        if self.state.scaler:
            self.trainer.precision_plugin.load_state_dict(self.state.scaler)

    def on_train_batch_start(self, batch: Example, index: int) -> None:
        # No sooner, since starting a data loader draws a random number.
        if index == 0 and (random := take_group(self.state.random, str(processes.rank()))):
            torch.set_rng_state(random["cpu"])
            if self.device.type == "cuda" and "cuda" in random:
                torch.cuda.set_rng_state(random["cuda"], self.device)

    def configure_optimizers(self) -> Any:
        settings, gentle = self._settings, set(self.network.pretrained_parameters())
        trained = [weight for weight in self.network.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in trained if weight not in gentle]},
            {"params": [w for w in trained if w in gentle], "lr": settings.learning_rate * settings.encoder_rate},
            {"params": list(self.objective.parameters()), "weight_decay": 0.0},
        ]
        common: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
        optimiser: torch.optim.Optimizer
        if settings.optimiser == "sgd":
            optimiser = torch.optim.SGD(groups, momentum=0.9, **common)
        elif settings.optimiser == "adagrad":
            optimiser = torch.optim.Adagrad(groups, **common)
        else:
            optimiser = torch.optim.AdamW(groups, **common)
        if saved := self.state.optimiser:
            moments = {int(index): take_group(saved, index) for index in {key.partition(".")[0] for key in saved}}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})
        start = self.state.step
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: learning_rate(settings, start + step))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _copy_weights(self) -> dict[str, torch.Tensor]:
        return {name: x.to("cpu", copy=True) for name, x in self.state_dict().items()}

    def _keep_unvalidated(self) -> None:
        """Until the first validation, the best weights are the last that gave a finite loss."""
        trained = ((name, x) for name, x in self.named_parameters() if x.requires_grad)
        current = {name: x.detach().clone() for name, x in (*trained, *self.named_buffers())}
        # Batch statistics can overflow while the loss is still finite.
        if _all_finite(current.values()):
            self.state.best_weights |= current


def _all_finite(tensors: Iterable[torch.Tensor]) -> bool:
    return bool(torch.stack([x.isfinite().all() for x in tensors]).all())
