"""From a camera's photos to fixes on a timeline: keyframes are localised in the map, and optical flow does the rest."""

import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from vision_uq.data.photos import ImageSource
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.inference import photo_intrinsics
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import Localisation
from vision_uq.relocalisation.tracking.error_bars import as_fix, widened
from vision_uq.relocalisation.tracking.flow import small_grey
from vision_uq.relocalisation.tracking.keyframe import Keyframe, blended
from vision_uq.relocalisation.tracking.lens_drift import LensDrift
from vision_uq.relocalisation.tracking.measurements import Fix
from vision_uq.relocalisation.tracking.timeline import Timeline

# At most this many frames wait for a keyframe that is being localised in the background.
MOST_WAITING = 100
UNEXPLAINED = "Optical flow has lost the view, and the photo that could tell why is still being localised."


@dataclass(frozen=True)
class StreamOptions:
    """As the arguments of `Tracker`."""

    samples: int
    seed: int
    camera: Camera | None
    flow: bool
    live: bool


@dataclass(frozen=True, eq=False)
class Frame:
    """A photo as it was given, its RGB `pixels`, and its time."""

    source: ImageSource
    pixels: np.ndarray
    time: float


@dataclass(frozen=True, eq=False)
class PhotoOutcome:
    """A photo's own result, whether that went into the track, and whether it is from the map and not from flow."""

    result: Localisation | None = None
    used: bool = False
    is_keyframe: bool = False


@dataclass(frozen=True, eq=False)
class _Followed:
    """What flow made of a frame. `drift` is the lens's up to that frame."""

    result: Localisation
    fix: Fix
    drift: LensDrift
    is_keyframe_due: bool


@dataclass(frozen=True, eq=False)
class _Localised:
    """What came of searching the map for a frame.

    Attributes:
        time: The frame's.
        result: Its own.
        followed: What flow made of the same frame, if anything.
        fix: None if the photo was not localised.
        keyframe: None if flow cannot begin at this photo.
        caught_up: For a live camera, the pose to which the keyframe led the frames that waited for it.
    """

    time: float
    result: Localisation
    followed: _Followed | None
    fix: Fix | None = None
    keyframe: Keyframe | None = None
    caught_up: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class _Pending:
    """A keyframe in the background. `waiting` has the frames since then that flow could not follow."""

    time: float
    future: Future[_Localised]
    waiting: deque[np.ndarray] = field(repr=False)


