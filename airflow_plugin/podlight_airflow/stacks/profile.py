"""Sums samples into the wall time, CPU time and memory growth of each function."""

from collections import defaultdict
from typing import Any

import msgspec

from podlight.model.facts.stacks import FunctionTime, Profiled, StackFrame
from podlight_airflow.stacks.buffer import StackSample, ThreadSample
from podlight_airflow.stacks.frames import CodeLocation, locate

MAX_FUNCTIONS = 2000
_LISTED = 16
_MIN_GROWTH = 1 << 20


class _FunctionTotals(msgspec.Struct):
    seconds: float = 0
    cpu_seconds: float = 0
    grown_bytes: int = 0
    places: dict[tuple[int, str, tuple[str, ...]], float] = {}
    """Seconds by line, library call and callers."""


def find_busiest(sample: StackSample, min_seconds: float = 0) -> ThreadSample:
    """The main thread, unless another in the task's code used more CPU, and over *min_seconds*."""
    main = sample.threads[0]
    for thread in sample.threads[1:]:
        if thread.cpu_seconds > max(main.cpu_seconds, min_seconds) and locate(thread.frames).is_own:
            return thread
    return main


class ProfileBuilder:
    """Gives the time between two samples to the functions that they show."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._cpu_seconds = 0.0
        self._functions: dict[tuple[str, str], _FunctionTotals] = {}
        self._external: dict[str, float] = {"process": 0, "pod": 0}
        self._last: tuple[StackSample, CodeLocation] | None = None

    def add(self, sample: StackSample) -> None:
        last, before = self._last or (sample, None)
        seconds = sample.at - last.at
        if seconds < 0:
            return
        location = locate(find_busiest(sample, seconds / 20).frames)
        self._last = sample, location
        if not before or not seconds:
            return
        if before.frames and location.frames and self._add_class(before.frames[0], location):
            before = location
        cpu = min(max(sample.cpu_seconds - last.cpu_seconds, 0), seconds)
        # The change came at any time until the sample was due. After that the GIL was held, by
        # the function that the sample shows.
        earlier = min(max(last.next_at - last.at, 0), seconds) / 2
        self._add_time(before, earlier, cpu * earlier / seconds)
        self._add_time(location, seconds - earlier, cpu * (1 - earlier / seconds))
        grown = sample.peak_rss_bytes - last.peak_rss_bytes
        if grown > 0 and (totals := self._find(locate(find_busiest(sample).frames))):
            totals.grown_bytes += grown

    def build(self, started_at: float, sampled_at: float) -> Profiled:
        ranked = sorted(self._functions.items(), key=lambda one: -one[1].seconds)
        grown = max((totals.grown_bytes for _, totals in ranked), default=0)
        functions = tuple(
            _summarize(*name, totals)
            for rank, (name, totals) in enumerate(ranked)
            if (rank < _LISTED and totals.seconds >= self.seconds / 500)
            or totals.grown_bytes >= max(grown / 4, _MIN_GROWTH)
        )
        mostly = {kind for kind, seconds in self._external.items() if seconds > self.seconds / 2}
        return Profiled(
            started_at=started_at,
            sampled_at=sampled_at,
            seconds=round(self.seconds, 2),
            cpu_seconds=round(self._cpu_seconds, 2),
            functions=functions,
            external="pod" if "pod" in mostly else "process" if mostly else "",
        )

    def _add_class(self, dumped: StackFrame, location: CodeLocation) -> bool:
        """A dump names a method without its class. The next sample of the same line has both."""
        frame = location.frames[0]
        is_same = frame.function.endswith(f".{dumped.function}") and frame.line == dumped.line
        if not (is_same and frame.file == dumped.file and (totals := self._find(location))):
            return False
        if moved := self._functions.pop((dumped.function, dumped.file), None):
            totals.seconds += moved.seconds
            totals.cpu_seconds += moved.cpu_seconds
        return True

    def _add_time(self, location: CodeLocation, seconds: float, cpu_seconds: float) -> None:
        self.seconds += seconds
        self._cpu_seconds += cpu_seconds
        if location.external:
            self._external[location.external] += seconds
        if totals := self._find(location):
            totals.seconds += seconds
            totals.cpu_seconds += cpu_seconds
            place = location.frames[0].line, location.calling, location.callers
            if place in totals.places or len(totals.places) < 100:
                totals.places[place] = totals.places.get(place, 0) + seconds

    def _find(self, location: CodeLocation) -> _FunctionTotals | None:
        if not location.frames:
            return None
        name = location.frames[0].function, location.frames[0].file
        if name not in self._functions and len(self._functions) < MAX_FUNCTIONS:
            self._functions[name] = _FunctionTotals()
        return self._functions.get(name)


def _summarize(function: str, file: str, totals: _FunctionTotals) -> FunctionTime:
    def find_commonest(part: int, default: object) -> Any:
        seconds: dict[object, float] = defaultdict(float)
        for place, spent in totals.places.items():
            seconds[place[part]] += spent
        return max(seconds, key=seconds.__getitem__, default=default)

    return FunctionTime(
        function,
        file,
        line=find_commonest(0, 0),
        seconds=round(totals.seconds, 2),
        cpu_seconds=round(totals.cpu_seconds, 2),
        grown_bytes=totals.grown_bytes if totals.grown_bytes >= _MIN_GROWTH else 0,
        calling=find_commonest(1, ""),
        callers=find_commonest(2, ()),
    )
