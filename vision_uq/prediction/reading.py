"""Reading the files of `predict` and `rank`, where one that cannot be read does not stop the others."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from vision_uq.core.pipeline import read_samples
from vision_uq.core.predictor import Predictor
from vision_uq.data.dataset import Sample
from vision_uq.runtime import processes
from vision_uq.runtime.errors import DataError, warn


@dataclass(frozen=True)
class Outcome:
    """`failures` has a message for each file that could not be read. `drift` says if the photos were unfamiliar.

    `passed_over` counts the files that are no input.
    """

    table: Path
    done: int
    skipped: int
    failures: list[str]
    drift: str = ""
    passed_over: int = 0


class Failures:
    """The files that could not be read, by name."""

    def __init__(self) -> None:
        self._messages: dict[str, str] = {}

    def note(self, name: str, path: Path, error: DataError) -> None:
        self._messages[name] = str(error) if str(path) in str(error) else f"{path}: {error}"
        warn(self._messages[name])

    def of_all_processes(self, names: Iterable[str]) -> dict[str, str]:
        """In the order of `names`. Every process must call this."""
        messages = {name: text for part in processes.gather(self._messages) for name, text in part.items()}
        return {name: messages[name] for name in names if name in messages}


def read_photos(model: Predictor, photos: dict[str, Path], failures: Failures) -> Iterator[Sample]:
    def read(name: str) -> Sample | None:
        try:
            image = model.read_photo(photos[name])
            return Sample(name, image, path=photos[name])
        except DataError as error:
            failures.note(name, photos[name], error)
            return None

    return read_samples(read, photos)