class PhotoStream:
    """It holds the keyframes that are being followed and, for a live camera, the one that is being localised."""

    def __init__(self, options: StreamOptions) -> None:
        self._options = options
        # The latest keyframe. Before it there may be a far better one whose points were lost, and may come back.
        self._keyframes: list[Keyframe] = []
        self._drift = LensDrift()
        self._pending: _Pending | None = None
        # What came from the background since the last photo.
        self._arrived = PhotoOutcome()
        self._caught_up: np.ndarray | None = None
        self._is_following = False
        # When flow lost a live camera's view, until a photo from then or later has been localised or has failed to be.
        self._lost_since = math.inf

    def __getstate__(self) -> dict[str, Any]:
        """A copy asks for a keyframe of its own."""
        return vars(self) | {"_pending": None}

    @property
    def pending_time(self) -> float:
        """That of the photo that is being localised in the background, or infinity."""
        return self._pending.time if self._pending else math.inf

    def doubt(self, time: float) -> str | None:
        """A live camera may have been carried elsewhere, and only the next keyframe can tell."""
        return UNEXPLAINED if time >= self._lost_since else None

    def take(self, model: Relocaliser, frame: Frame, timeline: Timeline) -> PhotoOutcome:
        """Put what the next photo shows on the timeline."""
        if self._options.live:
            return self._take_live(model, frame, timeline)
        followed = self._follow(model, frame, timeline)
        if followed and not followed.is_keyframe_due:
            if timeline.add_fix(frame.time, followed.fix):
                return PhotoOutcome(followed.result, used=True)
            followed = None
        localised = self._localise(model, frame, timeline.belief_at(frame.time).pose, followed)
        if followed and not localised.fix:  # flow can follow a frame that is too blurred to be localised
            return PhotoOutcome(followed.result, timeline.add_fix(frame.time, followed.fix))
        return self._adopt(localised, timeline)

    def collect(self, timeline: Timeline) -> None:
        """Fuse the background's keyframe, if it is ready."""
        if not (self._pending and self._pending.future.done()):
            return
        future = self._pending.future
        self._pending = None
        localised = future.result()
        self._arrived = self._adopt(localised, timeline)
        self._caught_up = localised.caught_up
        if localised.time >= self._lost_since:
            self._lost_since = math.inf

    def _take_live(self, model: Relocaliser, frame: Frame, timeline: Timeline) -> PhotoOutcome:
        arrived = self._arrived
        followed = self._follow(model, frame, timeline, self._caught_up)
        self._arrived = PhotoOutcome()
        self._caught_up = None
        used = followed is not None and timeline.add_fix(frame.time, followed.fix)
        if used:
            self._lost_since = math.inf
        elif self._is_following:
            self._lost_since = frame.time
        self._is_following = used
        accepted = followed if used else None
        if self._pending:
            if self._options.flow and not used:
                self._pending.waiting.append(small_grey(frame.pixels))
        elif not accepted or accepted.is_keyframe_due:
            self._begin(model, frame, timeline.belief_at(frame.time).pose, accepted)
        return PhotoOutcome(followed.result, used) if followed else arrived

    def _follow(
        self, model: Relocaliser, frame: Frame, timeline: Timeline, expected: np.ndarray | None = None
    ) -> _Followed | None:
        """By the first keyframe whose points are found. The search begins at the `expected` pose, or the track's."""
        belief = timeline.belief_at(frame.time)
        expected = belief.pose if expected is None else expected
        keyframes = [keyframe for keyframe in self._keyframes if belief.holds(keyframe.time)]
        if not keyframes:
            return None
        assert expected is not None and model.tolerance
        grey = small_grey(frame.pixels)
        for keyframe in keyframes:
            if flow := keyframe.follow(grey, expected):
                result = keyframe.result_of(flow, frame.time, frame.pixels, model.description)
                fix = as_fix(model.description, result, keyframe.time)
                drift = self._drift.plus(flow.fit.lens_offset, keyframe.depth, frame.time)
                return _Followed(result, fix, drift, keyframe.is_worn(fix, frame.time, model.tolerance))
        return None

    def _localise(
        self, model: Relocaliser, frame: Frame, expected: np.ndarray | None, followed: _Followed | None
    ) -> _Localised:
        """It changes nothing, so it may run in the background."""
        options = (self._options.samples, self._options.seed, self._options.camera)
        if expected is None:
            result = model.predict(frame.source, *options)
        else:
            result = model.predict_near(frame.source, expected, *options)
        if not result.localised:
            return _Localised(frame.time, result, followed)
        drift = followed.drift if followed else self._drift
        fix = widened(model.description, as_fix(model.description, result), drift.covariance(frame.time))
        if fix.doubt or not (self._options.flow and result.inliers and result.focal):
            return _Localised(frame.time, result, followed, fix)
        start = blended(fix, followed.fix) if followed else fix
        camera = self._fitted_camera(model, frame, result.focal)
        keyframe = Keyframe.of(frame.time, result, start, small_grey(frame.pixels), camera)
        return _Localised(frame.time, result, followed, fix, keyframe)

    def _fitted_camera(self, model: Relocaliser, frame: Frame, focal: float) -> Camera:
        """The frame's camera, with the focal length that its pose was found with."""
        stated = photo_intrinsics(model, frame.pixels.shape, self._options.camera, frame.source).camera
        assert stated
        height, width = frame.pixels.shape[:2]
        stated = stated.resized(width, height)
        return replace(stated, fx=focal, fy=stated.fy * focal / stated.fx)

    def _adopt(self, localised: _Localised, timeline: Timeline) -> PhotoOutcome:
        fix = localised.fix
        if not (fix and timeline.add_fix(localised.time, fix)):
            return PhotoOutcome(localised.result, used=False, is_keyframe=True)
        if localised.followed:
            self._drift = localised.followed.drift
            self._keyframes = []
        else:  # something may hide most of the view for a while
            self._keyframes = [lost for lost in self._keyframes[:1] if lost.is_far_better(fix, localised.time)]
        if localised.keyframe:
            self._keyframes.append(localised.keyframe)
        return PhotoOutcome(localised.result, used=True, is_keyframe=True)

    def _begin(self, model: Relocaliser, frame: Frame, expected: np.ndarray | None, followed: _Followed | None) -> None:
        """Localise the frame in a thread, which ends with it."""
        # The caller may fill the same buffer with the next frame.
        source = frame.source.copy() if isinstance(frame.source, np.ndarray | Image.Image) else frame.source
        frame = Frame(source, frame.pixels.copy(), frame.time)
        waiting = deque[np.ndarray](maxlen=MOST_WAITING)
        pool = ThreadPoolExecutor(1)
        future = pool.submit(lambda: _catch_up(self._localise(model, frame, expected, followed), waiting))
        pool.shutdown(wait=False)
        self._pending = _Pending(frame.time, future, waiting)


def _catch_up(localised: _Localised, waiting: deque[np.ndarray]) -> _Localised:
    """Follow the keyframe through the frames that came meanwhile, since the camera may be too far on to find it."""
    pose = None
    for _ in range(2 * MOST_WAITING):  # frames may keep coming faster than they are followed
        if not (localised.keyframe and waiting):
            break
        if flow := localised.keyframe.follow(waiting.popleft(), localised.keyframe.fix.pose if pose is None else pose):
            pose = flow.fit.pose
    return replace(localised, caught_up=pose)
