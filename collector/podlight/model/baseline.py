"""Works out what is usual for one figure of a task, from its earlier successes.

Figures vary by a factor and not by an amount, so the statistics are of logarithms.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, timedelta, tzinfo
from itertools import pairwise
from statistics import fmean, median, median_low
from typing import NamedTuple

import msgspec

MIN_RUNS = 5
RECENT_RUNS = 36
"""For a daily task, so many hold five of each weekday."""
SLOW_FACTOR = 2
SLOW_SECONDS = 10

LEVEL_RUNS = 20
_DEVIATIONS = 2
_LEAST_SPREAD = math.log(1.1)
_STEP = math.log(1.5)
"""A smaller difference is no lasting change."""
_DAY_STEP = math.log(1.75)
"""A day that stands out by less is not slow by twice the usual, and may stand out by chance."""
_RUNS_TO_RISE, _RUNS_TO_FALL = 3, 5
_DAY = 86400


class UsualRange(msgspec.Struct, frozen=True, gc=False):
    """The usual value of a figure, the bounds of its spread, and how many runs they rest on."""

    usual: float
    low: float
    high: float
    runs: int


class Baseline(msgspec.Struct, frozen=True, gc=False):
    """What is usual for an attempt of a task: seconds, peak bytes and CPU seconds."""

    duration: UsualRange
    memory: UsualRange | None = None
    cpu: UsualRange | None = None


class Measurement(NamedTuple):
    """A figure of one run, and the time that the run was scheduled for."""

    at: float
    value: float


def is_slow(seconds: float, duration: UsualRange) -> bool:
    least = max(duration.usual * SLOW_FACTOR, duration.usual + SLOW_SECONDS)
    return seconds >= least and seconds > duration.high


def estimate_range(earlier: Sequence[Measurement], at: float, zone: tzinfo) -> UsualRange | None:
    """Return what is usual for a run scheduled for *at*. *earlier* is oldest first.

    A task that runs several times a day is held to the higher of two ranges: that of its latest
    runs, and that of its runs at this time of day.
    """
    if len(earlier) < MIN_RUNS:
        return None
    recent = earlier[-RECENT_RUNS:]
    if not is_frequent(recent):
        return _estimate_by_calendar(earlier, at, zone)
    latest = _estimate_level(_take_logs(recent))
    if len(daily := _pick_daily(earlier, at, zone)) < 2:
        return latest
    if len(daily) < MIN_RUNS:
        same_time = _estimate_level([min(_take_logs(daily))])
    else:
        same_time = _estimate_by_calendar(daily, at, zone)
    return same_time if same_time.usual > latest.usual * math.exp(_STEP) else latest


def is_frequent(recent: Sequence[Measurement]) -> bool:
    """Return whether these runs are mostly under half a day apart."""
    return median([abs(b.at - a.at) for a, b in pairwise(recent)]) <= _DAY / 2


def _take_logs(measurements: Sequence[Measurement]) -> list[float]:
    return [math.log(max(one.value, 0.001)) for one in measurements]


def _pick_daily(earlier: Sequence[Measurement], at: float, zone: tzinfo) -> list[Measurement]:
    """Return for each earlier day the run that was nearest to *at* on the local clock."""
    now = datetime.fromtimestamp(at, zone).replace(tzinfo=None)
    nearest: dict[int, tuple[float, Measurement]] = {}
    for one in earlier:
        days = (now - datetime.fromtimestamp(one.at, zone).replace(tzinfo=None)) / timedelta(1)
        found = abs(days - round(days)), one
        if round(days) > 0 and found[0] <= 1 / 24:
            nearest[round(days)] = min(found, nearest.get(round(days), found))
    return [nearest[days][1] for days in sorted(nearest, reverse=True)]


def _estimate_by_calendar(earlier: Sequence[Measurement], at: float, zone: tzinfo) -> UsualRange:
    """Take out what the weekday and the day of the month add, and put back that of *at*."""
    logs, offset = _take_logs(earlier), 0.0
    if max(logs) - min(logs) > _DAY_STEP:
        *days, today = (
            datetime.fromtimestamp(time, zone).date() for time in (*(o.at for o in earlier), at)
        )
        for name_day, least in ((date.weekday, 1), (_name_day_of_month, 2)):
            names = list(map(name_day, days))
            effects = _measure_effects(logs, names, least)
            logs = [log - effects.get(name, 0) for log, name in zip(logs, names, strict=True)]
            offset += effects.get(name_day(today), 0)
    return _estimate_level([log + offset for log in logs[-RECENT_RUNS:]])


def _name_day_of_month(day: date) -> int:
    """Return 0 for a month's last day, whichever its number."""
    return 0 if (day + timedelta(1)).day == 1 else day.day


def _measure_effects(logs: list[float], names: list[int], least: int) -> dict[int, float]:
    """Return by how much each kind of day stands out from the runs around it, where most did.

    It takes *least* such days to be long, and two to be short. If over a fifth of all runs stand
    out, a few may do so together by chance, so it takes three, and four in five of the last ten.
    """
    residuals = defaultdict(list)
    for place, name in enumerate(names):
        around = logs[max(place - 3, 0) : place + 4]
        residuals[name].append(logs[place] - sorted(around)[len(around) // 2])
    outliers = sum(abs(one) > _DAY_STEP for every in residuals.values() for one in every)
    common, effects = outliers > max(len(logs) / 5, 2), {}
    for name, every in residuals.items():
        last = every[-10 if common else -5 :]
        if abs(effect := median(last)) <= _DAY_STEP:
            continue
        alike = sum(one * math.copysign(1, effect) > _DAY_STEP for one in last)
        needed = max(least if effect > 0 else 2, len(last) // 2 + 1)
        if alike >= (max(3, 0.8 * len(last)) if common else needed):
            effects[name] = effect
    return effects


def _estimate_level(logs: list[float]) -> UsualRange:
    """The level is the mean of the runs near the median, which is steadier than the median itself.

    The spread comes from the steps between runs, which a drift or a lasting change leaves alone.
    What a fifth of the runs reach is within it, as for a task that at times has work to do.
    """
    steps = [abs(b - a) for a, b in pairwise(logs)] or [0]
    spread = max(median(steps) / 0.954 * _DEVIATIONS, _LEAST_SPREAD)
    since = logs[_find_last_change(logs) :]
    latest, ranked = since[-LEVEL_RUNS:], sorted(since)
    middle = median_low(latest)
    level = fmean([log for log in latest if abs(log - middle) <= min(spread * 1.25, _DAY_STEP)])
    low, high = level - spread, level + spread
    if len(ranked) >= MIN_RUNS:
        rank = max(len(ranked) // 5, 1)
        low = min(low, ranked[rank])
        high = max(high, ranked[-rank - 1] + (spread if ranked[-rank - 1] > high else 0))
    return UsualRange(math.exp(level), math.exp(low), math.exp(high), len(since))


def _find_last_change(logs: list[float]) -> int:
    """Return the place from which nearly all runs lie well outside those before, or 0."""
    for place in range(len(logs) - _RUNS_TO_RISE, _RUNS_TO_RISE - 1, -1):
        if abs(step := logs[place] - logs[place - 1]) <= _STEP:
            continue
        sign, after = math.copysign(1, step), logs[place:]
        before = sorted([sign * log for log in logs[:place]])
        edge = before[-1 - len(before) // 5] + _STEP
        beyond = sum([sign * log > edge for log in after])
        if beyond >= max(_RUNS_TO_RISE if step > 0 else _RUNS_TO_FALL, 0.8 * len(after)):
            return place
    return 0
