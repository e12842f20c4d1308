"""Reads times from options, and counts days and months in a time zone whose clock may change."""

import math
import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from podlight.model.query import InvalidRequest

WEEK = timedelta(days=7)
_YEARS = range(2000, 2200)
_MOST_DAYS = 1000
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Period(NamedTuple):
    """From `since` up to, but without, `until`."""

    since: float
    until: float


def start_day(at: float, zone: tzinfo, later: int = 0) -> float:
    """The midnight that began the day of *at*, or the day that is *later* days on."""
    day = datetime.fromtimestamp(at, zone).date() + timedelta(days=later)
    return datetime.combine(day, time(), zone).timestamp()


def end_day(at: float, zone: tzinfo) -> float:
    """The first midnight at or after *at*."""
    return at if start_day(at, zone) == at else start_day(at, zone, 1)


def go_back(at: float, length: timedelta, zone: tzinfo) -> float:
    return (datetime.fromtimestamp(at, zone) - length).timestamp()


def _span_month(first: date, zone: tzinfo) -> Period:
    after = (first + timedelta(days=31)).replace(day=1)
    return Period(*(datetime.combine(day, time(), zone).timestamp() for day in (first, after)))


def find_previous(period: Period, zone: tzinfo) -> Period:
    """The month before a calendar month. Otherwise, as long a time just before."""
    since, until = (datetime.fromtimestamp(at, zone) for at in period)
    if period == _span_month(since.date().replace(day=1), zone):
        return _span_month((since.date() - timedelta(days=1)).replace(day=1), zone)
    return Period(go_back(period.since, abs(until - since), zone), period.since)


def parse_period(since: str, until: str, month: str, now: float, zone: tzinfo) -> Period:
    """The period that a command's options name. With none, the last seven days."""
    if month:
        if since or until:
            raise InvalidRequest("give --month, or --since and --until, but not both")
        found = re.fullmatch(r"(\d{4})-(0[1-9]|1[0-2])", month)
        if not found or int(found[1]) not in _YEARS:
            raise InvalidRequest(f"--month must look like 2027-03, not {month!r}")
        return _span_month(date(int(found[1]), int(found[2]), 1), zone)
    end = parse_time("--until", until, now, zone) if until else now
    start = parse_time("--since", since, now, zone) if since else go_back(end, WEEK, zone)
    if start >= end:
        raise InvalidRequest("--since must be before --until, which is now unless it is given")
    if end - start > _MOST_DAYS * 86400:
        raise InvalidRequest(f"a report covers at most {_MOST_DAYS} days")
    return Period(start, end)


def read_time_option(option: str, text: str, now: float, zone: tzinfo) -> float:
    """Return the time that a filter names: in Unix seconds, or as `parse_time` reads it."""
    with suppress(ValueError):
        if math.isfinite(seconds := float(text)):
            return seconds
    return parse_time(option, text, now, zone)


def parse_time(option: str, text: str, now: float, zone: tzinfo) -> float:
    """The Unix time of a date, a time or an age. Days go by the local clock."""
    if age := re.fullmatch(r"([0-9]{1,9})([smhd])", text):
        seconds = min(int(age[1]) * _UNITS[age[2]], now)
        return go_back(now, timedelta(seconds=seconds), zone) if age[2] == "d" else now - seconds
    try:
        moment = datetime.fromisoformat(text)
        if moment.year in _YEARS:
            return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except ValueError:
        pass
    forms = "2027-03-01, 2027-03-01T08:00, 90m, 12h or 30d"
    raise InvalidRequest(f"{option} must look like {forms}, not {text!r}")
