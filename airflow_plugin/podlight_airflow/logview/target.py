"""Which lines a request for a log means, and when they can have been written."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from podlight.model.attempt import AttemptId
from podlight.stores.reading import CLOCK_SKEW, SECOND, Match

_HOUR = 3600 * SECOND
_WEEK = 7 * 24 * _HOUR


class Target(NamedTuple):
    """An attempt, with its times in Unix nanoseconds."""

    cluster: str
    install: str
    attempt: AttemptId
    start: int
    """No line is older."""
    ended: int | None
    is_live: bool
    """Running or deferred: the only states in which Airflow may be told that more will come."""

    def match(self) -> Match:
        place = {"cluster": self.cluster, "install": self.install}
        return {**place, **self.attempt.fields(), "loop": self.attempt.loop}

    def find_end(self, component: str, now: int) -> int:
        """No line of *component* is newer. A store's work grows with the range that it searches."""
        # A pod can outlive its attempt, and the exporter corrects its closing lines days later.
        margin = _WEEK if component == "exporter" else _HOUR
        latest = now + CLOCK_SKEW
        return max(self.start + 1, min(latest, self.ended + margin) if self.ended else latest)


def find_start(known: Sequence[datetime | None], due_if_cleared: datetime | None, now: int) -> int:
    """A time before an attempt's first line, given the dates of the attempt and of its run.

    A deferral resets the attempt's dates, which the run's make up for, until clearing resets those.
    """
    start = min((to_nanoseconds(date) for date in known if date), default=now)
    if due_if_cleared:
        start = min(start, max(to_nanoseconds(due_if_cleared), start - _WEEK))
    return start - CLOCK_SKEW


def to_nanoseconds(date: datetime) -> int:
    return int(date.timestamp()) * SECOND + date.microsecond * 1000
