"""The Lightning module that trains any of the networks."""

import math
from typing import Any

import lightning
import torch

from vision_uq.data.preprocessing import Preprocessing
from vision_uq.errors import TrainingError
from vision_uq.network import Network
from vision_uq.objective import Objective
from vision_uq.sampling.sampler import Features
from vision_uq.workflows.settings import OptimisationSettings
from vision_uq.workflows.views import Example

WARM_UP_SHARE = 0.05


class Learner(lightning.LightningModule):
    """Keeps the weights of the best validation so far in `best_weights`, and every validation in `history`."""

    def __init__(
        self, network: Network, objective: Objective, preprocessing: Preprocessing, settings: OptimisationSettings
    ) -> None:
        super().__init__()
        self.network, self.objective = network, objective
        self._preprocessing, self._settings = preprocessing, settings
        self.best_weights: dict[str, torch.Tensor] = {}
        self.history: list[dict[str, float]] = []
        self._best_cost = math.inf
        self._losses: list[torch.Tensor] = []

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
        self._losses.append(loss.detach())
        return loss

    def validation_step(self, batch: Example, index: int) -> None:
        inputs, targets = batch
        outputs = self.network.head(self.network.shared(self.frozen_features(inputs)))
        if not outputs.isfinite().all():
            raise TrainingError(f"Training diverged by step {self.global_step}. Lower train.learning_rate.")
        self.objective.observe(outputs, targets)

    def on_validation_epoch_end(self) -> None:
        verdict = self.objective.verdict()
        loss = float(torch.stack(self._losses).mean())
        self._losses.clear()
        self.history.append({"step": self.global_step, "loss": loss, **verdict.figures})
        # An undefined cost, as from all-void masks, lets the later weights win.
        if not verdict.cost > self._best_cost:
            self._best_cost = verdict.cost
            self.best_weights = {name: x.to("cpu", copy=True) for name, x in self.network.state_dict().items()}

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
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, self._rate)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _rate(self, step: int) -> float:
        if self._settings.schedule == "constant":
            return 1.0
        warm_up = min(1.0, (step + 1) / (WARM_UP_SHARE * self._settings.steps))
        return warm_up * (1 + math.cos(math.pi * step / self._settings.steps)) / 2
