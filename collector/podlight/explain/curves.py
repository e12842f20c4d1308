"""An attempt's memory, CPU and connections over time, beside its requests and limits."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from podlight.model.facts.curves import MAX_POINTS, UsageCurves
from podlight.model.record import AttemptRecord, PodRecord
from podlight.model.resources import find_main_interval
from podlight.model.summary import Summary

_MIB = 1 << 20


class Curve(msgspec.Struct, frozen=True, kw_only=True):
    """One resource, in bytes, cores or connections."""

    name: Literal["memory", "CPU", "connections"]
    points: list[float | None]
    """The greatest sample in each step. None where no agent sampled."""
    request: float | None = None
    limit: float | None = None


class AttemptCurves(msgspec.Struct, frozen=True, kw_only=True):
    """The curves of the pod that did the work or, on a shared worker, of the task's processes."""

    started_at: float
    seconds: float
    step_seconds: float
    pod: str
    """The pod's name. Empty on a shared worker."""
    series: list[Curve]


def build_curves(
    record: AttemptRecord, pods: Mapping[str, PodRecord], summary: Summary
) -> AttemptCurves | None:
    cause = summary.cause
    main = find_main_interval(summary.intervals, cause.pod_uid if cause else "")
    pod = pods.get(main.pod.uid) if main and main.role != "shared" else None
    parts = pod.curves if pod else ()
    if not parts:
        own = (one.samples.curves for one in record.processes if one.samples)
        pod, parts = None, tuple(filter(None, own))[-1:]
    if not parts:
        return None
    start = parts[0].started_at
    seconds = max(one.started_at - start + one.seconds for one in parts)
    step = max(0.1, *(one.step_seconds for one in parts))
    while seconds / step >= MAX_POINTS:
        step *= 2

    def join(name: str, scale: float) -> list[float | None]:
        return _join_parts(parts, name, scale, step, int(seconds / step) + 1)

    memory = join("memory_mib", _MIB)
    requests, limits, peak = summary.requests, summary.limits, summary.used.peak_memory_bytes
    if pod and cause and cause.kind == "oom_killed" and peak and any(memory):
        # The last rise may come between two samples, but the kernel's peak has it.
        place = min(max(int(((summary.ended_at or 0) - start) / step), 0), len(memory) - 1)
        memory[place] = max(memory[place] or 0, min(peak, limits.memory_bytes or peak))
    series = [
        Curve(
            name="memory", points=memory, request=requests.memory_bytes, limit=limits.memory_bytes
        ),
        Curve(
            name="CPU", points=join("millicores", 0.001), request=requests.cores, limit=limits.cores
        ),
        Curve(name="connections", points=join("connections", 1)),
    ]
    return AttemptCurves(
        started_at=start,
        seconds=seconds,
        step_seconds=step,
        pod=pod.ref.name if pod else "",
        series=[one for one in series if any(point is not None for point in one.points)],
    )


def _join_parts(
    parts: Sequence[UsageCurves], name: str, scale: float, step: float, count: int
) -> list[float | None]:
    points: list[float | None] = [None] * count
    for part in parts:
        offset = part.started_at - parts[0].started_at
        for number, value in enumerate(getattr(part, name)):
            place = min(int((offset + number * part.step_seconds) / step), count - 1)
            points[place] = max(points[place] or 0, round(value * scale, 3))
    return points
