"""Counters that live in the ledger, so that a restart neither loses nor repeats a count."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterable
from functools import cache

import msgspec
import sqlalchemy as sa

from podlight.config.exporter import Exporter
from podlight.ledger import schema
from podlight.ledger.database import upsert
from podlight.model.metrics import Metric, Table
from podlight.model.metrics.attempts import OTHER
from podlight.model.metrics.catalog import list_metrics

SeriesKey = tuple[str, ...]
"""An install; an install and a DAG; or those and a task."""
_Series = tuple[str, ...]
"""A metric's name, and the values of the labels that follow its subject's."""
_Total = int | float | tuple[int | float, ...]
_SUBJECT_LABELS = ("install", "dag_id", "task_id")


class SeriesGroup(msgspec.Struct, array_like=True, gc=False):
    """One subject's series. Once committed it is never changed, so a scrape needs no lock."""

    touched_at: float
    totals: dict[_Series, _Total] = {}
    held: dict[_Series, float] = {}
    """New series, and since when. They are served at zero, or `increase()` would miss a count."""
    gauges: dict[str, int | float] = {}
    run_id: str = ""
    """The run that `gauges` describe."""


class Counters:
    """Every committed tally, in memory."""

    def __init__(self, connection: sa.Connection, settings: Exporter, now: float) -> None:
        self.settings = settings
        self.tallies: dict[SeriesKey, SeriesGroup] = {}
        self.metrics = list_metrics()
        decode = msgspec.msgpack.Decoder(SeriesGroup).decode
        for *ids, stored in connection.execute(sa.select(schema.tallies)):
            subject = tuple(filter(None, ids))
            tally = self.tallies[subject] = decode(stored)
            totals = tally.totals.items()
            tally.totals = dict(item for item in totals if self._is_current(subject, *item))
            tally.held = dict.fromkeys(tally.held, now)
        self.sizes = Counter(map(_group, self.tallies))
        """For an install and a length of subject, how many have series of their own."""

    def find_subject(self, subject: SeriesKey) -> SeriesKey:
        """The subject under which *subject* is served."""
        return subject if subject in self.tallies else _overflow(subject)

    def tabulate(self) -> Table:
        """The counters and histograms."""
        tallies = self.tallies.copy().items()
        return Table(self.metrics, ((subject, self._serve(one)) for subject, one in tallies))

    def _serve(self, tally: SeriesGroup) -> dict[_Series, _Total]:
        if not tally.held:
            return tally.totals
        held = tally.held.keys() & tally.totals.keys()
        return tally.totals | {series: _zero(self.metrics[series[0]]) for series in held}

    def _is_current(self, subject: SeriesKey, series: _Series, total: _Total) -> bool:
        """A later version may have dropped or reshaped a metric."""
        metric = self.metrics.get(series[0])
        buckets = len(total) - 2 if isinstance(total, tuple) else 0
        shape = (len(subject) + len(series) - 1, buckets)
        return metric is not None and shape == (len(metric.labels), len(metric.buckets))


class Counting:
    """The changes that one transaction makes to the counters.

    A metric must be one of `podlight.model.metrics`. Its labels must start with `install`, and
    then `dag_id` and `task_id` if it has them.
    """

    def __init__(self, counters: Counters, now: float) -> None:
        self._counters = counters
        self._now = now
        self._changed: dict[SeriesKey, SeriesGroup] = {}
        self._expired: list[SeriesKey] = []
        self._added: Counter[tuple[str, int]] = Counter()

    def has(self, subject: SeriesKey) -> bool:
        return subject in self._changed or subject in self._counters.tallies

    def add(self, metric: Metric, labels: tuple[str, ...], amount: float | None) -> None:
        """Add to a counter, or observe in a histogram. None only makes the series exist."""
        length = _count_subject_labels(metric.labels)
        tally = self._changed.get(labels[:length]) or self.touch(labels[:length])
        tally.touched_at = self._now
        series = (metric.name, *labels[length:])
        total = tally.totals.get(series)
        if total is None:
            total = tally.totals[series] = _zero(metric)
            tally.held[series] = self._now
        if amount is None:
            return
        if isinstance(total, tuple):
            counts = list(total)
            counts[bisect_left(metric.buckets, amount)] += 1
            counts[-1] += amount
            tally.totals[series] = tuple(counts)
        else:
            tally.totals[series] = total + amount

    def touch(self, subject: SeriesKey) -> SeriesGroup:
        """The tally to change for *subject*, which is a common one beyond the install's cap."""
        if not self.has(subject):
            group = _group(subject)
            if self._counters.sizes[group] + self._added[group] < self._counters.settings.max_tasks:
                self._added[group] += 1
            else:
                subject = _overflow(subject)
        tally = self._changed.get(subject) or self._copy(subject)
        tally.touched_at = self._now
        return tally

    def _copy(self, subject: SeriesKey) -> SeriesGroup:
        old = self._counters.tallies.get(subject) or SeriesGroup(self._now)
        copy = SeriesGroup(old.touched_at, {**old.totals}, {**old.held}, {**old.gauges}, old.run_id)
        self._changed[subject] = copy
        return copy

    def release(self, subjects: Iterable[SeriesKey]) -> None:
        """Serve the true values of those series that have been at zero for long enough."""
        ripe_at = self._now - 2 * self._counters.settings.scrape_seconds
        for subject in subjects:
            tally = self._changed.get(subject) or self._copy(subject)
            tally.held = {series: since for series, since in tally.held.items() if since > ripe_at}

    def expire(self, busy: Container[SeriesKey]) -> None:
        """Forget the subjects that have been idle for too long."""
        idle_since = self._now - self._counters.settings.idle_task_days * 86400
        self._expired = [
            subject
            for subject, tally in self._counters.tallies.items()
            if tally.touched_at < idle_since and subject not in busy
        ]

    def save(self, connection: sa.Connection) -> None:
        for subject in self._expired:
            connection.execute(schema.tallies.delete().filter_by(**_name_row(subject)))
        rows = [
            {**_name_row(subject), "tally": msgspec.msgpack.encode(tally)}
            for subject, tally in self._changed.items()
        ]
        upsert(connection, schema.tallies, rows)

    def publish(self) -> None:
        """Call this once the transaction has committed."""
        counters = self._counters
        for subject in self._expired:
            del counters.tallies[subject]
        counters.tallies.update(self._changed)
        if self._expired:
            counters.sizes = Counter(map(_group, counters.tallies))
        else:
            counters.sizes.update(self._added)


def list_ripe(counters: Counters, now: float) -> list[SeriesKey]:
    """The subjects that have a series for `Counting.release`."""
    ripe_at = now - 2 * counters.settings.scrape_seconds
    return [
        subject
        for subject, tally in list(counters.tallies.items())
        if tally.held and min(tally.held.values()) <= ripe_at
    ]


@cache
def _count_subject_labels(labels: tuple[str, ...]) -> int:
    return max(n for n in (1, 2, 3) if labels[:n] == _SUBJECT_LABELS[:n])


def _group(subject: SeriesKey) -> tuple[str, int]:
    return subject[0], 0 if subject[1:2] == (OTHER,) else len(subject)


def _overflow(subject: SeriesKey) -> SeriesKey:
    return (subject[0], OTHER, OTHER)[: len(subject)]


def _name_row(subject: SeriesKey) -> dict[str, str]:
    return dict(zip(_SUBJECT_LABELS, (*subject, "", ""), strict=False))


def _zero(metric: Metric) -> _Total:
    return (0,) * (len(metric.buckets) + 2) if metric.buckets else 0
