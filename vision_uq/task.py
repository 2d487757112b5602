"""The few things that each task offers, so that workflows need not ask which task they serve."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from vision_uq.core.folds import Fold
from vision_uq.core.pipeline import Job
from vision_uq.core.predictor import Predictor
from vision_uq.data.dataset import Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.exporting.plan import ExportPlan
from vision_uq.report.page import Section
from vision_uq.report.verdict import Verdict
from vision_uq.settings.commands import EvalSettings, ExportSettings, PredictSettings
from vision_uq.settings.training import TrainSettings
from vision_uq.splits.provenance import Provenance
from vision_uq.training.objective import Objective


@dataclass(frozen=True)
class Evaluation:
    """What goes into `metrics.json`, `frames.csv` and `report.html`."""

    metrics: dict[str, Any]
    rows: list[dict[str, Any]]
    sections: list[Section]


@dataclass(frozen=True)
class Prediction:
    """For one unlabelled frame: its cells of `frames.csv`, its picture (RGB uint8), and what else is to be written.

    `raw` holds named arrays. Each of the `masks`, uint8 (H, W), goes into the folder of its name. `files` are written
    as they are, by their paths below the output folder.
    """

    row: dict[str, Any]
    overlay: np.ndarray | None
    raw: dict[str, np.ndarray] = field(default_factory=dict)
    masks: dict[str, np.ndarray] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)


class Task(Protocol):
    """The `task` module of a task's package. Where a model is passed, it is the kind that `create` returns."""

    @property
    def HEADLINE(self) -> Sequence[str]:
        """The keys of the metrics that a summary gives."""

    @property
    def LossSettings(self) -> type: ...

    @property
    def ExportPlan(self) -> Callable[[Any, ExportSettings], ExportPlan]: ...

    def create(
        self, settings: TrainSettings, frames: Dataset, preprocessing: Preprocessing, provenance: Provenance
    ) -> tuple[Predictor, Objective]:
        """An untrained model for these training frames, and what to train it towards."""

    def finish(
        self, model: Any, settings: TrainSettings, frames: Dataset, held_out: Dataset | None, folds: Sequence[Fold] = ()
    ) -> None:
        """Whatever follows gradient descent, such as calibration on the `folds` or else on the `held_out` frames."""

    def recalibrate(self, model: Any, frames: Dataset, samples: int) -> None:
        """Fit a trained model's calibration anew."""

    def adapt_data(self, model: Any, data: Dataset) -> Dataset:
        """A whole data set as the model should see it. Raise or warn where it does not suit the model."""

    def evaluate(self, model: Any, frames: Dataset, settings: EvalSettings, out: Path) -> Evaluation:
        """Run the model on the frames, each process on its share. Files that only this task has go into `out`."""

    def prediction_job(self, model: Any, settings: PredictSettings) -> Job[Prediction]:
        """Check the settings, and return the work on unlabelled photos."""

    def conclude_prediction(
        self, model: Any, settings: PredictSettings, rows: Iterable[dict[str, Any]], out: Path
    ) -> None:
        """Write into `out` whatever needs all rows of `frames.csv`. Those of one video come together, in order."""

    def verdict(self, metrics: Mapping[str, Any]) -> Verdict | None:
        """From the content of `metrics.json`."""

    def comparison_sections(self, runs: Mapping[str, Mapping[str, Any]]) -> list[Section]:
        """From the content of each named run's `metrics.json`."""
