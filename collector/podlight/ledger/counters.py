"""Keeps counters in the ledger, so that a restart neither loses nor repeats a count."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import msgspec
import sqlalchemy as sa

from podlight.config.exporter import Exporter
from podlight.ledger import schema
from podlight.ledger.database import upsert
from podlight.ledger.ownership import ALL_INSTALLS, Ownership
from podlight.model.metrics import Metric, Table
from podlight.model.metrics.attempts import OTHER
from podlight.model.metrics.catalog import list_metrics

SeriesKey = tuple[str, ...]
"""An install; an install and a DAG; or those and a task."""
Increment = tuple[Metric, tuple[str, ...], float]
"""A counter, its labels' values and what to add."""
_Series = tuple[str, ...]
"""A metric's name, and the values of the labels that follow those of its `SeriesKey`."""
_Total = int | float | tuple[int | float, ...]
_KEY_LABELS = ("install", "dag_id", "task_id")


@dataclass(slots=True)
class SeriesGroup:
    """The series of one key. Once committed it is never changed, so a scrape needs no lock."""

    touched_at: float
    totals: dict[_Series, _Total] = field(default_factory=dict)
    new_since: dict[_Series, float] = field(default_factory=dict)
    """New series are served at zero for a while, or `increase()` would miss their first count."""
    gauges: dict[str, int | float] = field(default_factory=dict)
    run: str = ""
    """Names the run that `gauges` describe."""
    credits: dict[_Series, float] = field(default_factory=dict)
    """What was counted and later taken back. A counter cannot fall, so its next steps pay it."""


class _StoredGroup(msgspec.Struct, array_like=True, gc=False):
    """A `SeriesGroup` in the ledger. Add a field only at the end, with a default."""

    touched_at: float
    totals: dict[_Series, _Total]
    new_since: dict[_Series, float]
    gauges: dict[str, int | float]
    run: str
    credits: dict[_Series, float] = {}


@dataclass(frozen=True)
class Counters:
    """Every stored series, as one commit left it."""

    settings: Exporter
    metrics: dict[str, Metric]
    groups: dict[SeriesKey, SeriesGroup]
    sizes: Counter[tuple[str, int]]
    """For an install and a length of key, how many keys have series of their own."""

    def find_key(self, key: SeriesKey) -> SeriesKey:
        """Return the key under which *key* is served."""
        return key if key in self.groups else _overflow(key)

    def tabulate(self) -> Table:
        """Return the counters and histograms."""
        return Table(self.metrics, ((key, self._serve(one)) for key, one in self.groups.items()))

    def _serve(self, group: SeriesGroup) -> dict[_Series, _Total]:
        if not group.new_since:
            return group.totals
        new = group.new_since.keys() & group.totals.keys()
        return group.totals | {series: _zero(self.metrics[series[0]]) for series in new}


def load_counters(
    connection: sa.Connection,
    settings: Exporter,
    now: float,
    owned: Ownership = ALL_INSTALLS,
    known: Mapping[SeriesKey, SeriesGroup] = {},
) -> Counters:
    """Return the counters of the *owned* installs. Those in *known* are not loaded again.

    Series whose metric this version has dropped or reshaped are left out.
    """
    metrics, groups, tallies = list_metrics(), dict(known), schema.tallies
    wanted = owned.match(tallies.c.install), tallies.c.install.not_in({key[0] for key in known})
    decode = msgspec.msgpack.Decoder(_StoredGroup).decode
    for *ids, blob in connection.execute(tallies.select().where(*wanted)):
        key, stored, totals = tuple(filter(None, ids)), decode(blob), {}
        for series, total in stored.totals.items():
            shape = len(key) + len(series) - 1, len(total) - 2 if isinstance(total, tuple) else 0
            metric = metrics.get(series[0])
            if metric and shape == (len(metric.labels), len(metric.buckets)):
                totals[series] = total
        new_since = dict.fromkeys(stored.new_since, now)
        groups[key] = SeriesGroup(
            stored.touched_at, totals, new_since, stored.gauges, stored.run, stored.credits
        )
    return Counters(settings, metrics, groups, Counter(map(_classify, groups)))


