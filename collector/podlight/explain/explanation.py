"""The whole explanation of an attempt, and the summary of a mapped task's instances."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from podlight.explain.attempt import (
    advise_memory,
    describe_log,
    describe_outcome,
    list_usage,
    name_phase,
    name_task,
)
from podlight.explain.executions import split_executions
from podlight.explain.pod_roles import describe_outliving, list_roles
from podlight.model.resources import PodInterval
from podlight.model.states import State
from podlight.model.summary import Summary
from podlight.model.timeline import RUN_PHASES
from podlight.model.units import format_bytes, format_count, format_seconds, format_time

_MOST_PHASES = 12
_MOST_PODS = 5
_MOST_GROUPS = 8
_MOST_INDEXES = 10
_RETRY = {True: " Airflow will retry it.", False: " No retry is left.", None: ""}
# In order of how much each needs a look.
_STATES: dict[State, str] = {
    "failed": "failed",
    "unknown": "ended in an unknown state",
    "stopped": "stopped",
    "waiting": "waiting",
    "running": "running",
    "deferred": "deferred",
    "skipped": "skipped",
    "success": "succeeded",
}
STATE_RANKS = {state: number for number, state in enumerate(_STATES)}

Rows = list[tuple[str, str]]


class TimelineRow(NamedTuple):
    """One phase or, in a long timeline, all phases of one kind."""

    name: str
    seconds: float
    is_open: bool


class Explanation(NamedTuple):
    """Everything that is said of one attempt. Each `Rows` pairs labels with their texts."""

    title: str
    outcome: str
    evidence: Sequence[str]
    last_lines: Sequence[str]
    """What the container that failed printed last, masked."""
    advice: str
    timeline: list[TimelineRow]
    """These follow one another from `began_at`, and add up to the attempt's whole time."""
    began_at: float
    usage: Rows
    context: Rows
    pods: Rows
    log: str


def explain_attempt(summary: Summary, now: float) -> Explanation:
    attempt, cause = summary.attempt, summary.cause
    execution = f", execution {summary.execution}" if summary.execution else ""
    outcome = describe_outcome(summary, now) + _RETRY[summary.will_retry]
    return Explanation(
        title=f"{attempt.dag_id}.{name_task(attempt)}, run {attempt.run_id}{execution}, "
        f"try {attempt.try_number} (install {summary.install})",
        outcome=f"{outcome} {describe_outliving(summary)}".rstrip(),
        evidence=cause.evidence if cause else (),
        last_lines=cause.last_lines if cause else (),
        advice=advise_memory(summary),
        timeline=_list_phases(summary, now),
        began_at=summary.began_at,
        usage=list_usage(summary) + list_roles(summary),
        context=_list_context(summary),
        pods=_list_pods(summary.intervals),
        log=describe_log(summary.log) if summary.ended_at is not None or summary.log.lost else "",
    )


def _list_phases(summary: Summary, now: float) -> list[TimelineRow]:
    phases = [phase for phase in summary.timeline if phase.name not in RUN_PHASES]
    groups = [[phase] for phase in phases]
    if len(phases) > _MOST_PHASES:
        names = dict.fromkeys(phase.name for phase in phases)
        groups = [[phase for phase in phases if phase.name == name] for name in names]
    return [
        TimelineRow(
            name_phase(group[0].name, sum(phase.count for phase in group)),
            sum(phase.seconds(now) for phase in group),
            group[-1].end is None,
        )
        for group in groups
    ]


def _list_context(summary: Summary) -> Rows:
    context, duration = summary.context, summary.duration
    interval = " to ".join(map(format_time, context.data_interval or ()))
    # A run may have been due for months, and that is no part of the attempt's own time.
    before = {name: format_seconds(took) for name, took in summary.phase_seconds().items()}
    rows = {
        "start": f"{format_time(summary.started_at)} UTC" if summary.started_at else "",
        "duration": "" if duration is None else format_seconds(duration),
        "run delay": before.get("run_delay") and f"{before['run_delay']}, until the run started",
        "upstream": before.get("upstream") and f"{before['upstream']}, until it was scheduled",
        "run type": context.run_type,
        "logical date": f"{format_time(context.logical_date)} UTC" if context.logical_date else "",
        "data interval": interval and f"{interval} UTC",
        "operator": context.operator,
        "queue": context.queue,
        "pool": context.pool,
        "owner": context.owner,
        "tags": ", ".join(context.tags),
        "version": context.airflow_version,
    }
    return [(name, text) for name, text in rows.items() if text]


