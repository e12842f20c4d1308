"""Where an attempt's time went."""

import math
from collections import Counter
from itertools import accumulate, chain, pairwise
from typing import Literal

import msgspec

from podlight.model.outcome import AttemptPods, Outcome
from podlight.model.record import AttemptRecord, PodRecord, Process
from podlight.model.states import PAUSED_STATES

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

MAX_PHASES = 30
_SHOWN_PHASES = 8
"""A longer timeline keeps this many phases at each end, and adds up those between by name."""

_Mark = tuple[float, PhaseName]


class Phase(msgspec.Struct, frozen=True, gc=False):
    """A span of an attempt's time, named for what it was doing or waiting for."""

    name: PhaseName
    start: float
    end: float | None
    """None while it lasts."""
    count: int = 1
    """Above 1, this is the sum of so many phases from the middle of a long timeline."""

    def seconds(self, now: float) -> float:
        return max((now if self.end is None else self.end) - self.start, 0)


def build_timeline(record: AttemptRecord, pods: AttemptPods, outcome: Outcome) -> tuple[Phase, ...]:
    """Return phases with no gap between them. One that is unknown or took no time is absent."""
    hosts = {process.pod_uid for process in record.processes}
    idle = [pod for pod in pods.executors if pod.ref.uid not in hosts]
    if not record.processes and not pods.executors:
        idle = pods.operators
    turns = [_mark_process(process, pods) for process in record.processes]
    for pod in idle:
        turns.append(_mark_pod(pod, "boot" if hosts else "execution"))
    if not hosts:
        # Without the plugin, only a clean exit shows where a task paused.
        paused = pods.executors if outcome.state == "deferred" else pods.executors[:-1]
        turns += [[(at, "deferred")] for at in map(_find_clean_exit, paused) if at]
    if len(turns) > 1:
        turns.sort(key=lambda marks: marks[0][0])
    marks = list(chain.from_iterable(turns))

    earlier: tuple[Phase, ...] = ()
    if record.archived and (archived := record.archived.timeline):
        first = archived[0].start
        earlier = (*_join(_mark_scheduler(record, first), first), *archived[:-1])
        marks.insert(0, (archived[-1].start, archived[-1].name))
    else:
        marks = _mark_scheduler(record, marks[0][0] if marks else None) + marks

    end = outcome.ended_at
    if end is not None:
        marks = [mark for mark in marks if mark[0] <= end]
        if marks and (released_at := _find_release(record, pods, outcome)) > end:
            marks.append((end, "teardown"))
            end = released_at
    return _shorten(earlier + _join(marks, end))


def _find_clean_exit(pod: PodRecord) -> float | None:
    main = pod.state.main if pod.state else None
    return main.exit.at if main and main.exit and not main.exit.code else None


def _find_release(record: AttemptRecord, pods: AttemptPods, outcome: Outcome) -> float:
    """When the attempt's last process and its pod had exited. Zero if that is not known."""
    last = record.processes[-1] if record.processes else None
    host = pods.by_uid.get(last.pod_uid) if last else pods.executors[-1] if pods.executors else None
    finished_at = host.finished_at if host and host.dedicated and not host.lost else None
    exited_at = last.ended.ended_at if outcome.reported and last and last.ended else 0
    return max(exited_at, finished_at or 0)


def _shorten(phases: tuple[Phase, ...]) -> tuple[Phase, ...]:
    if len(phases) <= MAX_PHASES:
        return phases
    head, tail = phases[:_SHOWN_PHASES], phases[-_SHOWN_PHASES:]
    seconds: dict[PhaseName, float] = {}
    counts: Counter[PhaseName] = Counter()
    for phase in phases[_SHOWN_PHASES:-_SHOWN_PHASES]:
        seconds[phase.name] = seconds.get(phase.name, 0) + phase.seconds(0)
        counts[phase.name] += phase.count
    starts = list(accumulate(seconds.values(), initial=phases[_SHOWN_PHASES].start))
    starts[-1] = tail[0].start
    sums = (
        Phase(name, start, end, counts[name])
        for name, (start, end) in zip(seconds, pairwise(starts), strict=True)
    )
    return (*head, *sums, *tail)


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
    marks: list[_Mark] = [(pod.created_at, "unscheduled")]
    state = pod.state
    if state and state.scheduled_at:
        marks.append((state.scheduled_at, "pull_and_init"))
    elif pod.ref.node:
        marks = [(pod.created_at, "pull_and_init")]
    if state and (main := state.main) and main.started_at:
        marks.append((main.started_at, then))
    return marks


def _mark_process(process: Process, pods: AttemptPods) -> list[_Mark]:
    host, start = pods.by_uid.get(process.pod_uid), process.started_at
    marks: list[_Mark] = []
    if host and host.dedicated:
        # The API server's clock may be ahead of the node's.
        marks = [(at if at < start else start, name) for at, name in _mark_pod(host, "boot")]
    marks.append((start, "boot" if process.started else "execution"))
    if process.started and process.started.executing_at:
        marks.append((process.started.executing_at, "execution"))
    if ended := process.ended:
        pause: PhaseName = "rescheduled" if ended.state == "up_for_reschedule" else "deferred"
        if ended.state in PAUSED_STATES:
            marks.append((ended.end_date or ended.ended_at, pause))
        else:
            marks.append((ended.ended_at, "teardown"))
    return marks


def _join(marks: list[_Mark], end: float | None) -> tuple[Phase, ...]:
    """Make a phase from each mark to the next. A mark that is not later replaces the one before."""
    starts: list[float] = []
    names: list[PhaseName] = []
    for at, name in marks:
        if starts and at <= starts[-1]:
            at = starts.pop()
            names.pop()
        if (end is None or at < end) and not (names and names[-1] == name):
            starts.append(at)
            names.append(name)
    return tuple(map(Phase, names, starts, [*starts[1:], end]))
