"""Whether the frames that `predict` was given have drifted from the training data."""

import base64
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from vision_uq.core.drift import DriftMonitor
from vision_uq.core.predictor import Predictor
from vision_uq.data.glimpses import glimpse_of
from vision_uq.runtime.errors import ConfigError

# A video's frames are not independent, so the monitor sees one in this time.
VIDEO_SECONDS = 1.0
_GLIMPSE = "glimpse"


def glimpse_cell(photo: np.ndarray) -> dict[str, str]:
    """For the photo's row, so that `DriftColumn` can tell a repeated view. It takes the cell out again."""
    return {_GLIMPSE: base64.b64encode(glimpse_of(photo).tobytes()).decode()}


class DriftColumn:
    """Follows the rows of `frames.csv` in their order. It leaves those of a model without novelty as they are."""

    def __init__(self, model: Predictor) -> None:
        self._monitor = None
        self._frames = self._unfamiliar = 0
        self._alarm = ""
        with suppress(ConfigError):
            self._monitor = DriftMonitor(model)
            self._threshold = self._monitor.limit.threshold

    def follow(self, rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """The rows, with the column `drifted`."""
        due = -math.inf
        previous = None
        for row in map(dict, rows):
            text = row.pop(_GLIMPSE, None)
            if self._monitor is None:
                yield row
                continue
            self._frames += 1
            self._unfamiliar += row["novelty"] > self._threshold
            if not row["frame"] or row["time_s"] >= due:
                due = (row["time_s"] or 0) + VIDEO_SECONDS
                # Each inspected photo is of another part, however alike they look, unless it is the very same.
                is_new_part = "decision" in row and row["frame"] is None and text != previous
                glimpse = np.frombuffer(base64.b64decode(text), np.int8) if text and not is_new_part else None
                if self._monitor.update(SimpleNamespace(novelty=row["novelty"], _glimpse=glimpse)) and not self._alarm:
                    self._alarm = row["name"] + ("" if row["frame"] is None else f", frame {row['frame']}")
            previous = text
            yield row | {"drifted": self._monitor.drifted}

    @property
    def verdict(self) -> str:
        """Nothing, where all frames were familiar and there was no alarm."""
        count = f"{self._unfamiliar} of {self._frames} frame(s) are unlike the training data."
        if self._alarm:
            return f"The input has drifted: {count} The alarm came at {self._alarm}."
        return count if self._unfamiliar else ""
