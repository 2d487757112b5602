"""What a tracker believes at one moment, and which measured poses it takes or refuses."""

import copy
import math

import numpy as np

from vision_uq.geometry.rigid import offset
from vision_uq.relocalisation.tracking.filter import INDEPENDENT, PoseFilter
from vision_uq.relocalisation.tracking.measurements import Fix, Step
from vision_uq.relocalisation.tracking.motion import Motion

# On the squared Mahalanobis distance. A Gaussian exceeds it once in 25,000, and real errors more often.
GATE = 30.0
# The camera was carried elsewhere once this many refused poses agree with each other. A trusted one counts twice.
VOTES_TO_JUMP = 3
# A fused pose stays within this squared distance of a trusted photo's own: in its 99% ellipsoid.
NEAR_PHOTO = 16.8
# However steady a camera has been, it may start to move or turn. These are standard deviations of what it may do,
# in scene sizes and in radians: of its speed a second, and of its acceleration while no photo is used.
SUDDEN_SPEEDS = (0.5, 1.0)
SUDDEN_ACCELERATIONS = (0.1, 0.5)
CONTRADICTED = "The last photo that was localised does not agree with the track."


class Belief:
    """The camera's track. `after` leaves a belief as it is, so that a late measurement can start from it again.

    Attributes:
        used: Whether the fix that led to this belief went into the track.
        doubt: What the last photo that localised gives as a reason to distrust the track.
    """

    def __init__(self, scene_size: float) -> None:
        self.used = False
        self.doubt: str | None = None
        self._scene_size = scene_size
        self._filter: PoseFilter | None = None
        # A second track, of poses that the first refused. It takes over once it has enough votes.
        self._candidate: PoseFilter | None = None
        self._votes = 0
        # Of the position, and of the rotation.
        self._motions = [Motion(scene_size), Motion(1.0)]
        self._last_used: tuple[np.ndarray, float] | None = None
        # How long the track has gone on by its velocity alone, with neither a photo nor odometry.
        self._coasted_seconds = 0.0
        # The track's offset from the last trusted photo. Odometry that slips holds it away, so it counts as error.
        self._disagreement = np.zeros(6)
        # Flow from a keyframe before this time is void, since the track was contradicted in between.
        self._keyframes_hold_from = math.inf

    @property
    def pose(self) -> np.ndarray | None:
        """Camera-to-world (4, 4), or None before the first fix."""
        return self._filter.pose if self._filter else None

    @property
    def covariance(self) -> np.ndarray:
        """(6, 6), without the map's own error."""
        assert self._filter
        unforeseen = self._unforeseen(SUDDEN_ACCELERATIONS, self._coasted_seconds**2 / 2)
        return self._filter.covariance + unforeseen + np.outer(self._disagreement, self._disagreement)

    def holds(self, keyframe_time: float) -> bool:
        """Whether the flow from a keyframe of this time may still be used."""
        return keyframe_time >= self._keyframes_hold_from

    def after(self, seconds: float, step: Step | None, fix: Fix | None, time: float) -> "Belief":
        """The belief `seconds` later, at `time`. The camera has moved by the `step`, or else by its velocity."""
        later = copy.copy(self)
        later._filter = copy.copy(self._filter)
        later._candidate = copy.copy(self._candidate)
        later._motions = [copy.copy(motion) for motion in self._motions]
        later._advance(step, seconds)
        later.used = fix is not None and later._take(fix, time)
        return later

    def _advance(self, step: Step | None, seconds: float) -> None:
        if step is None:
            self._coasted_seconds += seconds
        for track in filter(None, (self._filter, self._candidate)):
            if step:
                track.follow(step.motion, step.covariance, seconds, self._rate_variances())
            elif seconds:
                transitions, noises = zip(*(motion.step(seconds) for motion in self._motions), strict=True)
                track.coast(np.array(transitions), np.array(noises))

    def _take(self, fix: Fix, time: float) -> bool:
        """Whether the fix went into the track, or began it anew."""
        is_flow = fix.keyframe_time is not None
        if fix.keyframe_time is not None and not self.holds(fix.keyframe_time):
            return False
        # Flow repeats its keyframe's word, so it has no vote for a jump.
        if not (self._follow(fix) or (not is_flow and self._jump(fix))):
            self.doubt = CONTRADICTED
            self._keyframes_hold_from = math.inf
            return False
        if not is_flow:
            self.doubt = fix.doubt
            self._keyframes_hold_from = math.inf if fix.doubt else min(self._keyframes_hold_from, time)
        self._candidate = None
        self._coasted_seconds = 0.0
        self._learn_motion(fix, time)
        return True

    def _follow(self, fix: Fix) -> bool:
        """Whether the track went on to the fix: as it predicted, or by a turn or a start that it did not foresee."""
        if not self._filter:
            return False
        if self._filter.squared_distance(fix.pose, fix.covariance) < GATE:
            self._filter.correct(fix.pose, fix.covariance)
            if not fix.trusted:
                return True
            self._disagreement = offset(self._filter.pose, fix.pose)
            if self._disagreement @ np.linalg.solve(fix.covariance, self._disagreement) < NEAR_PHOTO:
                return True
        else:
            # A pose that is not trusted overrules the prediction only once that has had time to go stale.
            if fix.trusted:
                unforeseen = self._unforeseen(SUDDEN_SPEEDS, self._coasted_seconds)
            else:
                unforeseen = self._unforeseen(SUDDEN_ACCELERATIONS, self._coasted_seconds**2 / 2)
            if self._filter.squared_distance(fix.pose, fix.covariance + unforeseen) >= GATE:
                return False
        # The camera did what the filter did not foresee, so the track begins anew at the fix.
        self._filter = self._new_filter(fix)
        self._disagreement = np.zeros(6)
        return True

    def _jump(self, fix: Fix) -> bool:
        """Give the fix to the second track, and say whether that took over."""
        if self._candidate and self._candidate.squared_distance(fix.pose, fix.covariance) < GATE:
            self._candidate.correct(fix.pose, fix.covariance)
        else:
            self._candidate = self._new_filter(fix)
            self._votes = 0
        self._votes += 2 if fix.trusted else 1
        if self._filter and self._votes < VOTES_TO_JUMP:
            return False
        self._filter = self._candidate
        self._disagreement = np.zeros(6)
        self._last_used = None
        return True

    def _new_filter(self, fix: Fix) -> PoseFilter:
        """It knows nothing of the velocity, which may be far from those that were learnt."""
        rate_variances = np.maximum(self._rate_variances(), self._unforeseen(SUDDEN_SPEEDS, 1).diagonal())
        return PoseFilter(fix.pose, fix.covariance, rate_variances)

    def _unforeseen(self, deviations: tuple[float, float], factor: float) -> np.ndarray:
        """The covariance (6, 6) of `factor` times these deviations, which are in scene sizes and in radians."""
        return np.diag(np.repeat(factor * np.multiply(deviations, (self._scene_size, 1)), 3) ** 2)

    def _learn_motion(self, fix: Fix, time: float) -> None:
        variances = INDEPENDENT * fix.covariance.diagonal().reshape(2, 3).mean(axis=1)
        if self._last_used is None:
            for motion, variance in zip(self._motions, variances, strict=True):
                motion.restart(variance)
        else:
            pose, then = self._last_used
            steps = offset(fix.pose, pose).reshape(2, 3)
            for motion, step, variance in zip(self._motions, steps, variances, strict=True):
                motion.observe(step, variance, time - then)
        self._last_used = fix.pose, time

    def _rate_variances(self) -> np.ndarray:
        return np.repeat([motion.velocity_variance for motion in self._motions], 3)
