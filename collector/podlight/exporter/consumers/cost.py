"""Charges attempts as they settle, and Airflow's own pods by the hour.

The cost counters advance in the transaction that writes the charges, so they agree with the report.
"""

import math
from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from podlight.config.tracker import Tracker
from podlight.exporter.ingest import Ingest
from podlight.exporter.isolation import isolate_failures
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger.database import upsert
from podlight.ledger.records import Change, load_pods, make_pod_key
from podlight.ledger.schema import pods
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.record import PodRecord
from podlight.tracker.cost.charges import (
    Charge,
    CostDimensions,
    SharedPodInterval,
    divide_cost,
    find_dimensions,
    find_placement,
)
from podlight.tracker.cost.pricing import HOUR, measure_interval
from podlight.tracker.cost.store import BEGAN, DETAIL, CostStore, count_difference, read_charges
from podlight.tracker.schema import allocations, charges, shared_intervals, worker_hours
from podlight.tracker.storage import hash_key, keep_first_time, read_time, write_time
from podlight.tracker.workers import count_hours, measure_hour, read_counts

LAG_SECONDS = 300
"""A counter cannot fall, so an hour waits this long for its last facts before it is counted."""
_REFRESH_SECONDS = 300
_HOURS_AT_ONCE = 48
_SWEPT = "swept"
_HOUR = sa.bindparam("hour", type_=sa.Double)
_REOPEN = (
    allocations.update()
    .where(allocations.c.key == sa.bindparam("pod"), allocations.c.charged_to > _HOUR)
    .values(charged_to=_HOUR, done=False)
)


class _StoredInterval(msgspec.Struct, array_like=True):
    """A `SharedPodInterval` in the ledger. Add a field only at the end, with a default."""

    dimensions: tuple[str, ...]
    since: float
    until: float
    cores: float
    gib: float


def _decode_interval(blob: bytes) -> SharedPodInterval:
    one = msgspec.msgpack.decode(blob, type=_StoredInterval)
    return SharedPodInterval(
        CostDimensions(*one.dimensions), one.since, one.until, one.cores, one.gib
    )


def _start_hour(at: float) -> float:
    return at // HOUR * HOUR


