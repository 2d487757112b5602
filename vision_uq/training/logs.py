"""A training run's curves, for TensorBoard and as CSV."""

from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from vision_uq.runtime.files import write_csv
from vision_uq.settings import OptimisationSettings
from vision_uq.training.checkpoint import TrainingState
from vision_uq.training.learner import learning_rate


class TrainingLog:
    """Follows `state`. What an interrupted run logged after its last checkpoint is replaced."""

    def __init__(self, folder: Path, settings: OptimisationSettings, state: TrainingState) -> None:
        self._folder, self._settings, self._state = folder, settings, state
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=state.step + 1, flush_secs=10)

    def note_step(self) -> None:
        state = self._state
        groups = {"train": self._row(state.step)}
        if state.history and state.history[-1]["step"] == state.step:
            groups["validation"] = {name: x for name, x in state.history[-1].items() if name != "loss"}
        for group, row in groups.items():
            for name in row.keys() - {"step"}:
                self._board.add_scalar(f"{group}/{name}", row[name], state.step)

    def flush(self) -> None:
        self._board.flush()
        write_csv(self._folder / "steps.csv", map(self._row, range(1, self._state.step + 1)))
        write_csv(self._folder / "history.csv", self._state.history)

    def close(self) -> None:
        self._board.close()

    def _row(self, step: int) -> dict[str, float]:
        rate = self._settings.learning_rate * learning_rate(self._settings, step - 1)
        return {"step": step, "loss": self._state.losses[step - 1], "learning_rate": rate}
