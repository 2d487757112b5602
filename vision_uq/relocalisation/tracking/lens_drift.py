"""A change of the lens while the camera films, as by a zoom or by digital stabilisation.

One photo can hardly tell a shifted picture from a turn, or a zoom from a move ahead. Optical flow can, since it
compares two frames to a fraction of a pixel. So what flow has seen of such a change is remembered, and widens the
keyframes that follow.
"""

import math
from dataclasses import dataclass, field

import numpy as np

# A smaller change is within the errors of flow itself. It is a turn in radians, or a move over the points' depth.
LEAST_CHANGE = 0.04
# A change is forgotten over about this many seconds, or the errors of flow would add up without end.
MEMORY_SECONDS = 5.0


@dataclass(frozen=True, eq=False)
class LensDrift:
    """The `offset` (6,) by which changes of the lens may have misled a pose at this `time`."""

    offset: np.ndarray = field(default_factory=lambda: np.zeros(6))
    time: float = -math.inf

    def plus(self, offset: np.ndarray, depth: float, time: float) -> "LensDrift":
        """With the offset (6,) that flow has seen since its keyframe, whose points are at this median depth."""
        total = self._at(time) + offset
        change = math.hypot(np.linalg.norm(total[:3]) / depth, np.linalg.norm(total[3:]))
        return LensDrift(total, time) if change > LEAST_CHANGE else LensDrift()

    def covariance(self, time: float) -> np.ndarray:
        """(6, 6), what it adds to that of a keyframe."""
        offset = self._at(time)
        return np.outer(offset, offset)

    def _at(self, time: float) -> np.ndarray:
        return self.offset * math.exp((self.time - time) / MEMORY_SECONDS)
