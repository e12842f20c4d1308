"""Reads deadlines from settings and DAG tags, and says when each falls due."""

import re
from datetime import datetime, time, timedelta, tzinfo
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

DeadlineKind = Literal["by", "within", "max_age"]
"""A time of day; an age of the run; an age of the last success."""

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_DAYS = 32
_TAG = re.compile(r"\s*(deadline|max_age)(?:\.([^=:\s]+))?\s*[=:]\s*(.*?)\s*", re.I | re.S)
_AGE_PART = r"(\d{1,7}(?:\.\d+)?) ?(s|min|m|h|d) ?"


class DeadlineRule(NamedTuple):
    """By when a DAG must have succeeded or, with a `task_id`, one of its tasks."""

    kind: DeadlineKind
    seconds: float
    """The age or, for a time of day, the seconds after midnight."""
    task_id: str = ""
    days: tuple[int, ...] = tuple(range(7))
    """Monday is 0."""
    timezone: str = ""

    def find_zone(self, default: tzinfo) -> tzinfo:
        return ZoneInfo(self.timezone) if self.timezone else default

    def find_next(self, after: float, default: tzinfo) -> float:
        """Return when this time of day next comes."""
        zone = self.find_zone(default)
        today = datetime.combine(datetime.fromtimestamp(after, zone), time(), zone)
        moments = (today + timedelta(days, self.seconds) for days in range(9))
        return next(
            m for m in moments if m.weekday() in self.days and m.timestamp() > after
        ).timestamp()


def parse_rule(kind: DeadlineKind, text: str, task_id: str = "") -> DeadlineRule:
    """Raise `ValueError` with what is wrong."""
    if kind != "by":
        return DeadlineRule(kind, _parse_age(text), task_id)
    clock, *words = text.replace(", ", ",").split() or [""]
    if not (found := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", clock)):
        raise ValueError(f"{text!r} is not a time of day such as 06:30")
    rule = DeadlineRule(kind, int(found[1]) * 3600 + int(found[2]) * 60, task_id)
    for word in words:
        if days := _parse_days(word.lower()):
            rule = rule._replace(days=days)
            continue
        try:
            rule = rule._replace(timezone=ZoneInfo(word).key)
        except (KeyError, ValueError, OSError):
            problem = "is neither days such as mon-fri nor a time zone such as Europe/Berlin"
            raise ValueError(f"{word!r} {problem}") from None
    return rule


def _parse_age(text: str) -> float:
    if not re.fullmatch(f"(?:{_AGE_PART}){{1,4}}", lower := text.strip().lower()):
        raise ValueError(f"{text!r} is not an age such as 90m or 2h")
    seconds = sum(float(n) * _UNITS[unit[0]] for n, unit in re.findall(_AGE_PART, lower))
    if not 0 < seconds <= _LONGEST_DAYS * 86400:
        raise ValueError(f"the age {text!r} must be above 0 and at most {_LONGEST_DAYS}d")
    return seconds


def _parse_days(word: str) -> tuple[int, ...]:
    days: set[int] = set()
    for part in word.split(","):
        if not all(name in _DAYS for name in part.split("-", 1)):
            return ()
        first, last = _DAYS.index(part[:3]), _DAYS.index(part[-3:])
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return tuple(sorted(days))


def parse_tag(tag: str) -> DeadlineRule | None:
    """Return None for a tag that is no deadline, and raise `ValueError` for a wrong one."""
    if not (found := _TAG.fullmatch(tag[:200])):
        return None
    name, task_id, text = found.groups("")
    if name.lower() == "max_age":
        return parse_rule("max_age", text, task_id)
    return parse_rule("by" if ":" in text else "within", text, task_id)
