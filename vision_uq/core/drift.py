"""Noticing that a stream of photos has moved away from the training data."""

from typing import Protocol

import numpy as np

from vision_uq.core.predictor import Predictor
from vision_uq.runtime.errors import ConfigError

# Another day at the same site makes a few more photos unusual. Up to this share, that is no drift.
TOLERATED_SHARE = 0.25
# The shares of unusual photos that are bet on, as parts of the way from the tolerated one to all.
_BETS = np.array([0.4, 0.7, 0.95])


class HasNovelty(Protocol):
    @property
    def novelty(self) -> float: ...


class DriftMonitor:
    """Says when more than `tolerated_share` of a segmenter's or a relocaliser's photos have become unusual.

    A photo is unusual where its novelty is above that of nine in ten photos that are like the training data. On such
    photos, if they are independent, the chance of ever raising an alarm is at most `false_alarms`, however long it
    runs. The frames of a video are not independent: a lorry that fills the view for a second is 30 unusual photos in a
    row. Set `every` so that the frames that count are a second or more apart.

    It bets that the drift begins at each photo, and those bets share a stake of 1. Without drift their sum is a
    supermartingale, which by Ville's inequality reaches 1 / a with probability a at most. The other half of
    `false_alarms` is the chance that the model's limit, which comes from a finite number of photos, is too low.

    Args:
        model: A segmenter or a relocaliser that knows its training photos.
        false_alarms: The most that the chance of ever raising a false alarm may be.
        every: Only one in this many frames counts.

    Raises:
        ConfigError: The model has no novelty, or an argument is out of range.

    Example:
        ```python
        monitor = vision_uq.DriftMonitor(model, every=30)
        for frame in frames:
            if monitor.update(model.predict(frame)):
                print("The camera sees something that the model was not trained on.")
        ```
    """

    def __init__(self, model: Predictor, false_alarms: float = 0.01, every: int = 1) -> None:
        if not isinstance(model, Predictor):
            raise ConfigError(f"DriftMonitor takes a model, as vision_uq.load returns it, not {type(model).__name__}.")
        if not 0 < false_alarms < 1:
            raise ConfigError(f"false_alarms is a probability between 0 and 1, such as 0.01, not {false_alarms}.")
        if not (isinstance(every, int) and every >= 1):
            raise ConfigError(f"every is a number of frames, at least 1, not {every}.")
        self.false_alarms = false_alarms
        self.every = every
        self.limit = model._novelty_limit()
        self.tolerated_share = max(TOLERATED_SHARE, self.limit.most_unusual(false_alarms / 2))
        self.reset()

    def reset(self) -> None:
        """Start afresh, as after an alarm has been looked into. The chance of a false alarm starts afresh too."""
        self.frames = 0
        self.drifted = False
        self._winnings = np.zeros(len(_BETS))

    def update(self, result: HasNovelty) -> bool:
        """Take the next photo into account.

        Args:
            result: What the model's `predict` returned for it.

        Returns:
            True once the stream has drifted, and until `reset`.
        """
        if not isinstance(novelty := getattr(result, "novelty", None), float):
            raise ConfigError(f"update takes the result of predict for one photo, not {type(result).__name__}.")
        earlier, skipped = divmod(self.frames, self.every)
        self.frames += 1
        if not (skipped or self.drifted):
            unspent = (earlier + 2) ** -0.5
            stake = (earlier + 1) ** -0.5 - unspent
            usual = not novelty > self.limit.usual  # a frame that was tracked on the map has none
            gains = 1 - _BETS if usual else 1 + _BETS * (1 / self.tolerated_share - 1)
            self._winnings = (self._winnings + stake) * gains
            self.drifted = bool(self._winnings.mean() + unspent >= 2 / self.false_alarms)
        return self.drifted
