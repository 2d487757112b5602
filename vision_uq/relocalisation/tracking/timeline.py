"""The last few seconds of measurements in the order of their times, whatever the order in which they arrived."""

from bisect import bisect_right
from dataclasses import dataclass

from vision_uq.relocalisation.tracking.belief import Belief
from vision_uq.relocalisation.tracking.measurements import Fix, Step


@dataclass(eq=False)
class _Moment:
    """The `step` leads here from the moment before. The `belief` is worked out when it is first needed."""

    time: float
    step: Step | None = None
    fix: Fix | None = None
    belief: Belief | None = None


class Timeline:
    """A measurement that comes late takes its place in time, and the beliefs after it are worked out again."""

    def __init__(self, scene_size: float) -> None:
        self._moments: list[_Moment] = []
        # The belief just before the first moment.
        self._start = Belief(scene_size)
        # The last answer of `belief_at` for a time between moments, until something is added.
        self._between: tuple[float, Belief] | None = None

    def add_fix(self, time: float, fix: Fix) -> bool:
        """Whether it went into the track."""
        belief = self.belief_at(time).after(0.0, None, fix, time)
        moment = self._moments[self._insert(time)]
        moment.fix = fix
        moment.belief = belief
        return belief.used

    def add_step(self, start: float, end: float, step: Step) -> None:
        """The camera's move between two times. It is shared out evenly among the moments that lie between them."""
        first = self._count_until(start)
        if not first or self._moments[first - 1].time < start:
            first = self._insert(start) + 1
        if not (start < end == self._moments[self._count_until(end) - 1].time):
            self._insert(end)
        self._forget_beliefs(first)
        for moment in self._moments[first : self._count_until(end)]:
            if moment.time == end:
                moment.step = step
                break
            moment.step, step = step.split((moment.time - start) / (end - start))
            start = moment.time

    def belief_at(self, time: float) -> Belief:
        """From all that was measured until then."""
        count = self._count_until(time)
        if not count:
            return self._start
        seconds = time - self._moments[count - 1].time
        if not seconds:
            return self._belief(count - 1)
        if not self._between or self._between[0] != time:
            self._between = time, self._belief(count - 1).after(seconds, self._split_at(count, time)[0], None, time)
        return self._between[1]

    def forget_before(self, time: float) -> None:
        """No measurement or question may be for an earlier time after this."""
        if (index := self._count_until(time) - 1) > 0:
            self._start = self._belief(index)
            self._moments[: index + 1] = [_Moment(self._moments[index].time, belief=self._start)]

    def _count_until(self, time: float) -> int:
        return bisect_right(self._moments, time, key=lambda moment: moment.time)

    def _insert(self, time: float) -> int:
        """Make a moment after all others of that time, and return its index."""
        index = self._count_until(time)
        before, after = self._split_at(index, time)
        if after:
            self._moments[index].step = after
        self._moments.insert(index, _Moment(time, before))
        self._forget_beliefs(index)
        return index

    def _split_at(self, index: int, time: float) -> tuple[Step | None, Step | None]:
        """The parts, before and after `time`, of the step that leads to this moment."""
        if not 0 < index < len(self._moments) or not (step := self._moments[index].step):
            return None, None
        start, end = self._moments[index - 1].time, self._moments[index].time
        return (None, step) if time == start else step.split((time - start) / (end - start))

    def _forget_beliefs(self, index: int) -> None:
        self._between = None
        for moment in self._moments[index:]:
            moment.belief = None

    def _belief(self, index: int) -> Belief:
        known = next((earlier for earlier in range(index, -1, -1) if self._moments[earlier].belief), -1)
        belief = self._start if known < 0 else self._moments[known].belief
        assert belief
        for own in range(known + 1, index + 1):
            moment = self._moments[own]
            seconds = moment.time - self._moments[max(0, own - 1)].time
            belief = moment.belief = belief.after(seconds, moment.step, moment.fix, moment.time)
        return belief
