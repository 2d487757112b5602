"""Cross-validation: every frame trains the model, and is scored by a fold model that has not used that frame."""

from dataclasses import dataclass
from typing import Generic

from vision_uq.core.network import Network
from vision_uq.core.predictor import Model
from vision_uq.data.dataset import Dataset


@dataclass(frozen=True)
class Fold(Generic[Model]):
    """The `frames` of one fold, and the `head` that was trained without them, if the `whole` model has weights."""

    number: int
    frames: Dataset
    whole: Model
    head: Network | None

    @property
    def model(self) -> Model:
        """A new copy of the whole model as it is now, which never saw `frames`."""
        return self.whole._without_fold(self.number, self.head)
