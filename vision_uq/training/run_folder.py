"""The files of a training run, and what may be done with those of an earlier one."""

import hashlib
import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vision_uq.core.predictor import Predictor
from vision_uq.data.dataset import Dataset
from vision_uq.runtime import processes
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.files import remove_leftovers, write_json
from vision_uq.settings.training import TrainSettings
from vision_uq.settings.values import flatten
from vision_uq.training.checkpoint import TrainingState

logger = logging.getLogger(__name__)

# Settings that say where and how a run is carried out, and not what it learns.
_FREE = {
    "out", "device", "overwrite", "resume", "data.root",
    "cache.folder", "cache.memory_gb", "train.workers", "train.checkpoint_minutes",
}  # fmt: skip
_ORDER = "order of frames"


def _is_free(key: str) -> bool:
    return key in _FREE or key.startswith("logger.")


class RunFolder:
    """Making one refuses to replace earlier work unasked. `finished` says that there is nothing left to resume."""

    def __init__(self, settings: TrainSettings) -> None:
        self._settings, self.path = settings, Path(settings.out).expanduser()
        self.model, self.checkpoint, self.last_good = (
            self.path / f"{name}.safetensors" for name in ("model", "checkpoint", "last_good")
        )
        self._record = self.path / "settings.json"
        self._resuming = settings.resume and self.checkpoint.exists()
        self.finished = False
        self._state: TrainingState | None = None
        if self._resuming or settings.overwrite:
            return
        if self.checkpoint.exists():
            raise ConfigError(
                f"{self.path} holds an unfinished run. Add resume=true, or start anew with overwrite=true."
            )
        if self.model.exists() and not (settings.resume and self._record.exists()):
            raise ConfigError(
                f"{self.path} holds a finished model. Choose another out=DIR, or replace it with overwrite=true."
            )
        if self.model.exists():
            self._require_same(flatten(json.loads(self._record.read_bytes())), flatten(settings))
            self.finished = True

    @property
    def sorts_by_number(self) -> bool:
        """Whether frame2 comes before frame10. An older checkpoint's order, and so its splits, went by letter."""
        return not self._resuming or _ORDER in self._saved_state().recipe

    @property
    def predates_folds(self) -> bool:
        """Whether it resumes an older checkpoint, whose run held frames out whatever the experiment does now."""
        return self._resuming and "data.folds" not in self._saved_state().recipe

    @property
    def predates_windows(self) -> bool:
        """Whether it resumes an older checkpoint, whose 16-bit photos kept their top 8 bits."""
        return self._resuming and "data.window" not in self._saved_state().recipe

    def begin(self, frames: Dataset, held_out: Dataset) -> TrainingState:
        """The checkpoint's state if the run resumes, and otherwise a new one."""
        data = [frames.classes, *([frame.name for frame in part.frames] for part in (frames, held_out))]
        recipe = {key: value for key, value in flatten(self._settings).items() if not _is_free(key)}
        recipe["list of frames and classes"] = hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]
        recipe["number of processes"] = processes.count()
        recipe[_ORDER] = "by number"
        state = self._saved_state() if self._resuming else TrainingState(recipe)
        self._require_same(state.recipe, recipe)
        if len(set(processes.gather(state.step))) > 1:
            raise ConfigError(f"Not every process sees {self.checkpoint}. Put out=DIR on a shared file system.")
        if self._settings.resume:
            logger.info("Resuming after step %d." if self._resuming else "No checkpoint, so from step %d.", state.step)
        self.path.mkdir(parents=True, exist_ok=True)
        if processes.is_first():
            remove_leftovers(self.path)
        return state

    def conclude(self, model: Predictor) -> None:
        """The checkpoint goes last, so that a failure here loses nothing."""
        model.save(self.model)
        write_json(self._record, asdict(self._settings))
        self.checkpoint.unlink(missing_ok=True)

    def _saved_state(self) -> TrainingState:
        self._state = self._state or TrainingState.load(self.checkpoint)
        return self._state

    def _require_same(self, earlier: dict[str, Any], now: dict[str, Any]) -> None:
        """A setting that only one side has is from another release, unless the run depends on it."""
        for key in (key for key in earlier if key in now and not _is_free(key) and earlier[key] != now[key]):
            raise ConfigError(
                f"The run in {self.path} had another {key}: {earlier[key]}, not {now[key]}. Resume it as it was "
                "started, or choose another out=DIR."
            )
