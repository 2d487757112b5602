"""Noticing that a stream of photos has moved away from the training data."""

from collections import deque
from typing import Protocol

import numpy as np

from vision_uq.core.predictor import Predictor
from vision_uq.data.glimpses import are_one_view, glimpse_of
from vision_uq.runtime.errors import ConfigError

# Another day at the same site makes a few more photos unusual. Up to this share, that is no drift.
TOLERATED_SHARE = 0.25
# The shares of unusual photos that are bet on, as parts of the way from the tolerated one to all.
_BETS = np.array([0.4, 0.7, 0.95])
# A photo is compared with this many of the last ones that counted, since a camera may swing back and forth.
_REMEMBERED_VIEWS = 32


class HasNovelty(Protocol):
    @property
    def novelty(self) -> float: ...


class DriftMonitor:
    """Says when more than `tolerated_share` of a segmenter's or a relocaliser's photos have become unusual.

    A photo is unusual where its novelty is above that of nine in ten photos that are like the training data. On such
    photos, if they are independent, the chance of ever raising an alarm is at most `false_alarms`, however long it
    runs. The frames of a video are not independent, so a photo counts only if it shows a new view. A camera that
    rests adds nothing, whatever its noise, and one that moves adds a photo each time that the scene has changed.

    It bets that the drift begins at each photo, and those bets share a stake of 1. Without drift their sum is a
    supermartingale, which by Ville's inequality reaches 1 / a with probability a at most. The other half of
    `false_alarms` is the chance that the model's limit, which comes from a finite number of photos, is too low.

    Args:
        model: A segmenter or a relocaliser that knows its training photos.
        false_alarms: The most that the chance of ever raising a false alarm may be.
        every: Only one in this many frames is looked at.
        count_repeats: Count photos that show the same view too. It is for a fixed camera that sees another part in
            each photo, where all parts look alike.

    Raises:
        ConfigError: The model has no novelty, or an argument is out of range.

    Example:
        ```python
        monitor = vision_uq.DriftMonitor(model)
        for frame in frames:
            if monitor.update(model.predict(frame)):
                print("The camera sees something that the model was not trained on.")
        ```
    """

    def __init__(
        self, model: Predictor, false_alarms: float = 0.01, every: int = 1, *, count_repeats: bool = False
    ) -> None:
        if not isinstance(model, Predictor):
            raise ConfigError(f"DriftMonitor takes a model, as vision_uq.load returns it, not {type(model).__name__}.")
        if not 0 < false_alarms < 1:
            raise ConfigError(f"false_alarms is a probability between 0 and 1, such as 0.01, not {false_alarms}.")
        if not (isinstance(every, int) and every >= 1):
            raise ConfigError(f"every is a number of frames, at least 1, not {every}.")
        self.false_alarms = false_alarms
        self.every = every
        self.count_repeats = count_repeats
        self.limit = model._novelty_limit()
        self.tolerated_share = max(TOLERATED_SHARE, self.limit.most_unusual(false_alarms / 2))
        self.reset()

    def reset(self) -> None:
        """Start afresh, as after an alarm has been looked into. The chance of a false alarm starts afresh too."""
        self.frames = 0
        self.counted = 0
        self.drifted = False
        self._views = deque[np.ndarray](maxlen=_REMEMBERED_VIEWS)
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
        is_due = self.frames % self.every == 0
        self.frames += 1
        if is_due and not self.drifted and (self.count_repeats or self._is_new_view(result)):
            unspent = (self.counted + 2) ** -0.5
            stake = (self.counted + 1) ** -0.5 - unspent
            usual = not novelty > self.limit.usual  # a frame that was tracked on the map has none
            gains = 1 - _BETS if usual else 1 + _BETS * (1 / self.tolerated_share - 1)
            self._winnings = (self._winnings + stake) * gains
            self.counted += 1
            self.drifted = bool(self._winnings.mean() + unspent >= 2 / self.false_alarms)
        return self.drifted

    def _is_new_view(self, result: object) -> bool:
        """A segmenter's result holds its photo, and a relocaliser's only a glimpse. A new view is remembered."""
        photo = getattr(result, "image", None)
        glimpse = getattr(result, "_glimpse", None) if photo is None else glimpse_of(photo)
        if glimpse is None:
            return True
        if any(are_one_view(glimpse, earlier) for earlier in reversed(self._views)):
            return False
        self._views.append(glimpse)
        return True
