"""The files of a training run, and what may be done with those of an earlier one."""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vision_uq.core.predictor import Predictor
from vision_uq.data.dataset import Dataset
from vision_uq.model_file.migrations.checkpoint import readings_of
from vision_uq.runtime import processes
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.files import write_json
from vision_uq.runtime.outputs import Outputs, claimed
from vision_uq.settings.training import TrainSettings
from vision_uq.settings.values import as_override, flatten, with_values, without_folders
from vision_uq.splits.data_folder import POINTER, note_data_folder
from vision_uq.splits.training import TrainingSplits
from vision_uq.training.checkpoint import TrainingState
from vision_uq.training.logs import HISTORY, STEPS, write_curves

logger = logging.getLogger(__name__)

MODEL, CHECKPOINT, LAST_GOOD = "model.safetensors", "checkpoint.safetensors", "last_good.safetensors"
_SETTINGS = "settings.json"
# How each of a run's files begins.
_BEGINNINGS = {
    **dict.fromkeys((MODEL, CHECKPOINT, LAST_GOOD), rb'.{8}\{"__metadata__":\{"vision_uq"'),
    STEPS: rb"step,loss,learning_rate\r\n",
    HISTORY: rb"step,loss[,\r]|$",
    _SETTINGS: rb'\{\s.*"out": .*"seed": .*"device": .*"overwrite": ',
}
# Settings that say where and how a run is carried out, and not what it learns.
_FREE = {
    "out", "device", "overwrite", "resume", "data.root",
    "cache.folder", "cache.memory_gb", "train.workers", "train.checkpoint_minutes",
}  # fmt: skip
_FRAMES, _PROCESSES = "list of frames and classes", "number of processes"


class RunFolder:
    """Making one refuses to replace earlier work unasked.

    `finished` says that there is nothing left to resume. `settings` are those to train with: a checkpoint may pin some.
    """

    def __init__(self, settings: TrainSettings, outputs: Outputs) -> None:
        self.settings = settings
        self.path = outputs.folder
        self.model = self.path / MODEL
        self.checkpoint = self.path / CHECKPOINT
        self.last_good = self.path / LAST_GOOD
        self.finished = False
        self._outputs = outputs
        self._state: TrainingState | None = None
        if settings.resume and self.checkpoint.exists():
            self._state = TrainingState.load(self.checkpoint)
            self.settings = with_values(settings, self._state.pinned)
            if self.settings != settings:
                logger.info("The checkpoint keeps its own model and splits, whatever the settings say of them.")
        elif not settings.overwrite:
            self._refuse_earlier_run()
        if not self.finished:
            self._own_unlisted_run()
            outputs.check(*_BEGINNINGS, POINTER)

    def split(self, data: Dataset, divide: Callable[[Dataset], TrainingSplits]) -> TrainingSplits:
        """Divide the data as the checkpoint's run did, if there is one."""
        recipe = self._state.recipe if self._state else {}
        for reading in readings_of(data, recipe):
            splits = divide(reading)
            if recipe.get(_FRAMES) in (None, _fingerprint(splits)):
                return splits
        raise ConfigError(
            f"The run in {self.path} had another list of frames and classes. Resume it on the data that it was "
            "started with, or choose another out=DIR."
        )

    def begin(self, splits: TrainingSplits) -> TrainingState:
        """The checkpoint's state if the run resumes, and otherwise a new one."""
        recipe = _what_is_learnt(self.settings) | {_FRAMES: _fingerprint(splits), _PROCESSES: processes.count()}
        state = self._state or TrainingState(recipe)
        self._require_same(state.recipe, recipe)
        if len(set(processes.gather(state.step))) > 1:
            raise ConfigError(f"Not every process sees {self.checkpoint}. Put out=DIR on a shared file system.")
        if self.settings.resume:
            logger.info("Resuming after step %d." if self._state else "No checkpoint, so from step %d.", state.step)
        return state

    def conclude(self, model: Predictor, state: TrainingState, data_folder: Path) -> None:
        """Replace the checkpoint, and any earlier run, by the finished model. Every process must call this."""
        with self._outputs.staged() as staging:
            if processes.is_first():
                model.save(staging / MODEL)
                write_json(staging / _SETTINGS, without_folders(asdict(self.settings)))
                note_data_folder(staging / POINTER, self.path, data_folder)
                if state.step:
                    write_curves(staging, self.settings.train, state)

    def _refuse_earlier_run(self) -> None:
        if self.checkpoint.exists():
            raise ConfigError(
                f"{self.path} holds an unfinished run. Add resume=true, or start anew with overwrite=true."
            )
        if not self._holds(MODEL):
            return
        if not (self.settings.resume and self._holds(_SETTINGS)):
            raise ConfigError(
                f"{self.path} holds a finished model. Choose another out=DIR, or replace it with overwrite=true."
            )
        earlier = json.loads((self.path / _SETTINGS).read_bytes())
        self._require_same(_what_is_learnt(earlier), _what_is_learnt(self.settings))
        self.finished = True

    def _own_unlisted_run(self) -> None:
        """A run that is copied to another machine often loses its hidden ledger, and must resume all the same."""
        if self._holds(CHECKPOINT) or self._holds(MODEL):
            for name in _BEGINNINGS.keys() - self._outputs.names:
                if self._holds(name):
                    self._outputs.own(name, self.path / name)

    def _holds(self, name: str) -> bool:
        """Whether the file of this name is there, and is what a run writes under it."""
        if not (self.path / name).is_file():
            return False
        with (self.path / name).open("rb") as file:
            return bool(re.match(_BEGINNINGS[name], file.read(8192), re.DOTALL))

    def _require_same(self, earlier: dict[str, Any], now: dict[str, Any]) -> None:
        if differing := [key for key in earlier if key in now and earlier[key] != now[key]]:
            key = differing[0]
            cure = " ".join(as_override(key, earlier[key]) for key in differing if key != _PROCESSES)
            raise ConfigError(
                f"The run in {self.path} had another {key}: {earlier[key]}, not {now[key]}. Resume it as it was "
                f"started{cure and ', with '}{cure}, or choose another out=DIR."
            )


@contextmanager
def run_folder(settings: TrainSettings) -> Iterator[RunFolder]:
    """Hold `settings.out` for a training run."""
    with claimed(Path(settings.out).expanduser(), "train", settings.overwrite) as outputs:
        yield RunFolder(settings, outputs)


def check_run_folder(settings: TrainSettings) -> None:
    """Raise what training would, where the run's folder holds earlier work or files of the user's."""
    with run_folder(settings):
        pass


def _what_is_learnt(settings: TrainSettings | dict[str, Any]) -> dict[str, Any]:
    flat = without_folders(flatten(settings))
    return {key: value for key, value in flat.items() if key not in _FREE and not key.startswith("logger.")}


def _fingerprint(splits: TrainingSplits) -> str:
    names = ([frame.name for frame in part.frames] for part in (splits.frames, splits.held_out))
    return hashlib.sha256(json.dumps([splits.frames.classes, *names]).encode()).hexdigest()[:12]
