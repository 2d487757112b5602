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
from vision_uq.relocalisation.tracking.error_bars import as_fix
from vision_uq.relocalisation.tracking.flow import small_grey
from vision_uq.relocalisation.tracking.keyframe import Keyframe, blended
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
class _Localised:
    """What came of searching the map. `caught_up` is the pose to which the keyframe led the frames that waited."""

    time: float
    result: Localisation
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
    """It holds the keyframe that is being followed and, for a live camera, the one that is being localised."""

    def __init__(self, options: StreamOptions) -> None:
        self._options = options
        self._keyframe: Keyframe | None = None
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
        by_flow, fix = self._follow(model, frame, timeline)
        if fix and not self._is_due(model, fix, frame.time):
            if timeline.add_fix(frame.time, fix):
                return PhotoOutcome(by_flow, used=True)
            fix = None
        localised = self._localise(model, frame, timeline.belief_at(frame.time).pose, fix)
        if fix and not localised.fix:  # flow can follow a frame that is too blurred to be localised
            return PhotoOutcome(by_flow, timeline.add_fix(frame.time, fix))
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
        by_flow, fix = self._follow(model, frame, timeline, self._caught_up)
        self._arrived = PhotoOutcome()
        self._caught_up = None
        used = fix is not None and timeline.add_fix(frame.time, fix)
        if used or self._is_following:
            self._lost_since = math.inf if used else frame.time
        self._is_following = used
        if self._pending:
            if self._options.flow and not used:
                self._pending.waiting.append(small_grey(frame.pixels))
        elif not (fix and used) or self._is_due(model, fix, frame.time):
            self._begin(model, frame, timeline.belief_at(frame.time).pose, fix if used else None)
        return PhotoOutcome(by_flow, used) if by_flow else arrived

    def _follow(
        self, model: Relocaliser, frame: Frame, timeline: Timeline, expected: np.ndarray | None = None
    ) -> tuple[Localisation, Fix] | tuple[None, None]:
        """What flow makes of the frame. It searches from the `expected` pose, or else from the track's."""
        keyframe = self._keyframe
        if not (keyframe and (belief := timeline.belief_at(frame.time)).holds(keyframe.time)):
            return None, None
        expected = belief.pose if expected is None else expected
        assert expected is not None
        flow = keyframe.follow(small_grey(frame.pixels), expected)
        if not flow:
            return None, None
        result = keyframe.result_of(flow, frame.time, frame.pixels, model.description)
        return result, as_fix(model.description, result, keyframe.time)

    def _is_due(self, model: Relocaliser, by_flow: Fix, time: float) -> bool:
        assert self._keyframe and model.tolerance
        return self._keyframe.is_worn(by_flow, time, model.tolerance)

    def _localise(
        self, model: Relocaliser, frame: Frame, expected: np.ndarray | None, by_flow: Fix | None
    ) -> _Localised:
        """It changes nothing, so it may run in the background."""
        options = (self._options.samples, self._options.seed, self._options.camera)
        if expected is None:
            result = model.predict(frame.source, *options)
        else:
            result = model.predict_near(frame.source, expected, *options)
        if not result.localised:
            return _Localised(frame.time, result)
        fix = as_fix(model.description, result)
        if fix.doubt or not (self._options.flow and result.inliers and result.focal):
            return _Localised(frame.time, result, fix)
        stated = photo_intrinsics(model, frame.pixels.shape, self._options.camera, frame.source).camera
        assert stated
        stated = stated.resized(*frame.pixels.shape[1::-1])
        camera = replace(stated, fx=result.focal, fy=stated.fy * result.focal / stated.fx)
        keyframe = Keyframe.of(frame.time, result, blended(fix, by_flow), small_grey(frame.pixels), camera)
        return _Localised(frame.time, result, fix, keyframe)

    def _adopt(self, localised: _Localised, timeline: Timeline) -> PhotoOutcome:
        used = localised.fix is not None and timeline.add_fix(localised.time, localised.fix)
        if used:
            self._keyframe = localised.keyframe
        return PhotoOutcome(localised.result, used, is_keyframe=True)

    def _begin(self, model: Relocaliser, frame: Frame, expected: np.ndarray | None, by_flow: Fix | None) -> None:
        """Localise the frame in a thread, which ends with it."""
        # The caller may fill the same buffer with the next frame.
        source = frame.source.copy() if isinstance(frame.source, np.ndarray | Image.Image) else frame.source
        frame = Frame(source, frame.pixels.copy(), frame.time)
        waiting = deque[np.ndarray](maxlen=MOST_WAITING)
        pool = ThreadPoolExecutor(1)
        future = pool.submit(lambda: _catch_up(self._localise(model, frame, expected, by_flow), waiting))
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
