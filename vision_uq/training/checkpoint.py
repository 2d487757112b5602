"""The state of an unfinished training run, and its file."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vision_uq.core.predictor import take_group
from vision_uq.model_file.format import CHECKPOINT, ModelFile, read_model_file, write_model_file
from vision_uq.runtime.errors import ModelFileError
from vision_uq.runtime.files import undefined_as_none


@dataclass
class TrainingState:
    """All that the remaining steps depend on, apart from the order of the examples, which follows from the seed.

    `recipe` holds the settings and the data that it is valid for. The `pinned` settings replace those of the command
    that resumes it. `weights` are the network's and the loss's, and `best_weights` those of the best validation.
    `optimiser` is keyed `PARAMETER.NAME`, and `random` `RANK.DEVICE`.
    """

    recipe: dict[str, Any]
    pinned: dict[str, Any] = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    best_cost: float = math.inf
    scaler: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    optimiser: dict[str, Tensor] = field(default_factory=dict)
    random: dict[str, Tensor] = field(default_factory=dict)

    @property
    def step(self) -> int:
        """The number of steps taken."""
        return len(self.losses)

    def save(self, path: Path) -> None:
        # Frozen weights are stored once.
        best = {name: x for name, x in self.best_weights.items() if not torch.equal(x.cpu(), self.weights[name])}
        groups = {"weights": self.weights, "best_weights": best, "optimiser": self.optimiser, "random": self.random}
        tensors = {f"{group}.{name}": x for group, members in groups.items() for name, x in members.items()}
        tensors["losses"] = torch.tensor(self.losses, dtype=torch.float64)
        tensors["best_cost"] = torch.tensor(self.best_cost, dtype=torch.float64)
        description = {
            "recipe": self.recipe,
            "pinned": self.pinned,
            "history": undefined_as_none(self.history),
            "scaler": self.scaler,
        }
        write_model_file(path, ModelFile(CHECKPOINT, description, tensors))

    @classmethod
    def load(cls, path: Path) -> "TrainingState":
        file = read_model_file(path)
        described = file.description
        tensors = {name: x.clone() for name, x in file.tensors.items()}
        if file.task != CHECKPOINT:
            raise ModelFileError(f"{path} is a finished model, and not a checkpoint. Move it.")
        history = [{key: math.nan if x is None else x for key, x in row.items()} for row in described["history"]]
        weights = take_group(tensors, "weights")
        return cls(
            described["recipe"],
            described["pinned"],
            tensors["losses"].tolist(),
            history,
            float(tensors["best_cost"]),
            described["scaler"],
            weights,
            weights | take_group(tensors, "best_weights"),
            take_group(tensors, "optimiser"),
            take_group(tensors, "random"),
        )
