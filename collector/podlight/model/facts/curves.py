"""Memory, CPU and connections over time, in a fixed number of points that preserve the peaks."""

import msgspec
from msgspec.structs import replace

MAX_POINTS = 60
SERIES = ("memory_mib", "millicores", "connections")
_MIN_POINTS = 3
_MAX_VALUE = 2**32 - 1


class UsageCurves(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="curves", gc=False
):
    """A pod's use so far or, as a fact of its own, that of a process on a shared worker.

    Each point is the greatest sample in its step. A series that could not be read is empty.
    """

    started_at: float
    """When the first step began. For a process, that of its `Started`."""
    seconds: float
    """From `started_at` to the last sample. Of two with one start, the longer is the fuller."""
    step_seconds: float
    memory_mib: tuple[int, ...] = ()
    millicores: tuple[int, ...] = ()
    connections: tuple[int, ...] = ()
    """Established connections to database ports."""


class CurveBuilder:
    """Gathers samples. When the points run out, it joins them in pairs and doubles the step."""

    def __init__(self, started_at: float, step_seconds: float = 2) -> None:
        self._started_at = started_at
        self._step = step_seconds
        self._seconds = 0.0
        self._series: tuple[list[int], ...] = ([], [], [])

    def add(
        self,
        seconds: float,
        memory_bytes: int | None = None,
        cores: float | None = None,
        connections: int | None = None,
    ) -> None:
        """Take in a sample from *seconds* after the start. It stands for any steps it skipped."""
        self._seconds = max(seconds, self._seconds)
        while (place := int(self._seconds / self._step)) >= MAX_POINTS:
            self._step *= 2
            for points in self._series:
                points[:] = [max(points[at : at + 2]) for at in range(0, len(points), 2)]
        values = (
            memory_bytes and round(memory_bytes / 2**20),
            None if cores is None else round(cores * 1000),
            connections,
        )
        for points, value in zip(self._series, values, strict=True):
            if value is not None:
                points += [value] * (place + 1 - len(points))
                points[place] = max(points[place], value)

    def build(self) -> UsageCurves | None:
        """Return the curves, or None while they are too short to have a shape."""
        if max(map(len, self._series)) < _MIN_POINTS:
            return None
        memory, cpu, connections = map(tuple, self._series)
        return UsageCurves(
            started_at=self._started_at,
            seconds=round(self._seconds, 3),
            step_seconds=self._step,
            memory_mib=memory,
            millicores=cpu,
            connections=connections if any(connections) else (),
        )


def limit_points(curves: UsageCurves) -> UsageCurves:
    """Return *curves* with no more points, and no greater ones, than a builder gives."""
    excess = {
        name: tuple([min(value, _MAX_VALUE) for value in points[:MAX_POINTS]])
        for name in SERIES
        if len(points := getattr(curves, name)) > MAX_POINTS or max(points, default=0) > _MAX_VALUE
    }
    return replace(curves, **excess) if excess else curves
