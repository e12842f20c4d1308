"""Tells apart the attempts that share an id because their run was deleted and made again.

Each process, executor's pod and database row is evidence of one execution. They are compared in
order of time, by the task instance's UUID where both have one, then by their run's start or trace,
and failing those by whether the attempt had already ended.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from podlight.model.outcome import sort_pods
from podlight.model.record import AttemptRecord, LogSegment, PodRecord, Process, TaskInstanceRow
from podlight.model.states import FINAL_STATES

_CLOCK_ERROR_SECONDS = 2
_LATE_POD_SECONDS = 60
"""An executor may still create the pod of a queued task this long after someone set its state."""
_TRACE_ID = slice(3, 35)


class _Observation(NamedTuple):
    at: float
    name: Hashable
    """A process's start, a pod's UID or a row's identity."""
    ti_id: str = ""
    run_started_at: float | None = None
    trace_id: str = ""
    ended_at: float | None = None
    """Whatever begins after this cannot be part of the same execution."""


@dataclass(slots=True)
class _Execution:
    since: float
    ti_id: str = ""
    run_started_at: float | None = None
    trace_id: str = ""
    ended_at: float | None = None

    def includes(self, new: _Observation) -> bool:
        if self.ti_id and new.ti_id:
            return self.ti_id == new.ti_id
        if self.run_started_at and new.run_started_at:
            return abs(self.run_started_at - new.run_started_at) < 0.001
        if self.trace_id and new.trace_id:
            return self.trace_id == new.trace_id
        if (new.run_started_at or 0) > self.since + _CLOCK_ERROR_SECONDS:
            return False
        return self.ended_at is None or new.at <= self.ended_at

    def add(self, new: _Observation) -> None:
        self.ti_id = self.ti_id or new.ti_id
        self.run_started_at = self.run_started_at or new.run_started_at
        self.trace_id = self.trace_id or new.trace_id
        self.ended_at = min(filter(None, (self.ended_at, new.ended_at)), default=None)


def split_executions(record: AttemptRecord, pods: Mapping[str, PodRecord]) -> list[AttemptRecord]:
    """Return a record for each execution in *record*, oldest first. *pods* are its pods by UID."""
    if not record.rows and len(record.pods) <= 1 and len(record.processes) <= 1:
        return [record]
    starts, numbers = _number_evidence(record, pods)
    if len(starts) <= 1:
        return [record]

    def number_at(at: float) -> int:
        return max(bisect_right(starts, at) - 1, 0)

    for process in record.processes:
        if (host := pods.get(process.pod_uid)) and host.dedicated:
            numbers[process.pod_uid] = numbers[process.started_at]
    for uid, pod in pods.items():
        if pod.dedicated and uid not in numbers:
            attached = (one.last_at for one in pod.attachments if one.attempt == record.attempt)
            numbers[uid] = number_at(next(attached, pod.created_at + 1))

    numbered_segments = [
        (one, numbers.get(one.pod_uid, numbers.get(started_at, number_at(one.shipped.since))))
        for one, started_at in _pair_segments(record)
    ]

    parts = []
    for number, (since, until) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
        processes = tuple(one for one in record.processes if numbers[one.started_at] == number)
        segments = tuple(one for one, owner in numbered_segments if owner == number)
        used = {*(one.pod_uid for one in processes), *(one.pod_uid for one in segments)}
        parts.append(
            replace(
                record,
                first_at=since if number else record.first_at,
                last_at=record.last_at if until is None else until,
                pods={
                    uid: at
                    for uid, at in record.pods.items()
                    if uid in used or numbers.get(uid, number_at(at)) == number
                },
                processes=processes,
                segments=segments,
                rows=tuple(one for one in record.rows if numbers[one.identity] == number),
                abandoned_at=record.abandoned_at if until is None else 0,
                connection_peaks={
                    peak: at
                    for peak, at in record.connection_peaks.items()
                    if number_at(at) == number
                },
                superseded_at=until,
            )
        )
    return parts


