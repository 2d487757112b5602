"""The times of a tracker's updates: which are allowed, and when a step of odometry began."""

import math
from dataclasses import dataclass
from numbers import Real

from vision_uq.runtime.errors import ConfigError

# Between updates that have no time.
DEFAULT_SECONDS = 1 / 30
# A measurement, or a question, may be for a time this many seconds before the latest.
HISTORY_SECONDS = 5.0
_NEVER = -math.inf


@dataclass
class Clock:
    """The latest time of any update, the latest before that, and those of the last photo and the last odometry."""

    now: float = _NEVER
    before: float = _NEVER
    photo: float = _NEVER
    odometry: float = _NEVER

    def checked(self, time: float | None, has_photo: bool = False, has_odometry: bool = False) -> float:
        """The time of an update, or a `ConfigError` if it cannot have that time."""
        if time is None:
            return 0.0 if self.now == _NEVER else self.now + DEFAULT_SECONDS
        if not (isinstance(time, Real) and math.isfinite(time)):
            raise ConfigError(f"time is a number of seconds, not {time!r}.")
        last = max(self.photo if has_photo else _NEVER, self.odometry if has_odometry else _NEVER)
        if time < last:
            raise ConfigError(f"time went back from {last} to {time} s. Call reset() before another stream.")
        if time < self.now - HISTORY_SECONDS:
            raise ConfigError(
                f"time went back from {self.now} to {time} s, and a tracker remembers {HISTORY_SECONDS:g} s. Stamp "
                "photos and odometry by one clock, and call reset() before another stream."
            )
        return float(time)

    def step_start(self, time: float, has_photo: bool) -> float | None:
        """When the step began that ends at this time, or None if that was before all that is remembered."""
        oldest = self.now - HISTORY_SECONDS
        start = max(self.odometry, self.photo) if has_photo else self.odometry
        if start > oldest:
            return start
        # The first step, or the first for a long time, leads on from the update before it.
        return next((earlier for earlier in (self.now, self.before) if oldest < earlier < time), None)

    def advance(self, time: float, has_photo: bool, has_odometry: bool) -> float:
        """Note an update, and return the latest time."""
        if time > self.now:
            self.before = self.now
            self.now = time
        self.photo = time if has_photo else self.photo
        self.odometry = time if has_odometry else self.odometry
        return self.now