class CostConsumer:
    """Keeps the charges up to date with the attempts, and with the pods that they share."""

    def __init__(
        self, settings: Tracker, ledger: Ledger, ingest: Ingest, stats: SelfMetrics
    ) -> None:
        self._store = CostStore(settings)
        self._ledger = ledger
        self._ingest = ingest
        self._stats = stats
        self._refreshed_at = 0.0
        with ledger.write() as transaction:
            keep_first_time(transaction, BEGAN)

    def consume(self, transaction: Transaction, changes: Sequence[Change]) -> None:
        if increments := self._store.charge_attempts(transaction.connection, changes):
            self._ingest.count(transaction, increments)
        self._save_shared_intervals(transaction.connection, changes)

    def _save_shared_intervals(self, connection: sa.Connection, changes: Sequence[Change]) -> None:
        """An hour that was already charged is charged again when it gains an interval."""
        rows, earliest = {}, dict[str, float]()
        for change in changes:
            for interval in change.summary.intervals:
                host, until = change.pods.get(interval.pod.uid), interval.until
                if interval.role != "shared" or until is None or not host:
                    continue
                pod = make_pod_key(host.install, interval.pod.uid)
                since, _, _, used, _ = measure_interval(interval, self._store.prices, until)
                dimensions = find_dimensions(change.summary, interval)
                usage = msgspec.msgpack.encode(_StoredInterval(dimensions, since, until, *used[:2]))
                key = hash_key(change.key, since)
                rows[key] = {"key": key, "pod": pod, "until": until, "usage": usage}
                earliest[pod] = min(_start_hour(since), earliest.get(pod, math.inf))
        upsert(connection, shared_intervals, list(rows.values()))
        if earliest:
            connection.execute(_REOPEN, [{"pod": pod, "hour": at} for pod, at in earliest.items()])

    def charge_shared_pods(self) -> None:
        """Charge each pod up to now. For one that simply runs on, every few minutes is enough."""
        began, state = self._ledger.clock(), allocations.c
        own = self._ledger.owned.match(pods.c.install)
        unfinished = sa.select(state.key).where(~state.done, pods.c.key == state.key, own)
        if began - self._refreshed_at < _REFRESH_SECONDS:
            behind = state.charged_to < _start_hour(began)
            unfinished = unfinished.where(behind | pods.c.ended_at.is_not(None))
        else:
            self._refreshed_at = began
        with self._ledger.read() as connection:
            swept_at = read_time(connection, _SWEPT)
            keys = set(connection.scalars(unfinished))
            uncharged = sa.select(pods.c.key).where(
                own, pods.c.component != "task", ~sa.exists().where(state.key == pods.c.key)
            )
            for when in (pods.c.ended_at.is_(None), pods.c.ended_at >= swept_at - HOUR):
                keys.update(connection.scalars(uncharged.where(when)))
        busy_since: dict[str, float] = {}
        for summary in self._ingest.snapshot.list_attempts():
            for interval in summary.intervals:
                if interval.role == "shared" and interval.since and interval.until is None:
                    key = make_pod_key(summary.install, interval.pod.uid)
                    busy_since[key] = min(interval.since, busy_since.get(key, math.inf))
        isolate_failures(
            sorted(keys),
            lambda some: self._charge_each(some, busy_since),
            lambda _, error: self._stats.report("shared_pods", error),
        )
        with self._ledger.write() as transaction:
            write_time(transaction, _SWEPT, began)

    def _charge_each(self, keys: Sequence[str], busy_since: dict[str, float]) -> None:
        """To do this twice for a pod changes nothing."""
        for key in keys:
            with self._ledger.write() as transaction:
                pod = load_pods(transaction.connection, [key]).get(key)
                if pod and pod.state and pod.ref.node:
                    self._charge(transaction, key, pod, busy_since.get(key, math.inf))

    def _charge(self, transaction: Transaction, key: str, pod: PodRecord, busy: float) -> None:
        connection, now = transaction.connection, transaction.now
        # A pod that is older than Podlight's first sight of it is not charged for that past.
        since, until = max(find_placement(pod), pod.first_at), min(pod.ended_at or now, now)
        before = connection.execute(allocations.select().filter_by(key=key)).first()
        charged_to, counted_to = (before.charged_to, before.counted_to) if before else (0, 0)
        intact = _start_hour(read_time(connection, DETAIL)) + HOUR
        hour = max(min(charged_to, _start_hour(until)), _start_hour(since), intact)
        stop = min(until, hour + _HOURS_AT_ONCE * HOUR)

        recent = charges.select().filter_by(pod=key).where(charges.c.at >= min(hour, counted_to))
        saved = read_charges(connection, connection.execute(recent).all())
        old = {name: one for name, one in saved.items() if one.charge.at >= hour}
        is_worker = pod.state and pod.state.component == "worker"
        counted = read_counts(connection, key, counted_to) if is_worker else []
        new = self._divide_hours(connection, key, pod, hour, since, stop)
        self._store.replace(connection, old, new)

        quiet_to = min(now - LAG_SECONDS, busy)
        done = pod.ended_at is not None and stop == until <= quiet_to
        charged_to = _start_hour(stop) + (HOUR if done else 0)
        count_to = max(counted_to, charged_to if done else _start_hour(min(stop, quiet_to)))
        after = {name: one.charge for name, one in saved.items() if name not in old} | new
        increments = count_difference(
            (one.charge for one in saved.values() if one.charge.at < counted_to),
            (one for one in after.values() if one.at < count_to),
        )
        if counted:
            increments += count_hours(pod.install, counted, read_counts(connection, key, count_to))
        self._ingest.count(transaction, increments)
        row = {"key": key, "charged_to": charged_to, "counted_to": count_to, "done": done}
        upsert(connection, allocations, [row])

    def _divide_hours(
        self,
        connection: sa.Connection,
        key: str,
        pod: PodRecord,
        hour: float,
        since: float,
        until: float,
    ) -> dict[bytes, Charge]:
        """Return the pod's charges from *hour* on, and save how a worker spent those hours."""
        table, new, hours = shared_intervals.c, {}, []
        select = sa.select(table.usage).where(table.pod == key, table.until > hour)
        hosted = list(map(_decode_interval, connection.scalars(select)))
        while (start := max(hour, since)) < (end := min(hour + HOUR, until)):
            parts = divide_cost(pod, start, end, hosted, self._store.prices)
            for dimensions, totals in parts.items():
                new[hash_key(key, hour, dimensions)] = Charge(start, dimensions, totals, pod=key)
            if pod.state and pod.state.component == "worker":
                hours.append(measure_hour(key, pod, start, end, hosted))
            hour += HOUR
        upsert(connection, worker_hours, hours)
        return new
