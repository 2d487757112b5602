"""What happens between training steps: validation, logs, checkpoints, and stopping on a signal."""

import signal
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import Any

import lightning

from vision_uq.runtime import processes
from vision_uq.runtime.progress import Progress
from vision_uq.settings import OptimisationSettings
from vision_uq.training.learner import Learner
from vision_uq.training.logs import TrainingLog
from vision_uq.training.run_folder import RunFolder
from vision_uq.training.views import Example

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Supervisor(lightning.Callback):
    """After Ctrl-C or SIGTERM, the step ends, a checkpoint is written and `stopped_by` names the signal.

    What it opens, `cleanup` closes.
    """

    def __init__(
        self,
        learner: Learner,
        settings: OptimisationSettings,
        validation: Iterable[Example],
        folder: RunFolder,
        cleanup: ExitStack,
    ) -> None:
        self._learner, self._validation, self._folder = learner, validation, folder
        self._interval, self._saved = 60 * settings.checkpoint_minutes, time.monotonic()
        self._steps, count = settings.steps, settings.validations
        self._validate_after = {-(-settings.steps * (n + 1) // count) for n in range(count)}
        self._progress = cleanup.enter_context(Progress("Training", settings.steps, learner.state.step))
        self._log = None
        if processes.is_first():
            self._log = cleanup.enter_context(closing(TrainingLog(folder.path, settings, learner.state)))
        self._received: int | None = None
        self.stopped_by: int | None = None

    def on_train_start(self, *_: Any) -> None:
        # Lightning has set its own handlers by now, and puts the caller's back when it ends.
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, lambda number, _: setattr(self, "_received", number))

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        state = self._learner.state
        if validating := state.step in self._validate_after:
            self._learner.validate(self._validation)
        # All processes must take the same way here, whichever of them got the signal.
        stop, due = processes.anywhere(self._received is not None, time.monotonic() - self._saved >= self._interval)
        saving = stop or due or state.step == self._steps
        if self._log:
            self._log.note_step()
            if validating or saving:
                self._log.flush()
        if saving:
            self._learner.capture()
            if processes.is_first():
                state.save(self._folder.checkpoint)
            self._saved = time.monotonic()
        if stop:
            self.stopped_by, trainer.should_stop = self._received or signal.SIGTERM, True
        latest = state.history[-1] if state.history else {}
        self._progress.advance("  ".join(f"{name} {value:.3g}" for name, value in latest.items() if name != "step"))