class CounterUpdate:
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

    def has(self, key: SeriesKey) -> bool:
        return key in self._changed or key in self._counters.groups

    def add(self, metric: Metric, labels: tuple[str, ...], amount: float | None) -> None:
        """Add to a counter, or observe in a histogram. None only makes the series exist."""
        length = _count_key_labels(metric.labels)
        group = self._changed.get(labels[:length]) or self.touch(labels[:length])
        group.touched_at = self._now
        series = (metric.name, *labels[length:])
        total = group.totals.get(series)
        if total is None:
            total = group.totals[series] = _zero(metric)
            group.new_since[series] = self._now
        if amount is None:
            return
        if isinstance(total, tuple):
            counts = list(total)
            counts[bisect_left(metric.buckets, amount)] += 1
            counts[-1] += amount
            group.totals[series] = tuple(counts)
        elif (amount := amount - group.credits.pop(series, 0)) < 0:
            group.credits[series] = -amount
        else:
            group.totals[series] = total + amount

    def touch(self, key: SeriesKey) -> SeriesGroup:
        """Return the group to change for *key*, which is a common one beyond the install's cap."""
        if not self.has(key):
            kind = _classify(key)
            if self._counters.sizes[kind] + self._added[kind] < self._counters.settings.max_tasks:
                self._added[kind] += 1
            else:
                key = _overflow(key)
        group = self._changed.get(key) or self._copy(key)
        group.touched_at = self._now
        return group

    def _copy(self, key: SeriesKey) -> SeriesGroup:
        old = self._counters.groups.get(key) or SeriesGroup(self._now)
        totals, new_since, gauges = {**old.totals}, {**old.new_since}, {**old.gauges}
        copy = SeriesGroup(old.touched_at, totals, new_since, gauges, old.run, {**old.credits})
        self._changed[key] = copy
        return copy

    def reveal_new(self) -> None:
        """Serve the true values of the series that have been at zero for long enough."""
        cutoff = self._now - 2 * self._counters.settings.scrape_seconds
        for key, old in self._counters.groups.items():
            if old.new_since and min(old.new_since.values()) <= cutoff:
                group = self._changed.get(key) or self._copy(key)
                group.new_since = {one: at for one, at in group.new_since.items() if at > cutoff}

    def expire(self, busy: Container[SeriesKey]) -> None:
        """Forget the keys that have been idle for too long."""
        idle_since = self._now - self._counters.settings.idle_task_days * 86400
        self._expired = [
            key
            for key, group in self._counters.groups.items()
            if group.touched_at < idle_since and key not in busy
        ]

    def save(self, connection: sa.Connection) -> Counters:
        """Write the changes, and return the counters as they are once that has committed."""
        counters = self._counters
        if not (self._changed or self._expired):
            return counters
        rows = [{**_name_row(key), "tally": _encode(one)} for key, one in self._changed.items()]
        upsert(connection, schema.tallies, rows)
        groups = counters.groups | self._changed
        for key in self._expired:
            connection.execute(schema.tallies.delete().filter_by(**_name_row(key)))
            del groups[key]
        sizes = counters.sizes
        if self._expired or self._added:
            sizes = sizes + self._added - Counter(map(_classify, self._expired))
        return replace(counters, groups=groups, sizes=sizes)


def _encode(one: SeriesGroup) -> bytes:
    stored = one.touched_at, one.totals, one.new_since, one.gauges, one.run, one.credits
    return msgspec.msgpack.encode(_StoredGroup(*stored))


@cache
def _count_key_labels(labels: tuple[str, ...]) -> int:
    return max(n for n in (1, 2, 3) if labels[:n] == _KEY_LABELS[:n])


def _classify(key: SeriesKey) -> tuple[str, int]:
    return key[0], 0 if key[1:2] == (OTHER,) else len(key)


def _overflow(key: SeriesKey) -> SeriesKey:
    return (key[0], OTHER, OTHER)[: len(key)]


def _name_row(key: SeriesKey) -> dict[str, str]:
    return dict(zip(_KEY_LABELS, (*key, "", ""), strict=False))


def _zero(metric: Metric) -> _Total:
    return (0,) * (len(metric.buckets) + 2) if metric.buckets else 0
