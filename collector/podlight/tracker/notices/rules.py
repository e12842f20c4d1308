"""Decides which attempts call for a notice."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from podlight.config.tracker import Event, Prices, Threshold
from podlight.model.baseline import UsualRange
from podlight.model.summary import Summary
from podlight.tracker.cost.pricing import GIB, Size, measure_interval

MIN_STALL_SECONDS = 600
_STALL_FACTOR = 3
_STALE_SECONDS = 900
"""The plugin repeats a silent task's stack every five minutes, so an older one proves nothing."""
_IDLE_CORES = 0.05
_OPT_OUTS = ("remediate=false", "remediate:false")


class Limits(NamedTuple):
    """The thresholds that apply to one task."""

    minutes: float = 480
    cores: float = 40
    gib: float = 160


def find_limits(rules: Iterable[Threshold], summary: Summary) -> Limits:
    limits, attempt = Limits(), summary.attempt
    for rule in rules:
        names = (summary.install, attempt.dag_id, attempt.task_id)
        if all(map(fnmatchcase, names, (rule.install, rule.dag, rule.task))):
            given = {name: getattr(rule, name) for name in Limits._fields}
            limits = limits._replace(**{k: v for k, v in given.items() if v is not None})
    return limits


def is_silenced(summary: Summary) -> bool:
    tags = (tag.replace(" ", "").lower() for tag in summary.context.tags)
    label = summary.pod_labels.get("remediate", "")
    return label.lower() == "false" or any(tag in _OPT_OUTS for tag in tags)


def judge_end(summary: Summary) -> Event | None:
    """A failure counts as final unless a retry is known to follow."""
    if summary.state == "stopped":
        return "stopped"
    if summary.state != "failed":
        return None
    if summary.cause and summary.cause.kind in ("timeout", "deadline"):
        return "timed_out"
    return None if summary.will_retry else "failed"


def time_run(summary: Summary, now: float) -> float:
    return (summary.ended_at or now) - (summary.started_at or summary.ended_at or now)


def is_too_long(summary: Summary, limits: Limits, now: float) -> bool:
    return 0 < limits.minutes * 60 < time_run(summary, now)


def measure_idle(summary: Summary, now: float) -> float:
    """Return how long a running attempt is known to be silent and idle, if that may be a stall."""
    where, cores = summary.location, summary.used.cores
    if not (where and where.silent_since and summary.state == "running"):
        return 0
    pod_works = where.external == "pod" and (cores is None or cores > _IDLE_CORES)
    if where.activity != "idle" or where.waiting_on == "next_poke" or pod_works:
        return 0
    idle = where.sampled_at - max(where.silent_since, where.idle_since or 0)
    return idle if idle >= MIN_STALL_SECONDS and now - where.sampled_at < _STALE_SECONDS else 0


def is_stalled(idle_seconds: float, duration: UsualRange) -> bool:
    return idle_seconds > max(duration.usual * _STALL_FACTOR, duration.high)


def measure_size(summaries: Iterable[Summary], prices: Prices, now: float) -> Size:
    """Return what the attempts hold now. For one that has ended, the most that it held at once."""
    cores = gib = 0.0
    for summary in summaries:
        intervals = [
            interval
            for interval in summary.intervals
            if interval.since is not None and interval.count == 1
        ]
        if summary.ended_at is None:
            moments = [[interval for interval in intervals if interval.until is None]]
        else:
            spans = [
                (interval.since or 0, interval.until or now, interval) for interval in intervals
            ]
            moments = [[one for a, b, one in spans if a <= at < b] for at, _, _ in spans]
        sizes = [
            [measure_interval(interval, prices, now).held for interval in some] for some in moments
        ]
        cores += max((sum(size.cores for size in some) for some in sizes), default=0)
        live = (summary.used.memory_bytes or 0) / GIB
        gib += max([live, *(sum(size.gib for size in some) for some in sizes)])
    return Size(cores, gib)


def is_too_large(held: Size, limits: Limits) -> bool:
    return 0 < limits.cores < round(held.cores, 3) or 0 < limits.gib < round(held.gib, 3)
