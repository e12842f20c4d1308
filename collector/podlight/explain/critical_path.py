"""Finds a run's critical path: the chain of attempts, each of which waited for the one before."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from podlight.model.runs.dependencies import RunDependencies, identify_instance
from podlight.model.runs.record import CLOCK_ERROR_SECONDS, RunAttempt
from podlight.model.summary import Summary
from podlight.model.timeline import PhaseName

PathPhase = Literal[
    "scheduler",
    "pool",
    "queue",
    "node",
    "image_pull",
    "boot",
    "execution",
    "deferred",
    "retry_delay",
    "cleared",
]
"""`pool` is any wait for a slot. `cleared` lasts from a try's end until someone has it run again.
"""

_PHASES: dict[PhaseName, PathPhase] = {
    "scheduled": "pool",
    "queued": "queue",
    "unscheduled": "node",
    "pull_and_init": "image_pull",
    "boot": "boot",
    "execution": "execution",
    "teardown": "execution",
    "deferred": "deferred",
    "rescheduled": "deferred",
}
_SLOT_WAIT_SECONDS = 3
"""A shorter gap before an attempt is the scheduler's usual pace."""

FindRelease = Callable[[str, float, float], float | None]
"""Returns the last time between two times at which an attempt in a named pool ended, if one did."""


class PathSegment(NamedTuple):
    """The part of a run's time from the end of `predecessor` to the end of `attempt`."""

    attempt: RunAttempt
    predecessor: RunAttempt | None
    start: float
    end: float


class PathFinder:
    """Walks one run's dependencies, between the run's start and its end or the present."""

    def __init__(
        self, dependencies: RunDependencies, start: float, end: float, find_release: FindRelease
    ) -> None:
        self._dependencies = dependencies
        self._start, self._end = start, max(start, end)
        self._find_release = find_release
        self.attempts = [
            one
            for one in dependencies.attempts
            if one.began_at <= end + CLOCK_ERROR_SECONDS and (one.ended_at or end) >= start
        ]
        """Those of a run that was cleared leave out what ran before it started again."""

    def find_last(self, accepts: Callable[[RunAttempt], bool] | None = None) -> RunAttempt | None:
        """Return the attempt that ended last or, of those that have not, the first to begin."""
        return max(
            filter(accepts, self.attempts),
            key=lambda one: (one.ended_at is None, one.ended_at or -one.began_at),
            default=None,
        )

    def walk(self, last: RunAttempt | None) -> list[PathSegment]:
        """Return the path that leads to *last*. Its segments follow one another with no gap."""
        segments, end, seen = [], self._end, set()
        while last and last.key not in seen:
            seen.add(last.key)
            segments.append(segment := self.find_segment(last, end))
            last, end = segment.predecessor, segment.start
        return segments[::-1]

    def find_segment(self, attempt: RunAttempt, end: float) -> PathSegment:
        before = self._dependencies.find_predecessor(attempt)
        if not (before or self._dependencies.graph):
            before = next(self._list_ended(self._start, attempt.began_at), None)
        if not before or not before.ended_at or before.ended_at <= self._start:
            return PathSegment(attempt, None, self._start, end)
        return PathSegment(attempt, before, min(before.ended_at, end), end)

    def split_segment(
        self, segment: PathSegment, summary: Summary | None
    ) -> dict[PathPhase, float]:
        """Return the seconds in each phase, which add up to the segment's length."""
        attempt, before, start, end = segment
        marks: list[tuple[float, PathPhase]] = []
        if before and identify_instance(before) == identify_instance(attempt):
            retried = before.state == "failed" and before.will_retry is not False
            marks.append((attempt.began_at, "retry_delay" if retried else "cleared"))
        else:
            if not (summary and any(one.name == "scheduled" for one in summary.timeline)):
                marks.append((self._find_slot(attempt, start), "pool"))
            marks.append((attempt.began_at, "scheduler"))
        own_end = attempt.ended_at or end
        if summary:
            marks += [(until, name) for name, _, until in list_phases(summary, own_end)]
        marks += (own_end, "execution"), (end, "retry_delay" if attempt.will_retry else "scheduler")
        seconds: dict[PathPhase, float] = {}
        for until, name in marks:
            if (until := min(until, end)) > start:
                seconds[name] = seconds.get(name, 0) + until - start
                start = until
        return seconds

    def find_slot_holder(self, segment: PathSegment, seconds: float) -> RunAttempt | None:
        """Return another instance of the task that ran for most of a wait of so many *seconds*."""
        attempt = segment.attempt
        others = [
            (_read_end(one) - max(one.began_at, segment.start), one)
            for one in self._list_ended(segment.start, segment.end)
            if one.task_id == attempt.task_id and one.map_index != attempt.map_index
            if _read_end(one) <= attempt.began_at + 1
        ]
        long = [one for held, one in others if held > seconds / 2]
        return long[0] if len(long) == 1 else None

    def _find_slot(self, attempt: RunAttempt, ready_at: float) -> float:
        """Return when a slot came free for *attempt*, or *ready_at* if it waited for none.

        It did if an attempt in its pool ended meanwhile, or one of its run both began and ended.
        """
        until = attempt.began_at + 1
        if attempt.began_at - ready_at < _SLOT_WAIT_SECONDS:
            return ready_at
        if attempt.pool and (at := self._find_release(attempt.pool, ready_at, attempt.began_at)):
            return at
        for other in self._list_ended(ready_at, until):
            if other.began_at >= ready_at - 1 and other is not attempt:
                return min(other.ended_at or 0, attempt.began_at)
        return ready_at

    def _list_ended(self, after: float, until: float) -> Iterator[RunAttempt]:
        """Yield the attempts that ended between these times, the latest first."""
        ended = self._by_end
        for place in range(bisect_right(ended, until, key=_read_end) - 1, -1, -1):
            if _read_end(ended[place]) <= after:
                return
            if _read_end(ended[place]) > ended[place].began_at:
                yield ended[place]

    @cached_property
    def _by_end(self) -> list[RunAttempt]:
        return sorted((one for one in self.attempts if one.ended_at), key=_read_end)


def list_phases(summary: Summary, end: float) -> Iterator[tuple[PathPhase, float, float]]:
    """Yield an attempt's own phases up to *end*, each with its start and its end."""
    for phase in summary.timeline:
        if phase.name in _PHASES and phase.start < end:
            yield _PHASES[phase.name], phase.start, min(phase.end or end, end)


def _read_end(attempt: RunAttempt) -> float:
    return attempt.ended_at or 0