def _pair_segments(record: AttemptRecord) -> Iterator[tuple[LogSegment, float | None]]:
    """Pair each log segment with the start of the process in its pod that printed it, if any."""
    starts, counts, seen = defaultdict(list), Counter[str](), Counter[str]()
    for process in record.processes:
        starts[process.pod_uid].append(process.started_at)
    counts.update(segment.pod_uid for segment in record.segments)
    for segment in record.segments:
        uid, since = segment.pod_uid, segment.shipped.since
        # A segment is dated when it is read, which may be long after. Its order is a better guide.
        if len(starts[uid]) == counts[uid]:
            yield segment, starts[uid][seen[uid]]
        else:
            yield segment, min(((abs(at - since), at) for at in starts[uid]), default=(0, None))[1]
        seen[uid] += 1


def find_same_execution(old: AttemptRecord, parts: Sequence[AttemptRecord]) -> int:
    """Return the index of the one among *parts* that continues *old*."""
    names = [set(_list_names(part)) for part in parts]
    found = (at for name in _list_names(old) for at, part in enumerate(names) if name in part)
    return next(found, 0)


def _list_names(record: AttemptRecord) -> Iterator[Hashable]:
    yield from (process.started_at for process in record.processes)
    yield from (row.identity for row in record.rows)
    yield from sorted(record.pods, key=record.pods.__getitem__)


def _number_evidence(
    record: AttemptRecord, pods: Mapping[str, PodRecord]
) -> tuple[list[float], dict[Hashable, int]]:
    """Return when each execution began, and by name the execution of each piece of evidence."""
    hosts = {process.pod_uid for process in record.processes}
    executors = sort_pods(record.attempt, pods).executors
    evidence = [
        *(_read_process(process, pods.get(process.pod_uid)) for process in record.processes),
        *(_read_pod(pod) for pod in executors if pod.ref.uid not in hosts),
        *map(_read_row, record.rows),
    ]
    executions: list[_Execution] = []
    by_ti_id: dict[str, int] = {}
    numbers: dict[Hashable, int] = {}
    for one in sorted(evidence, key=lambda one: one.at):
        if (number := by_ti_id.get(one.ti_id)) is None:
            if not executions:
                executions.append(_Execution(one.at))
            elif not executions[-1].includes(one):
                run_is_later = (one.run_started_at or 0) > executions[-1].since
                executions.append(_Execution((run_is_later and one.run_started_at) or one.at))
            number = len(executions) - 1
        executions[number].add(one)
        numbers[one.name] = number
        if one.ti_id:
            by_ti_id[one.ti_id] = number
    return [one.since for one in executions], numbers


def _read_process(process: Process, host: PodRecord | None) -> _Observation:
    at, started, ended = process.started_at, process.started, process.ended
    ended_at = ended.ended_at if ended and ended.state in FINAL_STATES else None
    ti_id = ""
    if host and host.dedicated and host.state:
        at, ti_id = min(at, host.created_at + 1), host.state.ti_id
    if not started:
        return _Observation(at, process.started_at, ti_id, ended_at=ended_at)
    trace_id = started.traceparent[_TRACE_ID]
    ti_id = started.ti_id or ti_id
    return _Observation(at, process.started_at, ti_id, started.run_started_at, trace_id, ended_at)


def _read_pod(pod: PodRecord) -> _Observation:
    """A pod that exits 0 may have deferred its task. One that dies has ended the attempt."""
    assert pod.state
    main = pod.state.main
    died_at = main.exit.at if main and main.started_at and main.exit and main.exit.code else None
    # Kubernetes rounds the time of creation down.
    return _Observation(pod.created_at + 1, pod.ref.uid, pod.state.ti_id, ended_at=died_at)


def _read_row(reading: TaskInstanceRow) -> _Observation:
    row = reading.scheduled
    times = (row.scheduled_at, row.queued_at, row.started_at, row.ended_at, reading.seen_at)
    at, ended_at = min(filter(None, times)), None
    if row.state in FINAL_STATES:
        margin = 0 if row.state == "removed" else _LATE_POD_SECONDS
        ended_at = (row.ended_at or reading.seen_at) + margin
    if at < (row.run_started_at or 0):
        # Clearing a run starts it again, and its earlier tries then show the new start.
        return _Observation(at, reading.identity, row.ti_id, ended_at=ended_at)
    trace_id = row.traceparent[_TRACE_ID]
    return _Observation(at, reading.identity, row.ti_id, row.run_started_at, trace_id, ended_at)