def _list_pods(intervals: Sequence[PodInterval]) -> Rows:
    """The latest few. A shared worker is listed once, however often it ran the attempt."""
    named = list({one.pod.uid: one for one in intervals if one.pod.name}.values())
    earlier = sum(one.count for one in intervals if not one.pod.name and one.role != "shared")
    earlier += len(named[:-_MOST_PODS])
    rows = [("earlier", format_count(earlier, "pod"))] if earlier else []
    for one in named[-_MOST_PODS:]:
        pod, cpu, peak = one.pod, one.cpu_seconds, one.peak_memory_bytes
        parts = [f"{pod.namespace}/{pod.name}{pod.node and f' on {pod.node}'}"]
        if len(named) > 1:
            parts += [f"CPU {format_seconds(cpu)}"] if cpu is not None else []
            parts += [f"peak {format_bytes(peak)}"] if peak is not None else []
        rows.append((one.launch_role or one.role, ", ".join(parts)))
    return rows


class MappedTask(NamedTuple):
    """A mapped task's instances in one run, each by its latest try."""

    title: str
    outcome: str
    """Such as `2 of 20 instances failed; 18 succeeded.`"""
    states: dict[State, int]
    problems: Rows
    """Map indexes, and what went wrong with them: failures first."""
    durations: str
    first: Summary
    """The instance to look at first: a failure if there is one, and otherwise the slowest."""


def summarize_instances(attempts: Sequence[Summary]) -> MappedTask:
    """*attempts* are those of one task under one run id. Only its last execution counts."""
    oldest_first = sorted(attempts, key=lambda one: (one.began_at, one.attempt.try_number))
    execution = split_executions(
        oldest_first, lambda one: one.attempt, lambda one: one.context.run_started_at
    )[-1]
    latest = {one.attempt.map_index: one for one in execution}
    instances = sorted(
        latest.values(),
        key=lambda one: (STATE_RANKS[one.state], not one.cause, one.attempt.map_index),
    )
    states = Counter(one.state for one in instances)
    worst = instances[0].state

    timed = [one for one in instances if one.duration is not None]
    timed.sort(key=lambda one: one.duration or 0)
    durations, first = "", instances[0]
    if timed:
        seconds = [one.duration or 0 for one in timed]
        median, longest = format_seconds(statistics.median(seconds)), format_seconds(seconds[-1])
        durations = (
            f"Duration: median {median}, longest {longest} ({name_task(timed[-1].attempt)})."
        )
        first = timed[-1] if worst in ("success", "skipped") and not first.cause else first
    attempt = first.attempt
    return MappedTask(
        title=f"{attempt.dag_id}.{attempt.task_id}, run {attempt.run_id} (install {first.install})",
        outcome=describe_states(states),
        states=dict(states),
        problems=_list_problems(instances),
        durations=durations,
        first=first,
    )


def describe_states(states: Mapping[State, int]) -> str:
    """A sentence on a mapped task's instances, from their counts in the order of `STATE_RANKS`."""
    (worst, count), *others = states.items()
    total = format_count(sum(states.values()), "instance")
    parts = [f"{count:,} of {total}" if others or count == 1 else f"All {total}"]
    parts[0] += f" {_STATES[worst]}"
    parts += [f"{count:,} {_STATES[state]}" for state, count in others]
    return f"{'; '.join(parts)}."


def _list_problems(instances: Sequence[Summary]) -> Rows:
    """Instances with the same state, cause and function share a row, in the first's words."""
    groups: dict[tuple[str, ...], list[Summary]] = {}
    for one in instances:
        if one.cause:
            function = one.location.function if one.location else ""
            groups.setdefault((one.state, one.cause.text, function), []).append(one)
    rows = []
    for group in list(groups.values())[:_MOST_GROUPS]:
        indexes = ", ".join(str(one.attempt.map_index) for one in group[:_MOST_INDEXES])
        more = f" and {len(group) - _MOST_INDEXES:,} more" if group[_MOST_INDEXES:] else ""
        rows.append((f"[{indexes}{more}]", describe_outcome(group[0])))
    if rest := sum(map(len, list(groups.values())[_MOST_GROUPS:])):
        rows.append((f"{rest:,} more", "Other causes."))
    return rows
