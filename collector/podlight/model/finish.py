"""Estimates when each task of a running run will end, from the tasks that are left on its path."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import tzinfo
from statistics import median
from typing import NamedTuple

from podlight.model.baseline import LEVEL_RUNS, Measurement, estimate_range
from podlight.model.runs.dependencies import RunDependencies
from podlight.model.runs.graph import DagGraph, list_final_tasks
from podlight.model.runs.summary import resolve_run

_OVERRUN = 0.25
"""A task that has outlasted all its earlier runs is given this share of its age again."""
_LARGE = math.log(1.5)
_FAILURES = frozenset(("failed", "upstream_failed"))
_OPEN = frozenset(("pending", "ready"))


class PastRun(NamedTuple):
    """An earlier success of the DAG, with when each of its tasks began and ended."""

    scheduled_for: float
    started_at: float
    tasks: Mapping[str, tuple[float, float]]


class TaskEstimate(NamedTuple):
    """When a task ended or will end, and whether it has failed for good."""

    ends_at: float
    ended: bool
    failed: bool


class _TaskPace(NamedTuple):
    """A task's usual seconds from being ready to beginning, and from then to its end."""

    wait: float
    usual: float
    seconds: dict[int, float]
    """By the number of the past run."""
    share: float
    """The share of recent runs that it took part in, or 1 if that was most of them."""


def estimate_tasks(
    dependencies: RunDependencies,
    past: Sequence[PastRun],
    started_at: float,
    scheduled_for: float,
    now: float,
    zone: tzinfo,
) -> dict[str, TaskEstimate]:
    """Return an estimate for every task in the graph. *past* is oldest first."""
    graph = dependencies.graph
    paces = _measure_paces(graph, past, scheduled_for, zone)
    states, began, ended = defaultdict(set), dict[str, float](), dict[str, float]()
    for instance, resolution in resolve_run(dependencies).items():
        states[task_id := instance[0]].add(resolution.state)
        ended[task_id] = max(
            ended.get(task_id, 0), (resolution.by and resolution.by.ended_at) or started_at
        )
        if (tries := dependencies.tries.get(instance)) and not tries[-1].will_retry:
            began[task_id] = min(began.get(task_id, math.inf), tries[-1].began_at)
    left = {name for name in graph if states[name] & _OPEN}
    took = {name: ended[name] - began[name] for name in began if states[name] == {"success"}}
    factor = _estimate_factor(paces, took, left)

    estimates: dict[str, TaskEstimate] = {}
    for name, task in graph.items():
        pace = paces.get(name, _TaskPace(0, 0, {}, 1))
        if name not in left:
            end = ended.get(name, started_at)
        elif name in began:
            end = began[name] + _estimate_running(pace, factor, now - began[name])
        else:
            pick = min if task.trigger_rule.startswith("one_") else max
            ready_at = pick([estimates[one].ends_at for one in task.upstream] or [started_at])
            share = 1 if "ready" in states[name] else pace.share
            end = max(ready_at + pace.wait * share, now) + pace.usual * factor * share
        estimates[name] = TaskEstimate(end, name not in left, bool(states[name] & _FAILURES))
    return estimates


def estimate_run(graph: DagGraph, tasks: Mapping[str, TaskEstimate]) -> TaskEstimate:
    """Return the same for the whole run, whose state its final tasks decide."""
    return TaskEstimate(
        max(one.ends_at for one in tasks.values()),
        all(one.ended for one in tasks.values()),
        any(tasks[name].failed for name in list_final_tasks(graph)),
    )


def _measure_paces(
    graph: DagGraph, past: Sequence[PastRun], at: float, zone: tzinfo
) -> dict[str, _TaskPace]:
    waits = defaultdict(list)
    seconds: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for number, run in enumerate(past):
        ends: dict[str, float] = {}
        for name, task in graph.items():
            ends[name] = max([ends[one] for one in task.upstream], default=run.started_at)
            if times := run.tasks.get(name):
                waits[name].append(max(times[0] - ends[name], 0))
                seconds[name][number] = max(times[1] - times[0], 0.001)
                ends[name] = times[1]
    paces = {}
    for name, own in seconds.items():
        earlier = [Measurement(past[number].scheduled_for, took) for number, took in own.items()]
        found = estimate_range(earlier, at, zone)
        since = range(max(min(own), len(past) - 10), len(past))
        share = sum(number in own for number in since) / len(since)
        usual = found.usual if found else median(own.values())
        paces[name] = _TaskPace(median(waits[name][-10:]), usual, own, 1 if share > 0.5 else share)
    return paces


def _estimate_factor(
    paces: Mapping[str, _TaskPace], took: Mapping[str, float], left: Collection[str]
) -> float:
    """Return how much longer than usual the tasks that are left will take.

    It is the pace of those that are done, as far as earlier runs show that the rest follows it.
    """
    trend = _measure_trend(paces)
    done = [name for name in took if name in paces]
    ratios = [math.log(max(took[name], 0.001) / paces[name].usual) for name in done]
    if not ratios:
        return math.exp(trend)
    if len(ratios) >= 3 and min(ratios) > _LARGE:
        return math.exp(median(ratios))
    first, rest = _measure_ratios(paces, done), _measure_ratios(paces, left)
    pairs = [(first[number], rest[number]) for number in first.keys() & rest.keys()]
    slope = sum(a * b for a, b in pairs) / (sum(a * a for a, _ in pairs) + 0.05)
    return math.exp(trend + min(max(slope, 0), 1) * (median(ratios) - trend))


def _measure_trend(paces: Mapping[str, _TaskPace]) -> float:
    """Return the logarithm by which four of the last five runs all differ from the usual.

    A median lags behind a drift. It has followed a larger change by itself.
    """
    ratios = _measure_ratios(paces, paces, LEVEL_RUNS)
    last = sorted(ratios[number] for number in sorted(ratios)[-5:])
    trend = max(last[1], 0) + min(last[3], 0) if len(last) == 5 else 0
    return trend if abs(trend) < _LARGE else 0


def _measure_ratios(
    paces: Mapping[str, _TaskPace], names: Collection[str], runs: int = 0
) -> dict[int, float]:
    """Return for each past run the median logarithm of these tasks' times against their median.

    With *runs*, that is the median of so many, the latest.
    """
    ratios = defaultdict(list)
    for pace in filter(None, map(paces.get, names)):
        middle = median(list(pace.seconds.values())[-runs:])
        for number, seconds in pace.seconds.items():
            ratios[number].append(math.log(seconds / middle))
    return {number: median(some) for number, some in ratios.items()}


def _estimate_running(pace: _TaskPace, factor: float, age: float) -> float:
    """Return the median among the earlier durations, scaled to this run, that exceed *age*."""
    scale = pace.usual * factor / median(pace.seconds.values()) if pace.seconds else 0
    longer = [one * scale for one in pace.seconds.values() if one * scale > age]
    return median(longer) if longer else age * (1 + _OVERRUN)
