"""Where an attempt's time went."""

import math
from typing import Literal

import msgspec

from podlight.model.outcome import AttemptPods, Outcome, find_creation, find_finish
from podlight.model.record import AttemptRecord, PodRecord, Process

PhaseName = Literal[
    "run_delay",
    "upstream",
    "scheduled",
    "queued",
    "unscheduled",
    "pull_and_init",
    "boot",
    "execution",
    "deferred",
    "rescheduled",
    "teardown",
]
RUN_PHASES: tuple[PhaseName, ...] = ("run_delay", "upstream")
"""From when the run was due until it started, and from then until the task could be scheduled."""

_Mark = tuple[float, PhaseName]


class Phase(msgspec.Struct, frozen=True, gc=False):
    name: PhaseName
    start: float
    end: float | None
    """None while it lasts."""
    count: int = 1
    """Above 1, this is the sum of so many phases from the middle of a long timeline."""

    def seconds(self, now: float) -> float:
        return max((now if self.end is None else self.end) - self.start, 0)


def build_timeline(record: AttemptRecord, pods: AttemptPods, outcome: Outcome) -> tuple[Phase, ...]:
    """Phases that follow one another with no gap. One that is unknown or took no time is absent."""
    hosts = {process.pod_uid for process in record.processes}
    idle = [pod for pod in pods.executors if pod.ref.uid not in hosts]
    if not record.processes and not pods.executors:
        idle = pods.operators
    turns = [_mark_process(process, pods) for process in record.processes]
    turns += [_mark_pod(pod, "execution" if not hosts else "boot") for pod in idle]
    turns.sort(key=lambda marks: marks[0][0])
    marks = [mark for turn in turns for mark in turn]
    marks = _mark_scheduler(record, marks[0][0] if marks else None) + marks

    end = outcome.ended_at
    if end is not None:
        marks = [mark for mark in marks if mark[0] <= end]
        host = pods.by_uid.get(record.processes[-1].pod_uid) if outcome.reported else None
        if host and host.dedicated and not host.lost and (finish := find_finish(host)):
            marks.append((end, "teardown"))
            end = max(end, finish)
    return _join(marks, end)


def _mark_scheduler(record: AttemptRecord, first: float | None) -> list[_Mark]:
    if not (row := record.scheduled):
        return []
    marks: list[tuple[float | None, PhaseName]] = []
    if (
        record.attempt.try_number <= 1
        and row.run_started_at
        and (row.scheduled_at or row.queued_at)
    ):
        marks += [(row.run_after, "run_delay"), (row.run_started_at, "upstream")]
    marks += [(row.scheduled_at, "scheduled"), (row.queued_at, "queued")]
    if first is None:
        first = row.started_at or math.inf
        marks.append((row.started_at, "execution"))
    # Airflow overwrites these times when it resumes an attempt, and a pod's are rounded down.
    kept = [(at, name) for at, name in marks if at and at < first + 1]
    return kept if kept and kept[-1][1] not in RUN_PHASES else []


def _mark_pod(pod: PodRecord, then: PhaseName) -> list[_Mark]:
    marks: list[_Mark] = [(find_creation(pod), "unscheduled")]
    state = pod.state
    if state and state.scheduled_at:
        marks.append((state.scheduled_at, "pull_and_init"))
    elif pod.ref.node:
        marks = [(find_creation(pod), "pull_and_init")]
    if state and (main := state.main) and main.started_at:
        marks.append((main.started_at, then))
    return marks


def _mark_process(process: Process, pods: AttemptPods) -> list[_Mark]:
    host, start = pods.by_uid.get(process.pod_uid), process.started_at
    marks: list[_Mark] = []
    if host and host.dedicated:
        # The API server's clock may be ahead of the node's.
        marks = [(min(at, start), name) for at, name in _mark_pod(host, "boot")]
    marks.append((start, "boot" if process.started else "execution"))
    if process.started and process.started.executing_at:
        marks.append((process.started.executing_at, "execution"))
    if process.ended:
        marks.append((process.ended.ended_at, "deferred"))
    return marks


def _join(marks: list[_Mark], end: float | None) -> tuple[Phase, ...]:
    starts: list[_Mark] = []
    for at, name in marks:
        if starts and at <= starts[-1][0]:
            at = starts.pop()[0]
        if (end is None or at < end) and not (starts and starts[-1][1] == name):
            starts.append((at, name))
    ends = [*(at for at, _ in starts[1:]), end]
    return tuple(Phase(name, at, until) for (at, name), until in zip(starts, ends, strict=False))
